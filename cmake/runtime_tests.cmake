# What the tests of the runtime need beyond their executable.

# tests/runtime/failures_test.c makes each of these fail in turn.
foreach(allocator malloc calloc realloc reallocarray strdup asprintf open_memstream posix_memalign mmap)
    target_link_options(shapecut-tests PRIVATE LINKER:--wrap=${allocator})
endforeach()

# A second copy of the runtime, under ThreadSanitizer. Without optimisation it compiles in a moment.
if(NOT SHAPECUT_SANITIZE)
    include(CheckLinkerFlag)
    check_linker_flag(C -fsanitize=thread SHAPECUT_HAS_TSAN)
endif()
if(SHAPECUT_HAS_TSAN AND NOT SHAPECUT_SANITIZE)
    add_library(runtime-under-tsan OBJECT ${runtime_sources} runtime/pack/builtin_pack.c)
    target_include_directories(runtime-under-tsan PUBLIC runtime/include)
    target_include_directories(runtime-under-tsan SYSTEM PRIVATE ${SHAPECUT_XXHASH_INCLUDE_DIR} ${SHAPECUT_LZMA_INCLUDE_DIR})
    target_compile_options(runtime-under-tsan PUBLIC -O0 -fsanitize=thread)
    target_link_libraries(runtime-under-tsan PUBLIC -fsanitize=thread Threads::Threads ${CMAKE_DL_LIBS}
                          INTERFACE shapecut-unxz)
    set_target_properties(runtime-under-tsan PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # or it is linted twice
    add_executable(threads-under-tsan tests/fixtures/programs/threads.c)
    target_link_libraries(threads-under-tsan PRIVATE runtime-under-tsan)
    add_dependencies(shapecut-tests threads-under-tsan)
endif()
