find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)
weft_layer(onnx USES graph script LIBRARIES ${ZIP_LIBRARY})
target_include_directories(weft_onnx SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
