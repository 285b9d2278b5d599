find_package(Protobuf REQUIRED)
weft_layer(protocol USES export LIBRARIES protobuf::libprotobuf)
protobuf_generate(TARGET weft_protocol PROTOS worker.proto)
target_include_directories(weft_protocol SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
weft_test_uses(protocol passes worker)
set_source_files_properties(stream.cpp PROPERTIES COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")
# It fills and compares tensors of 100 MB between two candidates.
set_source_files_properties(data.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
