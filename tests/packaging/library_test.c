/* The shared library as a user's program meets it. */
#include "tests/support/harness.h"

#include <unistd.h>

static void expect_exports(const char *library, const char *header_path) {
    test_need_program("nm");
    const char *header = test_read(test_source_path(header_path), NULL);
    char *names = ASSERT_EXIT(RUN("nm", "-D", "--defined-only", "-P", test_path(library)), 0, "").out;
    size_t count = 0;
    for (const char *line = strsep(&names, "\n"); names; line = strsep(&names, "\n"), count++) {
        cr_assert(strncmp(line, "shapecut_", strlen("shapecut_")) == 0, "it exports %s", line);
        ASSERT_CONTAINS(header, test_text("%.*s(", (int)strcspn(line, " "), line));
    }
    cr_expect_eq(count, test_count(header, "\nSHAPECUT_API "));
}

Test(library, it_exports_the_header_and_nothing_else) {
    expect_exports("lib/libshapecut.so", "runtime/include/shapecut.h");
    expect_exports("lib/libshapecut-model.so", "modelfile/include/shapecut_model.h");
}

Test(library, it_needs_only_the_c_library) {
    static const char *const allowed[] = {
        "[libc.so",    "[libdl.so",    "[libpthread.so", "[ld-linux",
#ifdef SC_SANITIZING_COMPILER
        "[libasan.so", "[libubsan.so",
#endif
    };
    test_need_program("readelf");
    const char *dynamic = ASSERT_EXIT(RUN("readelf", "-d", test_path("lib/libshapecut.so")), 0, "").out;
    size_t count = 0;
    for (size_t i = 0; i < SC_COUNT(allowed); i++)
        count += test_count(dynamic, allowed[i]);
    cr_expect(count && count == test_count(dynamic, "(NEEDED)"), "%s", dynamic);
}

Test(library, the_static_one_leaves_liblzma_s_names_to_the_program) {
    test_need_program("nm");
    const char *names = ASSERT_EXIT(RUN("nm", "-g", test_path("lib/libshapecut.a")), 0, "").out;
    ASSERT_CONTAINS(names, " T sc_unxz\n");
    cr_expect_null(strstr(names, " lzma_"));
}

Test(library, the_default_one_has_at_most_12_mb) {
    const char *inputs = test_read(test_path("pack/default.pack.inputs"), NULL);
    if (!strstr(inputs, "--arch;sm_90;--shapes;") || !strstr(inputs, ";cpu,sm_80,compute_80,compute_90\n"))
        cr_skip_test("the library was built for other architectures than the default ones");
    size_t bytes = 0;
    test_read(test_path("lib/libshapecut.so"), &bytes);
    cr_expect_leq(bytes, 12000000);
}

Test(library, it_cannot_print_or_end_the_process) {
    static const char *const forbidden[] = {"abort", "exit", "_Exit", "puts", "printf", "stdout", "stderr"};
    test_need_program("nm");
    const char *used =
        ASSERT_EXIT(RUN("nm", "-D", "--undefined-only", test_path("lib/libshapecut.so")), 0, "").out;
    ASSERT_CONTAINS(used, " dlopen");
    for (size_t i = 0; i < SC_COUNT(forbidden); i++)
        cr_expect_null(strstr(used, test_text(" %s@", forbidden[i])), "it uses %s", forbidden[i]);
}

Test(library, the_headers_are_c99_and_cpp) {
    const char *header = test_source_path("modelfile/include/shapecut_model.h"); /* includes the other */
    const char *folder = test_text("-I%s", test_source_path("runtime/include"));
    ASSERT_EXIT(RUN("cc", "-std=c99", "-Wall", "-pedantic-errors", "-fsyntax-only", folder, "-xc", header), 0,
                "");
    ASSERT_EXIT(
        RUN("c++", "-std=c++11", "-Wall", "-pedantic-errors", "-fsyntax-only", folder, "-xc++", header), 0,
        "");
}

Test(library, the_example_runs_on_the_emulator) {
    cr_expect_str_eq(ASSERT_EXIT(RUN(test_path("bin/example-linear-cpu")), 0, "").out, "y = 11, 26\n");
}

Test(gpu_library, the_example_runs) {
    test_need_gpu();
    if (access(test_path("bin/example-linear"), X_OK) != 0)
        cr_skip_test("the example was not built, for want of the CUDA Toolkit");
    ASSERT_CONTAINS(ASSERT_EXIT(RUN(test_path("bin/example-linear")), 0, "").out, "y[0][0] = 1536 on ");
}
