weft_layer(quantise USES measure)
weft_test_uses(quantise project)
# These loop over every weight, and every activation of every sample.
set_source_files_properties(codes.cpp statistics.cpp PROPERTIES
                            COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-trapping-math" SKIP_PRECOMPILE_HEADERS ON)
if(TARGET weft_quantise_tests)
  target_sources(weft_quantise_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/onnx/writer.cpp)
endif()
