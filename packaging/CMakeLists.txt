# What is installed, in four components. The Debian package takes `cli` and `workbench`. The relocatable archive adds
# `cli_libraries` and `workbench_libraries`: the shared libraries that another distribution may lack.

include(GNUInstallDirs)
set(private_libraries lib/weft)

# Every Linux system has these, and they must match its own loader, compiler and graphics driver.
set(system_libraries "^ld-linux" "^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\\+\\+)\\.so" "^libcuda\\.so")

function(weft_install_program target component)
  # Unlike the newer RUNPATH, an RPATH also serves the libraries' own dependencies, and Qt's plugins.
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/../${private_libraries}" BUILD_WITH_INSTALL_RPATH ON)
  set_property(TARGET ${target} APPEND PROPERTY LINK_OPTIONS "LINKER:--disable-new-dtags")
  install(TARGETS ${target} RUNTIME_DEPENDENCY_SET ${component} COMPONENT ${component})
  install(RUNTIME_DEPENDENCY_SET ${component} PRE_EXCLUDE_REGEXES ${system_libraries}
          LIBRARY DESTINATION ${private_libraries} COMPONENT ${component}_libraries EXCLUDE_FROM_ALL)
endfunction()

weft_install_program(weft cli)
install(FILES weft.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT cli)
install(FILES completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME weft COMPONENT cli)
install(FILES copyright ../LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/weft COMPONENT cli)
install(DIRECTORY ../docs/ DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/weft COMPONENT cli FILES_MATCHING PATTERN "*.md")

if(TARGET weft-workbench)
  find_package(Qt6 REQUIRED COMPONENTS Core)
  foreach(plugin platforms/libqxcb platforms/libqoffscreen iconengines/libqsvgicon imageformats/libqsvg)
    cmake_path(GET plugin PARENT_PATH folder)
    cmake_path(GET plugin FILENAME name)
    add_library(${name} MODULE IMPORTED)
    cmake_path(APPEND QT6_INSTALL_PREFIX ${QT6_INSTALL_PLUGINS} ${plugin}.so OUTPUT_VARIABLE file)
    set_target_properties(${name} PROPERTIES IMPORTED_LOCATION ${file})
    install(IMPORTED_RUNTIME_ARTIFACTS ${name} RUNTIME_DEPENDENCY_SET workbench
            LIBRARY DESTINATION ${private_libraries}/plugins/${folder} COMPONENT workbench_libraries EXCLUDE_FROM_ALL)
  endforeach()
  weft_install_program(weft-workbench workbench)
  install(FILES qt.conf TYPE BIN COMPONENT workbench_libraries EXCLUDE_FROM_ALL)
  install(FILES /usr/share/fonts/truetype/dejavu/DejaVuSans.ttf /usr/share/fonts/truetype/dejavu/DejaVuSansMono.ttf
          DESTINATION ${private_libraries}/fonts COMPONENT workbench_libraries EXCLUDE_FROM_ALL OPTIONAL)
  install(FILES weft.desktop DESTINATION ${CMAKE_INSTALL_DATADIR}/applications COMPONENT workbench)
  install(FILES weft.svg DESTINATION ${CMAKE_INSTALL_DATADIR}/icons/hicolor/scalable/apps COMPONENT workbench)
  install(FILES weft.xml DESTINATION ${CMAKE_INSTALL_DATADIR}/mime/packages COMPONENT workbench)
  install(FILES ../app/workbench/LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/weft RENAME LICENSE.workbench
          COMPONENT workbench)
endif()

set(CPACK_PACKAGE_NAME weft)
set(CPACK_PACKAGE_CONTACT "The Weft project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "compiler from ONNX models to native libraries")
set(CPACK_PACKAGE_DESCRIPTION "Weft turns an ONNX model into a fast library for a CPU or an NVIDIA GPU.
Its workbench shows every decision on the way.")
set(CPACK_STRIP_FILES ON)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_SOURCE_DIR}/generators.cmake)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "g++, qt6-qpa-plugins, fonts-dejavu-core")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libdnnl2, openssh-client, python3-numpy")
include(CPack)

function(weft_package_test name generator)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/packaging/main_job.sh ${PROJECT_BINARY_DIR} ${generator})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/tests/cache)
endfunction()

if(WEFT_TESTS)
  weft_package_test(archive TGZ)
  add_test(NAME wheel COMMAND ${PROJECT_SOURCE_DIR}/tests/python/wheel.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(wheel PROPERTIES ENVIRONMENT XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/tests/cache SKIP_RETURN_CODE 77)
  find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
  if(DPKG_SHLIBDEPS AND TARGET weft-workbench)
    weft_package_test(debian_package DEB)
  endif()
endif()
