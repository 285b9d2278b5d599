find_package(nlohmann_json REQUIRED)
weft_layer(export USES plan LIBRARIES nlohmann_json::nlohmann_json)

# A library is made from these, on a machine that may have nothing of Weft's but the program.
file(GLOB_RECURSE shipped CONFIGURE_DEPENDS ../runtime/*.h ../runtime/*.cpp shipped/*)
file(GLOB templates CONFIGURE_DEPENDS templates/*.in templates/python/*.py)
list(TRANSFORM shipped REPLACE "/export/\\.\\./" "/")
weft_embed(weft_export shipped_sources ${PROJECT_SOURCE_DIR}/core ${shipped})
weft_embed(weft_export export_templates ${CMAKE_CURRENT_SOURCE_DIR}/templates ${templates})

if(WEFT_TESTS)
  add_dependencies(weft_export_tests weft_mock_driver)
endif()
