# What pip builds: `weft`, its plugins and the shared libraries that it needs, for the wheel. WEFT_BUILD may name a folder in which
# Weft is already built.
cmake_minimum_required(VERSION 3.25)
project(WeftWheel NONE)

cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
set(WEFT_BUILD ${CMAKE_CURRENT_BINARY_DIR}/weft CACHE PATH "Weft's build folder")
if(NOT EXISTS ${WEFT_BUILD}/bin/weft)
  separate_arguments(options UNIX_COMMAND "$ENV{WEFT_CMAKE_OPTIONS}")
  if(NOT "$ENV{WEFT_PROVIDER}" STREQUAL "0")
    set(headers ${CMAKE_CURRENT_BINARY_DIR}/onnxruntime)
    execute_process(COMMAND ${Python_EXECUTABLE} ${root}/plugins/onnxruntime/install_headers.py ${headers}
                    RESULT_VARIABLE failed)
    if(failed)
      message(FATAL_ERROR "ONNX Runtime's headers could not be installed from conda-forge. "
                          "To build without its provider, set WEFT_PROVIDER=0.")
    endif()
    list(PREPEND options -DWEFT_ONNXRUNTIME=${headers})
  endif()
  execute_process(COMMAND ${CMAKE_COMMAND} -S ${root} -B ${WEFT_BUILD} -G ${CMAKE_GENERATOR} -DWEFT_WORKBENCH=OFF
                          -DWEFT_TESTS=OFF ${options} RESULT_VARIABLE failed)
  if(failed)
    execute_process(COMMAND ${root}/build.sh packages OUTPUT_VARIABLE packages)
    message(FATAL_ERROR "Weft cannot be built here. On Debian or Ubuntu, run this and try again:\n"
                        "  sudo apt-get install ${packages}")
  endif()
  add_custom_target(weft ALL ${CMAKE_COMMAND} --build ${WEFT_BUILD} --target weft weft_plugins USES_TERMINAL)
endif()

foreach(component cli cli_libraries)
  install(CODE "execute_process(COMMAND \"${CMAKE_COMMAND}\" --install \"${WEFT_BUILD}\" --component ${component} --strip
                                --prefix \"\${CMAKE_INSTALL_PREFIX}\" COMMAND_ERROR_IS_FATAL ANY)")
endforeach()
