/* The compilers and their cache, seen through the tool. A script that stands in for the compiler counts the
 * compilations, or misbehaves. */
#include "tests/support/kernels.h"

#include "gen/compile/compile.h"
#include "gen/support/files.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef SC_SANITIZING_COMPILER
#define REAL_COMPILER SC_SANITIZING_COMPILER
#else
#define REAL_COMPILER "c++"
#endif

/* The smallest pack there is: one kernel. */
#define BUILD_READ(...) "build", "read n=32768", "--arch", "cpu", __VA_ARGS__

static void use_compiler(const char *version, const char *before_compiling) {
    const char *script = test_write("c++ $(stand-in)", test_text("#!/bin/sh\n"
                                                                 "case $1 in\n"
                                                                 "--version) echo %s; exit ;;\n"
                                                                 "-dumpmachine) echo machine; exit ;;\n"
                                                                 "esac\n"
                                                                 "echo $$ >>runs\n"
                                                                 "%s\n"
                                                                 "exec " REAL_COMPILER " \"$@\"\n",
                                                                 version, before_compiling));
    cr_assert_eq(chmod(script, 0755), 0);
    test_write("runs", "");
    setenv("SHAPECUT_CXX", script, 1);
    setenv("SHAPECUT_CACHE", test_scratch("cache"), 1);
}

static size_t compilations(void) {
    return test_count(test_read(test_scratch("runs"), NULL), "\n");
}

static void assert_same_files(const char *one, const char *other) {
    size_t sizes[2];
    const char *first = test_read(test_scratch(one), &sizes[0]),
               *second = test_read(test_scratch(other), &sizes[1]);
    cr_assert(sizes[0] == sizes[1] && memcmp(first, second, sizes[0]) == 0, "%s and %s differ", one, other);
}

static size_t files_in(const char *folder) {
    return test_count(ASSERT_EXIT(RUN("find", folder, "-mindepth", "1", "-not", "-type", "d"), 0, "").out,
                      "\n");
}

Test(cache, a_kernel_is_compiled_once_for_each_compiler) {
    use_compiler("1", "");
    TOOL_OK(BUILD_READ("-o", "a.pack"));
    TOOL_OK(BUILD_READ("-o", "b.pack"));
    cr_expect_eq(compilations(), 1);
    assert_same_files("a.pack", "b.pack");
    use_compiler("2", "");
    TOOL_OK(BUILD_READ("-o", "a.pack"));
    cr_expect_eq(compilations(), 1);
}

static void change_read(const char *addition) {
    const char *text = test_read(test_path("share/shapecut/templates/families/read.cu.in"), NULL);
    test_write("own/families/read.cu.in", test_text("%s%s", text, addition));
}

Test(cache, a_changed_template_is_compiled_again) {
    use_compiler("1", "");
    change_read("");
    TOOL_OK(BUILD_READ("-o", "a.pack"));
    TOOL_OK(BUILD_READ("-o", "a.pack", "--templates", "own"));
    cr_expect_eq(compilations(), 1);
    change_read("static_assert(THREADS > 0);\n");
    TOOL_OK(BUILD_READ("-o", "a.pack", "--templates", "own"));
    cr_expect_eq(compilations(), 2);
}

Test(cache, problems_with_the_same_code_share_a_compilation) {
    use_compiler("1", "");
    TOOL_OK("build", "linear n=64 k=64 batch=16 dtype=bf16", "--arch", "cpu", "--cache", "/dev/null/no", "-o",
            "a.pack");
    const size_t for_one = compilations();
    TOOL_OK("build", "linear n=64 k=64 dtype=bf16", "--set", "batch=15,16", "--arch", "cpu", "--cache",
            "/dev/null/no", "-o", "b.pack");
    cr_expect_eq(compilations(), 2 * for_one);
}

Test(cache, a_damaged_entry_is_a_miss_and_is_mended) {
    use_compiler("1", "");
    TOOL_OK(BUILD_READ("-o", "good.pack"));
    char *name = RUN("find", "cache", "-type", "f").out;
    name[strcspn(name, "\n")] = '\0';
    size_t size = 0;
    char *entry = test_read(test_scratch(name), &size);
    const size_t lengths[] = {0, 40, size - 1, size};
    for (size_t i = 0; i < SC_COUNT(lengths); i++) {
        if (lengths[i] == size)
            entry[size / 2] ^= 1;
        test_write_bytes(name, entry, lengths[i]);
        TOOL_OK(BUILD_READ("-o", "a.pack"));
        assert_same_files("a.pack", "good.pack");
        TOOL_OK(BUILD_READ("-o", "a.pack"));
        cr_expect_eq(compilations(), 2 + i);
    }
}

