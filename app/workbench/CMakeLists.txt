find_package(Qt6 6.4 REQUIRED COMPONENTS Widgets Svg PrintSupport)
find_package(QCustomPlotQt6 CONFIG REQUIRED)
find_library(QSCINTILLA qscintilla2_qt6 REQUIRED)

# The window is a library, which the program, the tests and the benchmarks share. No class needs moc.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(weft_workbench STATIC ${sources})
target_include_directories(weft_workbench PUBLIC .)
target_compile_definitions(weft_workbench PUBLIC QCUSTOMPLOT_USE_LIBRARY QT_NO_SIGNALS_SLOTS_KEYWORDS
                                                 WEFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(weft_workbench PUBLIC weft_report Qt6::Widgets Qt6::Svg Qt6::PrintSupport
                                            QCustomPlotQt6::QCustomPlotQt6 ${QSCINTILLA})
target_precompile_headers(weft_workbench PRIVATE precompiled.h)

file(GLOB icons CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/resources/icons/*.svg)
weft_embed(weft_workbench icon_files ${PROJECT_SOURCE_DIR}/resources/icons ${icons})
weft_embed(weft_workbench manual_files ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/docs/script.md)

# Widgets spend their time inside Qt, and compile twice as fast unoptimised. Only the graph has hot loops.
if(NOT CMAKE_BUILD_TYPE)
  target_compile_options(weft_workbench PUBLIC -O0)
  set_source_files_properties(diagram/layered.cpp diagram/nesting.cpp diagram/paint.cpp diagram/scene.cpp
                              PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
endif()

add_executable(weft-workbench main.cpp)
target_link_libraries(weft-workbench PRIVATE weft_workbench)
target_precompile_headers(weft-workbench REUSE_FROM weft_workbench)
add_dependencies(weft-workbench weft)

if(WEFT_TESTS)
  # The driver uses the window as a person does, for the tests, the benchmarks and the screenshots.
  find_package(Qt6 REQUIRED COMPONENTS Test)
  set(tests ${PROJECT_SOURCE_DIR}/tests)
  add_library(weft_workbench_driver STATIC ${tests}/workbench/driver/driver.cpp ${tests}/workbench/driver/models.cpp)
  target_include_directories(weft_workbench_driver PUBLIC ${tests})
  target_link_libraries(weft_workbench_driver PUBLIC weft_workbench Qt6::Test)

  weft_tests(workbench weft_workbench_driver)
  target_sources(weft_workbench_tests PRIVATE ${tests}/onnx/writer.cpp ${tests}/decoder/models.cpp)
  add_executable(weft-workbench-bench ${tests}/bench/workbench.cpp)
  target_link_libraries(weft-workbench-bench PRIVATE weft_workbench_driver)
  add_dependencies(weft_workbench_tests weft)
  add_dependencies(weft-workbench-bench weft)
  foreach(target weft_workbench_driver weft_workbench_tests weft-workbench-bench)
    target_precompile_headers(${target} REUSE_FROM weft_workbench)
  endforeach()
endif()
