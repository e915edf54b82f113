# The Python package. It holds the runtime, the tool and the tool's data, so the folder can be moved alone.
if(SKBUILD)
    set(needed REQUIRED)
endif()
find_package(Python 3.10 ${needed} COMPONENTS Interpreter Development.Module)
if(NOT Python_Development.Module_FOUND)
    message(STATUS "The headers of Python 3.10 or later were not found, so the Python package will not be built")
    return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/shapecut)
file(GLOB native_sources CONFIGURE_DEPENDS python/native/*.c)
add_library(shapecut-native MODULE ${native_sources})
target_compile_definitions(shapecut-native PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(shapecut-native PRIVATE Python::Module shapecut-model-static shapecut-hidden-jansson)
# Its copy of the runtime must not meet a libshapecut.so that the process also has.
target_link_options(shapecut-native PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(shapecut-native PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY $<1:${package}>)

file(GLOB_RECURSE modules CONFIGURE_DEPENDS python/shapecut/*.py python/shapecut/*.pyi python/shapecut/py.typed)
file(GLOB_RECURSE data CONFIGURE_DEPENDS templates/* autotune/tunings/* autotune/shapes/*)
file(GLOB folders CONFIGURE_DEPENDS templates autotune/tunings autotune/shapes)
set(copy_data "")
foreach(folder IN LISTS folders)
    cmake_path(GET folder FILENAME name)
    list(APPEND copy_data COMMAND ${CMAKE_COMMAND} -E copy_directory ${folder} ${package}/share/shapecut/${name})
endforeach()
set(stamp ${PROJECT_BINARY_DIR}/internal/python)
file(CONFIGURE OUTPUT ${stamp}.inputs CONTENT "@modules@\n@data@\n" @ONLY) # so that a removal counts too
add_custom_command(
    OUTPUT ${stamp}.stamp
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${package}/share ${package}/bin
    COMMAND ${CMAKE_COMMAND} -E make_directory ${package}/bin
    COMMAND ${CMAKE_COMMAND} -E copy_directory ${PROJECT_SOURCE_DIR}/python/shapecut ${package}
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:shapecut-tool> ${package}/bin
    ${copy_data}
    COMMAND ${CMAKE_COMMAND} -E touch ${stamp}.stamp
    DEPENDS shapecut-tool ${modules} ${data} ${stamp}.inputs
    COMMENT "Gathering the Python package"
    VERBATIM)
add_custom_target(shapecut-python ALL DEPENDS ${stamp}.stamp)
add_dependencies(shapecut-python shapecut-native)

if(SKBUILD)
    install(DIRECTORY ${package} DESTINATION . USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
endif()
