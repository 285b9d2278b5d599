find_package(nlohmann_json REQUIRED)
weft_layer(project USES advice quantise LIBRARIES nlohmann_json::nlohmann_json)

file(GLOB samples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/resources/samples/*.onnx)
weft_embed(weft_project generation_scripts ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/generate_text.py)
weft_embed(weft_project sample_files ${PROJECT_SOURCE_DIR}/resources/samples ${samples})
