# The harnesses of tests/fuzz. Any build with tests compiles them; the preset "fuzz" also links them with libFuzzer.
file(GLOB fuzz_sources CONFIGURE_DEPENDS tests/fuzz/*.c)
add_library(shapecut-harnesses OBJECT ${fuzz_sources})
target_link_libraries(shapecut-harnesses PUBLIC shapecut-core)
target_compile_definitions(shapecut-harnesses PRIVATE SC_SEEDS="${PROJECT_SOURCE_DIR}/tests/fuzz/seeds")

if(SHAPECUT_FUZZ)
    add_executable(shapecut-fuzz runtime/pack/builtin_pack.c)
    target_link_libraries(shapecut-fuzz PRIVATE shapecut-harnesses shapecut-runtime)
    target_link_options(shapecut-fuzz PRIVATE -fsanitize=fuzzer)
endif()
