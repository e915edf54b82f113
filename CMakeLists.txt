cmake_minimum_required(VERSION 3.25)
project(shapecut VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "GPU kernels for language-model decoding, generated and tuned for each exact shape")

set(SHAPECUT_ARCHS "sm_90" CACHE STRING "Architectures that get specialised and general kernels in the library")
set(SHAPECUT_GENERAL_ARCHS "cpu,sm_80,compute_80,compute_90,native"
    CACHE STRING "Architectures that get general kernels only; native is this machine's GPUs")
set(SHAPECUT_SHAPES "small-model.csv" CACHE STRING "Shape lists to specialise for: paths, or names in autotune/shapes")
set(SHAPECUT_LAUNCH_MODES "plain,chained" CACHE STRING "Launch modes to specialise for; empty keeps the lists' own")
set(SHAPECUT_CACHE ${PROJECT_BINARY_DIR}/cache CACHE PATH "Where the build keeps compiled kernels")
option(SHAPECUT_WERROR "Treat warnings as errors" OFF)
option(SHAPECUT_SANITIZE "Build with AddressSanitizer and UBSan, the cpu kernels too" OFF)
option(SHAPECUT_FUZZ "Instrument for libFuzzer, which needs clang and SHAPECUT_TESTS" OFF)
option(SHAPECUT_TESTS "Build the tests, if Criterion is installed" ${PROJECT_IS_TOP_LEVEL})
option(SHAPECUT_PYTHON "Build the Python package, if Python's headers are installed" ${PROJECT_IS_TOP_LEVEL})
option(SHAPECUT_INSTALL "Have cmake --install include shapecut" ${PROJECT_IS_TOP_LEVEL})

include(GNUInstallDirs)
include(cmake/flags.cmake)
include(cmake/dependencies.cmake)
include(cmake/unxz.cmake)
include(cmake/add_kernels.cmake)

# The runtime, less its built-in pack: the tool has an empty one, and makes the one that the libraries embed.
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS runtime/*.c)
list(FILTER runtime_sources EXCLUDE REGEX "/builtin_pack\\.c$")
add_library(shapecut-runtime OBJECT ${runtime_sources})
target_include_directories(shapecut-runtime PUBLIC runtime/include)
target_include_directories(shapecut-runtime SYSTEM PRIVATE ${SHAPECUT_XXHASH_INCLUDE_DIR} ${SHAPECUT_LZMA_INCLUDE_DIR})
target_link_libraries(shapecut-runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS} INTERFACE shapecut-unxz)
set_source_files_properties(runtime/schema/known_ops.c PROPERTIES OBJECT_DEPENDS ${PROJECT_SOURCE_DIR}/generated/ops.txt)

# The readers of model files: the second library, and a part of the tool.
file(GLOB model_sources CONFIGURE_DEPENDS modelfile/*.c)
add_library(shapecut-modelfile OBJECT ${model_sources})
target_include_directories(shapecut-modelfile PUBLIC modelfile/include runtime/include)
target_include_directories(shapecut-modelfile SYSTEM PRIVATE ${SHAPECUT_XXHASH_INCLUDE_DIR} ${SHAPECUT_JANSSON_INCLUDE_DIR})

# The generator and the autotuner, for the tool and the tests.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS gen/*.c autotune/*.c)
add_library(shapecut-core STATIC ${core_sources})
target_link_libraries(shapecut-core PUBLIC shapecut-modelfile bundled::lua bundled::sqlite bundled::jansson
                      bundled::xxhash bundled::lzma Threads::Threads ${CMAKE_DL_LIBS} m)
set_target_properties(shapecut-core PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/internal)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(shapecut-tool ${cli_sources} runtime/pack/builtin_pack.c)
target_link_libraries(shapecut-tool PRIVATE shapecut-core shapecut-runtime)
set_target_properties(shapecut-tool PROPERTIES OUTPUT_NAME shapecut EXPORT_NAME tool
                      SHAPECUT_DATA "${PROJECT_SOURCE_DIR}/templates;${PROJECT_SOURCE_DIR}/autotune/tunings")
add_executable(shapecut::tool ALIAS shapecut-tool)

# The tool finds its data in share/shapecut, beside its own folder, in the build tree as once installed.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/shapecut)
foreach(folder templates autotune/tunings autotune/shapes)
    cmake_path(GET folder FILENAME name)
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/share/shapecut/${name} SYMBOLIC)
endforeach()

include(cmake/default_pack.cmake)
add_library(shapecut SHARED)
add_library(shapecut-static STATIC)
foreach(library shapecut shapecut-static)
    target_link_libraries(${library} PRIVATE $<BUILD_INTERFACE:shapecut-runtime>
                          $<BUILD_INTERFACE:shapecut-embedded-pack>)
    target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>)
endforeach()
set_target_properties(shapecut PROPERTIES EXPORT_NAME runtime VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(shapecut-static PROPERTIES EXPORT_NAME runtime_static OUTPUT_NAME shapecut)
add_library(shapecut::runtime ALIAS shapecut)
add_library(shapecut::runtime_static ALIAS shapecut-static)

include(cmake/model_library.cmake)

if(PROJECT_IS_TOP_LEVEL OR SHAPECUT_TESTS)
    include(cmake/examples.cmake)
    include(cmake/benchmarks.cmake)
endif()
if(SHAPECUT_TESTS)
    include(cmake/tests.cmake)
    include(cmake/fuzz.cmake)
endif()
# An interpreter cannot load a module that needs the sanitizers' run-time.
if(SHAPECUT_PYTHON AND NOT SHAPECUT_SANITIZE)
    include(cmake/python.cmake)
endif()
if(SHAPECUT_INSTALL)
    include(cmake/install.cmake)
endif()
