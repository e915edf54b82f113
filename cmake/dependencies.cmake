# The tool's libraries. Each is linked statically where it can be, so that the tool can be copied to a GPU
# machine that has none of them.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

function(_shapecut_bundle name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;PACKAGE" "NAMES;FOLDERS")
    string(TOUPPER shapecut_${name} prefix) # the cache is shared with a parent project, which may have its own Lua
    list(TRANSFORM arg_NAMES REPLACE "(.+)" "lib\\1.a" OUTPUT_VARIABLE archives)
    find_path(${prefix}_INCLUDE_DIR ${arg_HEADER} PATH_SUFFIXES ${arg_FOLDERS})
    find_library(${prefix}_LIBRARY NAMES ${archives} ${arg_NAMES})
    if(NOT ${prefix}_INCLUDE_DIR OR NOT ${prefix}_LIBRARY)
        message(FATAL_ERROR "${name} is missing. Install ${arg_PACKAGE}, or run scripts/quickstart, which does.")
    endif()
    add_library(bundled::${name} UNKNOWN IMPORTED)
    set_target_properties(bundled::${name} PROPERTIES IMPORTED_LOCATION ${${prefix}_LIBRARY}
                          INTERFACE_INCLUDE_DIRECTORIES ${${prefix}_INCLUDE_DIR})
endfunction()

_shapecut_bundle(lua HEADER lauxlib.h FOLDERS lua5.4 lua-5.4 NAMES lua5.4 lua-5.4 lua PACKAGE liblua5.4-dev)
_shapecut_bundle(sqlite HEADER sqlite3.h NAMES sqlite3 PACKAGE libsqlite3-dev)
_shapecut_bundle(jansson HEADER jansson.h NAMES jansson PACKAGE libjansson-dev)
_shapecut_bundle(xxhash HEADER xxhash.h NAMES xxhash PACKAGE libxxhash-dev)
_shapecut_bundle(lzma HEADER lzma.h NAMES lzma PACKAGE liblzma-dev)

# The tool loads NVRTC at run time. The build looks for it, in the same places, only to know whether the
# default pack can have CUDA kernels.
if(NOT "$ENV{SHAPECUT_NVRTC}" STREQUAL "")
    set(SHAPECUT_NVRTC $ENV{SHAPECUT_NVRTC})
endif()
find_program(SHAPECUT_NVCC nvcc)
if(SHAPECUT_NVCC)
    file(REAL_PATH ${SHAPECUT_NVCC} nvcc_root)
    cmake_path(SET nvcc_root NORMALIZE ${nvcc_root}/../..)
endif()
find_library(SHAPECUT_NVRTC NAMES libnvrtc.so.13 libnvrtc.so.12 NAMES_PER_DIR
             HINTS ENV CUDA_HOME ENV CUDA_PATH ENV LD_LIBRARY_PATH PATHS /usr/local/cuda ${nvcc_root}
             PATH_SUFFIXES lib64 lib DOC "The NVRTC library")
if(NOT SHAPECUT_NVRTC AND SHAPECUT_PYTHON)
    find_package(Python 3.10 COMPONENTS Interpreter)
    if(Python_FOUND)
        execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/python/shapecut/_nvrtc.py
                        OUTPUT_VARIABLE wheel_folders)
    endif()
    find_library(SHAPECUT_NVRTC NAMES libnvrtc.so.13 libnvrtc.so.12 NAMES_PER_DIR PATHS ${wheel_folders}
                 ENV SHAPECUT_NVRTC_PATH DOC "The NVRTC library")
endif()

# Only an example, a benchmark and the tests use the toolkit's headers.
if(PROJECT_IS_TOP_LEVEL OR SHAPECUT_TESTS)
    set(cuda_roots ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda ${nvcc_root})
    find_path(CUDA_INCLUDE_DIR cuda_runtime_api.h HINTS ${cuda_roots} PATH_SUFFIXES include)
    find_library(CUDA_RUNTIME_LIBRARY NAMES cudart_static cudart HINTS ${cuda_roots} PATH_SUFFIXES lib64 lib)
endif()
