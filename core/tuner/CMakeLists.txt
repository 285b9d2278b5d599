find_package(SQLite3 REQUIRED)
find_package(nlohmann_json REQUIRED)
weft_layer(tuner USES compiler worker LIBRARIES SQLite::SQLite3 nlohmann_json::nlohmann_json)
weft_test_uses(tuner project)
