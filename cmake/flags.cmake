# How every C file of the project is compiled, and where the results go. A parent project sees none of it.
if(PROJECT_IS_TOP_LEVEL)
    set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
    if(NOT CMAKE_BUILD_TYPE)
        set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
    endif()
endif()

set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# The tool must lie beside share/. The expression keeps a multi-config generator from adding a folder.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/bin>)
foreach(config IN LISTS CMAKE_CONFIGURATION_TYPES CMAKE_BUILD_TYPE)
    string(TOUPPER ${config} config)
    unset(CMAKE_RUNTIME_OUTPUT_DIRECTORY_${config})
endforeach()
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include_directories(${PROJECT_SOURCE_DIR}) # a header is named by its path in the source tree
add_compile_definitions(_GNU_SOURCE SC_VERSION="${PROJECT_VERSION}" SC_LIBRARY_SCHEMAS="${PROJECT_SOURCE_DIR}/generated/ops.txt")
add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Wpedantic)
if(CMAKE_C_COMPILER_ID MATCHES "Clang")
    add_compile_options(-Wno-enum-float-conversion) # enumerators serve as named integers
endif()
add_link_options(LINKER:--as-needed)
if(SHAPECUT_WERROR)
    add_compile_options(-Werror)
endif()

if(SHAPECUT_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
    # Kernels must be instrumented by the compiler whose sanitizer run-time they will meet in the process.
    add_compile_definitions(SC_SANITIZING_COMPILER="${CMAKE_C_COMPILER}")
endif()
if(SHAPECUT_FUZZ)
    add_compile_options(-fsanitize=fuzzer-no-link)
endif()
