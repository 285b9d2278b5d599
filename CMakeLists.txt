cmake_minimum_required(VERSION 3.25)
project(Weft VERSION 0.1.0 LANGUAGES C CXX)

option(WEFT_WORKBENCH "Build the Qt workbench" ON)
option(WEFT_TESTS "Build the tests" ON)
option(WEFT_WERROR "Treat warnings as errors" OFF)

include(cmake/Compiler.cmake)
include(cmake/Layers.cmake)
include(cmake/Embed.cmake)

if(WEFT_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
endif()

add_subdirectory(core)
add_subdirectory(app/cli)
if(WEFT_WORKBENCH)
  add_subdirectory(app/workbench)
endif()
add_subdirectory(packaging)
