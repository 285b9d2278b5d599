find_package(nlohmann_json REQUIRED)
weft_layer(export USES plan LIBRARIES nlohmann_json::nlohmann_json)

# A library is made from these, on a machine that may have nothing of Weft's but the program.
file(GLOB_RECURSE shipped CONFIGURE_DEPENDS ../runtime/*.h ../runtime/*.cpp shipped/*)
file(GLOB templates CONFIGURE_DEPENDS templates/*.in templates/python/*.py)
list(TRANSFORM shipped REPLACE "/export/\\.\\./" "/")
weft_embed(weft_export shipped_sources ${PROJECT_SOURCE_DIR}/core ${shipped})
weft_embed(weft_export export_templates ${CMAKE_CURRENT_SOURCE_DIR}/templates ${templates})

# Compiling them takes longer than the kernels of most models, so the program also holds what this compiler makes of them.
set(flags -std=c++20 -O1 -fPIC -fvisibility=hidden -ffunction-sections -fdata-sections -pthread -w)
string(JOIN " " flags_text ${flags})
set_source_files_properties(link.cpp PROPERTIES COMPILE_DEFINITIONS WEFT_RUNTIME_FLAGS="${flags_text}")
set(whole ${shipped})
list(FILTER whole INCLUDE REGEX "\\.cpp$")
list(TRANSFORM whole REPLACE "^.*/core/((runtime|export/shipped)/.*)$" "#include \"\\1\"\n")
string(JOIN "" whole ${whole})
file(CONFIGURE OUTPUT runtime.cpp CONTENT "${whole}")
add_custom_command(
  OUTPUT runtime.o runtime.macros
  COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CMAKE_CXX_COMPILER} ${flags} -I${PROJECT_SOURCE_DIR}/core -c runtime.cpp -o runtime.o
  COMMAND ${CMAKE_CXX_COMPILER} -dM -E -x c++ /dev/null -o runtime.macros
  DEPENDS ${shipped} ${CMAKE_CURRENT_BINARY_DIR}/runtime.cpp VERBATIM)
weft_embed(weft_export prebuilt_runtime ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_BINARY_DIR}/runtime.macros
           ${CMAKE_CURRENT_BINARY_DIR}/runtime.o)

if(WEFT_TESTS)
  add_dependencies(weft_export_tests weft_mock_driver)
endif()
