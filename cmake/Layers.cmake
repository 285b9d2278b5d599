# weft_precompiled(NAME LIBRARY header...): precompiles headers once, for the targets that say `REUSE_FROM NAME`.
# clang-tidy runs without them, so a file must still include what it uses.
function(weft_precompiled name library)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
  add_library(${name} OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
  target_link_libraries(${name} PRIVATE fmt::fmt ${library})
  target_precompile_headers(${name} PRIVATE <algorithm> <array> <cmath> <functional> <map> <memory> <mutex> <optional>
                            <set> <span> <string> <unordered_map> <variant> <vector> <fmt/core.h> ${ARGN})
endfunction()

weft_precompiled(weft_standard_headers "")
if(WEFT_TESTS)
  weft_precompiled(weft_test_headers GTest::gtest <random> <gtest/gtest.h>)
  target_compile_options(weft_test_headers PRIVATE -O0)
endif()

# weft_layer(NAME [HOT] [USES layer...] [LIBRARIES library...])
#
# Builds the current folder as `weft_NAME`, and `tests/NAME` as `weft_NAME_tests`. A layer's include path holds links
# to the layers that it uses and to no others, so an include against the flow of data does not compile.
function(weft_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "HOT" "" "USES;LIBRARIES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(weft_${name} STATIC ${sources})

  set(view ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/${name} SYMBOLIC)
  target_include_directories(weft_${name} PUBLIC ${view})

  list(TRANSFORM layer_USES PREPEND weft_)
  target_link_libraries(weft_${name} PUBLIC ${layer_USES} PRIVATE ${layer_LIBRARIES})
  if(NOT layer_HOT) # GCC crashes on headers that were precompiled at another level of optimisation.
    target_precompile_headers(weft_${name} REUSE_FROM weft_standard_headers)
  endif()
  if(layer_HOT AND NOT CMAKE_BUILD_TYPE)
    target_compile_options(weft_${name} PRIVATE -O2)
  endif()
  weft_tests(${name} weft_${name})
endfunction()

# weft_tests(NAME library...): builds `tests/NAME/*.cpp` as one GoogleTest program.
function(weft_tests name)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${name}/*.cpp)
  if(NOT WEFT_TESTS OR NOT sources)
    return()
  endif()
  add_executable(weft_${name}_tests ${sources})
  set_target_properties(weft_${name}_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(weft_${name}_tests PRIVATE ${ARGN} fmt::fmt GTest::gtest_main)
  target_precompile_headers(weft_${name}_tests REUSE_FROM weft_test_headers)
  target_include_directories(weft_${name}_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(weft_${name}_tests PRIVATE -O0)
  add_test(NAME ${name} COMMAND weft_${name}_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/tests/cache)
endfunction()

# weft_test_uses(NAME layer...): lets the tests of a layer use later layers.
function(weft_test_uses name)
  if(TARGET weft_${name}_tests)
    list(TRANSFORM ARGN PREPEND weft_)
    target_link_libraries(weft_${name}_tests PRIVATE ${ARGN})
  endif()
endfunction()
