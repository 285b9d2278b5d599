# In the order that data flows. A layer uses only layers before it.
foreach(layer runtime support ir target script graph onnx passes decoder fusion schedule codegen simulator plan export compiler
              protocol worker tuner measure quantise advice project report)
  add_subdirectory(${layer})
endforeach()

# Tests that cross the layers, from a graph to its results.
weft_tests(pipeline weft_onnx weft_decoder weft_passes weft_plan)
if(TARGET weft_pipeline_tests)
  target_sources(weft_pipeline_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/schedule/harness.cpp)
  # For the parser of ONNX's text syntax.
  find_package(Protobuf REQUIRED)
  find_package(ONNX REQUIRED)
  target_link_libraries(weft_pipeline_tests PRIVATE onnx)
endif()
