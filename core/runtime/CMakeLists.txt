weft_layer(runtime HOT LIBRARIES ${CMAKE_DL_LIBS})

if(WEFT_TESTS)
  # It has the driver's name, so a program that has loaded it gets it from dlopen too.
  add_library(weft_mock_driver SHARED ${PROJECT_SOURCE_DIR}/tests/runtime/mock/driver.cpp)
  set_target_properties(weft_mock_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mock)
  target_include_directories(weft_mock_driver PRIVATE ${PROJECT_BINARY_DIR}/include/runtime)
  target_link_libraries(weft_runtime_tests PRIVATE weft_mock_driver)

  find_path(WEFT_CUDA_HEADERS cuda.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES include)
  if(WEFT_CUDA_HEADERS)
    target_include_directories(weft_runtime_tests SYSTEM PRIVATE ${WEFT_CUDA_HEADERS})
  endif()
endif()
