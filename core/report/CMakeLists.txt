find_package(nlohmann_json REQUIRED)
weft_layer(report USES project LIBRARIES nlohmann_json::nlohmann_json)