Test(cache, one_that_cannot_be_written_only_costs_time) {
    use_compiler("1", "");
    TOOL_OK(BUILD_READ("-o", "a.pack", "--cache", test_write("a file", "")));
    TOOL_OK(BUILD_READ("-o", "b.pack", "--cache", test_scratch("a file")));
    cr_expect_eq(compilations(), 2);
    assert_same_files("a.pack", "b.pack");
}

Test(cache, its_place_follows_the_environment) {
    setenv("HOME", test_scratch("home"), 1);
    unsetenv("SHAPECUT_CACHE");
    TOOL_OK(BUILD_READ("-o", "a.pack"));
    setenv("XDG_CACHE_HOME", test_scratch("xdg"), 1);
    TOOL_OK(BUILD_READ("-o", "a.pack"));
    setenv("SHAPECUT_CACHE", test_scratch("own"), 1);
    TOOL_OK(BUILD_READ("-o", "a.pack"));
    TOOL_OK(BUILD_READ("-o", "a.pack", "--cache", "given"));
    static const char *const folders[] = {"home/.cache/shapecut", "xdg/shapecut", "own", "given"};
    for (size_t i = 0; i < SC_COUNT(folders); i++)
        cr_expect_eq(files_in(folders[i]), 1, "%s", folders[i]);
}

static void wait_for_a_compilation(void) {
    for (int polls = 0; !compilations(); polls++) {
        cr_assert_lt(polls, 30000, "nothing was compiled");
        usleep(10000);
    }
}

Test(cache, sixteen_processes_share_an_empty_one_and_one_is_killed) {
    enum { PROCESSES = 16 };
    use_compiler("1", "");
    test_process processes[PROCESSES];
    for (int i = 0; i < PROCESSES; i++)
        processes[i] = START_TOOL(BUILD_READ("-o", test_text("%d.pack", i)));
    wait_for_a_compilation();
    kill(processes[0].process, SIGKILL);
    test_wait(processes[0]);
    for (int i = 1; i < PROCESSES; i++) {
        ASSERT_EXIT(test_wait(processes[i]), 0, "");
        assert_same_files(test_text("%d.pack", i), "1.pack");
    }
    use_compiler("1", "exit 1");
    TOOL_OK(BUILD_READ("-o", "0.pack"));
    assert_same_files("0.pack", "1.pack");
}

static void assert_compiler_ends(void) {
    const char *status =
        test_text("/proc/%ld/cmdline", strtol(test_read(test_scratch("runs"), NULL), NULL, 10));
    for (int polls = 0;; polls++) { /* a process that has ended but is not yet reaped has no command line */
        sc_buffer line = {0};
        const bool gone = sc_file_read(status, SIZE_MAX, &line) != SHAPECUT_OK || !line.size;
        sc_buffer_free(&line);
        if (gone)
            return;
        cr_assert_lt(polls, 6000, "the compiler is still running");
        usleep(50000);
    }
}

Test(compiler, one_that_hangs_is_stopped) {
    use_compiler("1", "touch \"$TMPDIR/litter\"; exec sleep 1000");
    ASSERT_OK(sc_folder_make(test_scratch("tmp")));
    setenv("TMPDIR", test_scratch("tmp"), 1);
    setenv("SHAPECUT_COMPILE_SECONDS", "3", 1);
    ASSERT_EXIT(RUN_TOOL(BUILD_READ("-o", "a.pack")), 1, "the compiler was stopped");
    assert_compiler_ends();
    cr_expect_eq(files_in("tmp"), 0);
}

Test(compiler, it_does_not_outlive_the_tool) {
    use_compiler("1", "exec sleep 1000");
    const test_process tool = START_TOOL(BUILD_READ("-o", "a.pack"));
    wait_for_a_compilation();
    kill(tool.process, SIGKILL);
    ASSERT_EXIT(test_wait(tool), 128 + SIGKILL, "");
    assert_compiler_ends();
}

Test(compiler, a_crash_is_not_blamed_on_the_input_or_cached) {
    use_compiler("1", "kill -KILL $$");
    ASSERT_EXIT(RUN_TOOL(BUILD_READ("-o", "a.pack")), 1, "died of signal 9");
    use_compiler("1", "kill -KILL $PPID");
    ASSERT_EXIT(RUN_TOOL(BUILD_READ("-o", "a.pack")), 1, "the compiler crashed");
    cr_expect_neq(access(test_scratch("a.pack"), F_OK), 0);
    use_compiler("1", "");
    TOOL_OK(BUILD_READ("-o", "a.pack"));
    cr_expect_eq(compilations(), 1);
}

