# weft_layer(NAME [HOT] [USES layer...] [LIBRARIES library...])
#
# Builds the current folder as `weft_NAME`, and `tests/NAME` as `weft_NAME_tests`. A layer's include path holds links
# to the layers that it uses and to no others, so an include against the flow of data does not compile.
function(weft_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "HOT" "" "USES;LIBRARIES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  if(NOT sources)
    set(sources ${PROJECT_BINARY_DIR}/empty.cpp)
    file(CONFIGURE OUTPUT ${sources} CONTENT "")
  endif()
  add_library(weft_${name} STATIC ${sources})

  set(view ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/${name} SYMBOLIC)
  target_include_directories(weft_${name} PUBLIC ${view})

  list(TRANSFORM layer_USES PREPEND weft_)
  target_link_libraries(weft_${name} PUBLIC ${layer_USES} PRIVATE ${layer_LIBRARIES})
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
  target_link_libraries(weft_${name}_tests PRIVATE ${ARGN} GTest::gtest_main)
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
