find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(weft ${sources})
target_link_libraries(weft PRIVATE weft_report CLI11::CLI11 nlohmann_json::nlohmann_json)
target_precompile_headers(weft REUSE_FROM weft_standard_headers)
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")
if(NOT CMAKE_BUILD_TYPE)
  # These are mostly a header-only library, and run once.
  set_source_files_properties(arguments.cpp json.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
endif()

weft_tests(cli weft_report nlohmann_json::nlohmann_json)
# These tests run the program, as a user does or as their worker.
foreach(tests weft_advice_tests weft_cli_tests weft_decoder_tests weft_measure_tests weft_project_tests weft_quantise_tests
              weft_report_tests weft_tuner_tests)
  if(TARGET ${tests})
    add_dependencies(${tests} weft)
  endif()
endforeach()

if(WEFT_TESTS)
  target_sources(weft_cli_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/onnx/writer.cpp
                                        ${PROJECT_SOURCE_DIR}/tests/decoder/models.cpp)
  add_dependencies(weft_cli_tests weft_mock_driver)

  add_test(NAME guides COMMAND ${PROJECT_SOURCE_DIR}/tests/docs/guides.sh $<TARGET_FILE:weft>)

  add_executable(weft_conformance ${PROJECT_SOURCE_DIR}/tests/bench/conformance.cpp)
  target_include_directories(weft_conformance PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(weft_conformance PRIVATE weft_project)
  add_dependencies(weft_conformance weft)
  set(cases node simple)
  list(TRANSFORM cases PREPEND /usr/share/libonnx-testdata/data/)
  foreach(target cpu sim)
    add_test(NAME operators_${target} COMMAND weft_conformance --target ${target} --cache ${PROJECT_BINARY_DIR}/tests/cache/weft
             --known ${PROJECT_SOURCE_DIR}/tests/bench/conformance.txt ${cases})
    if(NOT EXISTS /usr/share/libonnx-testdata)
      set_tests_properties(operators_${target} PROPERTIES DISABLED ON)
    endif()
  endforeach()
endif()
