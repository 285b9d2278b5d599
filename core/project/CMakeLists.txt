find_package(nlohmann_json REQUIRED)
weft_layer(project USES tuner passes onnx LIBRARIES nlohmann_json::nlohmann_json)

file(GLOB samples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/resources/samples/*.onnx)
weft_embed(weft_project sample_files ${PROJECT_SOURCE_DIR}/resources/samples ${samples})
weft_embed(weft_project onnx_runtime_script ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/time_onnx_runtime.py)