Test(compiler, a_missing_one_is_named_with_what_to_install) {
    static const char *const cases[][3] = {
        {"SHAPECUT_CXX", "cpu", "install a C++ compiler"},
        {"SHAPECUT_NVRTC", "sm_90", "install the CUDA Toolkit"},
        {"SHAPECUT_HIP_CLANG", "gfx942", "install ROCm"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        setenv(cases[i][0], test_scratch("absent"), 1);
        const test_result result = RUN_TOOL("build", "read n=32768", "--arch", cases[i][1], "-o", "a.pack");
        ASSERT_EXIT(result, 1, cases[i][2]);
        ASSERT_CONTAINS(result.err, cases[i][0]);
        TOOL_OK("gen", "read n=32768", "--arch", cases[i][1]);
    }
}

/* The line is that of the text which `gen` prints. */
static void check_complaint_and_reproducibility(const char *arch, const char *before_line) {
    change_read("int mistake = no_such_name;\n");
    char *source = TOOL_OK("gen", "read n=32768", "--arch", arch, "--templates", "own").out;
    ASSERT_CONTAINS(source, "no_such_name");
    *strstr(source, "no_such_name") = '\0';
    const test_result refused =
        RUN_TOOL("build", "read n=32768", "--arch", arch, "--templates", "own", "-o", "a");
    ASSERT_EXIT(refused, 2, test_text("%s%zu", before_line, test_count(source, "\n") + 1));
    ASSERT_CONTAINS(refused.err, "no_such_name");
    TOOL_OK("build", "read n=32768", "--arch", arch, "--cache", "one", "-o", "a.pack");
    TOOL_OK("build", "read n=32768", "--arch", arch, "--cache", "other", "-o", "b.pack");
    assert_same_files("a.pack", "b.pack");
}

Test(compiler, cpu_names_the_line_and_repeats_itself) {
    check_complaint_and_reproducibility("cpu", "kernel.cpp:");
}

Test(cross_compiler, cuda_names_the_line_and_repeats_itself) {
    test_need_nvrtc();
    check_complaint_and_reproducibility("sm_90", "kernel.cu(");
}

Test(cross_compiler, hip_names_the_line_and_repeats_itself) {
    test_need_hip_compiler();
    check_complaint_and_reproducibility("gfx942", "kernel.hip:");
}

/* With one job at a time, the PTX of the first pack is a by-product of its cubin. */
Test(cross_compiler, ptx_is_the_same_when_it_comes_with_a_cubin) {
    test_need_nvrtc();
#define BOTH "build", "read n=32768", "--jobs", "1", "--arch"
    TOOL_OK(BOTH, "sm_80,compute_80", "--cache", "one", "-o", "a.pack");
    TOOL_OK(BOTH, "compute_80,sm_80", "--cache", "other", "-o", "b.pack");
    TOOL_OK(BOTH, "sm_80,compute_80", "--cache", "other", "-o", "b.pack");
    assert_same_files("a.pack", "b.pack");
}

Test(cross_compiler, an_architecture_that_nvrtc_lacks_is_not_blamed_on_the_code) {
    test_need_nvrtc();
    test_write("own/targets/future.lua", "return merge(require('targets.a100'), { arch = 'sm_990' })");
    const test_result result =
        RUN_TOOL("build", "read n=32768", "--arch", "future", "--templates", "own", "-o", "a.pack");
    ASSERT_EXIT(result, 1, "made no binary: NVRTC_ERROR_INVALID_OPTION");
    ASSERT_CONTAINS(result.err, "a release that knows this GPU");
}

/* The tuner tries this kernel for every such problem, and NVRTC's time explodes with its live values. */
Test(cross_compiler, a_norm_over_quantised_weights_on_cuda_cores_takes_seconds) {
    test_need_nvrtc();
    const struct rlimit processor_seconds = {60, 60}; /* which the compiler's process inherits */
    cr_assert_eq(setrlimit(RLIMIT_CPU, &processor_seconds), 0);
    unsetenv("BXFI_MAP"); /* or Criterion would take a worker for one of its own processes */
    sc_problem problem;
    sc_target target;
    sc_source source = {0};
    sc_compiler *compiler = NULL;
    sc_buffer binary = {0};
    ASSERT_OK(sc_problem_parse("linear n=4096 k=4096 batch=4 dtype=f16 weights=q4_k norm=rms1p", &problem));
    ASSERT_OK(sc_generator_target(test_generator(), "h100", &target));
    ASSERT_OK(sc_generator_emit(test_generator(), &problem, &target,
                                "dot aligned=1 depth=2 early=0 rows=2 warps=2", &source));
    ASSERT_OK(sc_compiler_open(test_scratch("cache"), 1, &compiler));
    ASSERT_OK(sc_job_finish(sc_compiler_submit(compiler, &source, &target), &binary));
    cr_assert_gt(binary.size, 0);
    sc_buffer_free(&binary);
    sc_compiler_close(compiler);
    sc_source_free(&source);
}
