# The libraries that other programs load. Each needs only the C and C++ runtimes, and shows only its entry points.

find_package(nlohmann_json REQUIRED)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft)

set(borrowed support/error.cpp support/file.cpp support/file_watch.cpp support/process.cpp support/progress.cpp
             runtime/device.cpp
             runtime/processor.cpp runtime/shared_library.cpp runtime/cuda/driver.cpp runtime/cuda/gpu_device.cpp
             runtime/cuda/reservation.cpp runtime/cuda/sequence.cpp runtime/cuda/tensor_map.cpp)
list(TRANSFORM borrowed PREPEND ${PROJECT_SOURCE_DIR}/core/)
add_library(weft_plugin_common STATIC common/gpu.cpp common/library.cpp ${borrowed})
target_include_directories(weft_plugin_common PUBLIC . ${PROJECT_SOURCE_DIR}/core)
target_link_libraries(weft_plugin_common PUBLIC fmt::fmt-header-only nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

function(weft_plugin name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(${name} MODULE ${sources})
  target_link_libraries(${name} PRIVATE weft_plugin_common)
  target_link_options(${name} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/common/exports.map)
  install(TARGETS ${name} LIBRARY DESTINATION lib/weft COMPONENT cli)
  add_dependencies(weft_plugins ${name})
endfunction()

add_custom_target(weft_plugins)
weft_plugin(triton_weft triton)
if(WEFT_TESTS)
  add_dependencies(weft_cli_tests triton_weft)
endif()

set(WEFT_ONNXRUNTIME "" CACHE PATH "Where ONNX Runtime's headers are installed; without it, the provider is not built")
if(WEFT_ONNXRUNTIME)
  find_path(headers onnxruntime_ep_c_api.h PATHS ${WEFT_ONNXRUNTIME}/include PATH_SUFFIXES onnxruntime
            onnxruntime/core/session NO_DEFAULT_PATH NO_CACHE REQUIRED)
  weft_plugin(onnxruntime_providers_weft onnxruntime)
  target_include_directories(onnxruntime_providers_weft SYSTEM PRIVATE ${headers})
  target_link_options(onnxruntime_providers_weft PRIVATE LINKER:--no-undefined)
  set_source_files_properties(onnxruntime/factory.cpp PROPERTIES COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")
endif()
