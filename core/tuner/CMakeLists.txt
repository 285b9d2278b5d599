find_package(SQLite3 REQUIRED)
weft_layer(tuner USES compiler worker LIBRARIES SQLite::SQLite3)
weft_test_uses(tuner project)
