# A user's project, which knows nothing of Weft but two exports.
cmake_minimum_required(VERSION 3.16)
project(Service C)

find_package(first CONFIG REQUIRED)
find_package(second CONFIG REQUIRED)
add_executable(two_models two_models.c)
target_compile_options(two_models PRIVATE -Wall -Wextra -Werror)
target_link_libraries(two_models PRIVATE first::first second::second)
