find_package(nlohmann_json REQUIRED)
weft_layer(decoder USES onnx passes LIBRARIES nlohmann_json::nlohmann_json)
weft_test_uses(decoder project)
