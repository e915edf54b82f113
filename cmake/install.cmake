# What is installed names every other part by a relative path, so the tree can be moved.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/shapecut)
set(staged ${PROJECT_BINARY_DIR}/package)

target_link_libraries(shapecut-static INTERFACE $<INSTALL_INTERFACE:pthread> $<INSTALL_INTERFACE:dl>)
target_link_libraries(shapecut-model-static INTERFACE $<INSTALL_INTERFACE:jansson>)
install(TARGETS shapecut shapecut-static shapecut-model shapecut-model-static EXPORT shapecut
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES runtime/include/shapecut.h modelfile/include/shapecut_model.h TYPE INCLUDE)
install(DIRECTORY docs/ TYPE DOC)

# Not GNUInstallDirs' folders: the tool looks for its data in ../share/shapecut.
install(TARGETS shapecut-tool EXPORT shapecut DESTINATION bin)
install(DIRECTORY templates autotune/tunings autotune/shapes DESTINATION share/shapecut OPTIONAL)

configure_package_config_file(cmake/shapecut-config.cmake.in ${staged}/shapecut-config.cmake
                              INSTALL_DESTINATION ${package_folder} NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(${staged}/shapecut-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT shapecut NAMESPACE shapecut:: FILE shapecut-targets.cmake DESTINATION ${package_folder})
install(FILES ${staged}/shapecut-config.cmake ${staged}/shapecut-config-version.cmake cmake/add_kernels.cmake
              cmake/kernels.c.in cmake/kernels.h.in DESTINATION ${package_folder})

file(RELATIVE_PATH headers_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(library shapecut shapecut-model)
    configure_file(cmake/${library}.pc.in ${staged}/${library}.pc @ONLY)
    install(FILES ${staged}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

if(PROJECT_IS_TOP_LEVEL)
    set(CPACK_GENERATOR TGZ)
    set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
    set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
    set(CPACK_SOURCE_GENERATOR TGZ)
    set(CPACK_SOURCE_IGNORE_FILES "/\\.git" "^${PROJECT_SOURCE_DIR}/build")
    set(CPACK_VERBATIM_VARIABLES ON)
    include(CPack)
endif()
