#include "tests/support/tuning.h"

#include "autotune/db/export.h"
#include "autotune/measure/timing.h"

#include <stdlib.h>
#include <unistd.h>

void test_plant(const char *space) {
    test_write("mine/families/planted.lua", test_text("return require('pieces.planted')({ %s })\n", space));
}

const char *test_planted(int fault, int spin, int warps) {
    return test_text("planted fault=%d spin=%d warps=%d", fault, spin, warps);
}

void test_pretend_gpu(const char *times) {
    setenv("PRETEND_TIMES", times, 1);
    if (getenv("PRETEND_LOG"))
        return;
    const char *headers =
        test_text("%s/include", getenv("CUDA_HOME") ? getenv("CUDA_HOME") : "/usr/local/cuda");
    if (access(test_text("%s/cublasLt.h", headers), R_OK) != 0)
        cr_skip_test("the headers of CUDA and cuBLAS are not installed");
    test_need_nvrtc();
    test_need_program("cc");
    ASSERT_EXIT(RUN("cc", "-std=gnu2x", "-O1", "-shared", "-fPIC", "-isystem", headers, "-o", "libcuda.so.1",
                    test_source_path("tests/fixtures/planted/gpu/pretend.c")),
                0, "");
    cr_assert_eq(symlink("libcuda.so.1", test_scratch("libcublas.so.13")), 0);
    const char *others = getenv("LD_LIBRARY_PATH");
    setenv("LD_LIBRARY_PATH", test_text("%s:%s", test_scratch(""), others ? others : ""), 1);
    setenv("PRETEND_LOG", test_scratch("graphs"), 1);
}

void test_break_compiler(const char *fault) {
    test_write("cxx", test_text("#!/bin/sh\ncode=$(cat)\n"
                                "case $code in *43210*) [ -e mended ] || { echo >>runs; %s; } ;; esac\n"
                                "printf '%%s\\n' \"$code\" | c++ \"$@\"\n",
                                fault));
    ASSERT_EXIT(RUN("chmod", "+x", "cxx"), 0, "");
    setenv("SHAPECUT_CXX", test_scratch("cxx"), 1);
    setenv("SHAPECUT_CACHE", test_scratch("cache"), 1);
}

enum { TICKS_A_SECOND = 20 }; /* as in clock.c */

void test_plant_clock(int compile_seconds) {
    test_need_program("cc");
    ASSERT_EXIT(
        RUN("cc", "-shared", "-fPIC", "-o", "clock.so", test_source_path("tests/fixtures/planted/clock.c")),
        0, "");
    setenv("PLANTED_CLOCK", test_write("clock", ""), 1);
    if (compile_seconds) {
        test_write("cxx", test_text("#!/bin/sh\ncase $1 in -x) printf '%%%ds' >>\"$PLANTED_CLOCK\" ;; esac\n"
                                    "exec c++ \"$@\"\n",
                                    compile_seconds * TICKS_A_SECOND));
        ASSERT_EXIT(RUN("chmod", "+x", "cxx"), 0, "");
        setenv("SHAPECUT_CXX", test_scratch("cxx"), 1);
    }
    setenv("LD_PRELOAD", "./clock.so", 1); /* the whole path has a space, which would end it */
    setenv("ASAN_OPTIONS", test_text("%s:verify_asan_link_order=0", getenv("ASAN_OPTIONS")), 1);
}

double test_planted_seconds(void) {
    return (double)strlen(test_read(test_scratch("clock"), NULL)) / TICKS_A_SECOND;
}

sc_rows test_rows(const char *name, sc_table table) {
    sc_database *database = NULL;
    sc_rows rows = {0};
    ASSERT_OK(sc_database_open_any(test_scratch(name), &database));
    ASSERT_OK(sc_database_read(database, table, (sc_filter){0}, &rows));
    sc_database_close(database);
    if (rows.items)
        test_keep(rows.items);
    return rows;
}

const sc_row *test_row(sc_rows rows, const char *variant) {
    size_t at = 0;
    while (at < rows.count && strcmp(rows.items[at].variant, variant) != 0)
        at++;
    cr_assert_lt(at, rows.count, "there is no row for %s", variant);
    return &rows.items[at];
}

size_t test_count_rows(sc_rows rows, sc_verdict verdict) {
    size_t count = 0;
    for (size_t i = 0; i < rows.count; i++)
        count += rows.items[i].result.verdict == verdict;
    return count;
}

void test_await_settled(const char *name, size_t count) {
    const double deadline = sc_now() + 300; /* only against a hang */
    while (access(test_scratch(name), F_OK) != 0 ||
           test_count_rows(test_rows(name, SC_WINNERS), SC_SETTLED) < count) {
        cr_assert_lt(sc_now(), deadline, "%s never had %zu settled problems", name, count);
        usleep(10000);
    }
}
