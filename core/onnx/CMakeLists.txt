find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)
find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)
weft_layer(onnx USES graph script LIBRARIES ${ZIP_LIBRARY} $<LINK_ONLY:onnx_proto>)
target_include_directories(weft_onnx SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
# Only the editor uses ONNX's generated messages.
get_target_property(definitions onnx_proto INTERFACE_COMPILE_DEFINITIONS)
set_source_files_properties(editor.cpp opset.cpp PROPERTIES COMPILE_DEFINITIONS "${definitions}"
                                                            SKIP_PRECOMPILE_HEADERS ON)

if(TARGET weft_onnx_tests)
  target_link_libraries(weft_onnx_tests PRIVATE onnx_proto)
endif()
