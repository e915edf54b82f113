/* Runs that are stopped, repeated, shared and split. */
#include "tests/support/tuning.h"

#include "autotune/search/shard.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define PROBLEM "linear n=64 k=64 batch=2 dtype=bf16"
/* These share their code, and so their compilations. */
#define SIX_PROBLEMS PROBLEM, "--set", "batch=2,3,4,5,6,7"

Test(tune_runs, the_fastest_wins_reaches_the_pack_and_is_kept_next_time) {
    test_plant("spin = { 9000, 0, 3000 }");
    const test_result first = TOOL_OK(TUNE_ON_CPU, PROBLEM, "--db", "t.db", "-o", "t.pack");
    ASSERT_CONTAINS(first.out, "tuned   planted fault=0 spin=0 warps=1");
    const sc_row *winner = test_row(test_rows("t.db", SC_WINNERS), test_planted(0, 0, 1));
    cr_assert_str_eq(winner->arch, "cpu");
    cr_assert(*winner->driver && *winner->compiler && strlen(winner->source.hex) == 32 &&
              winner->measured > 0);
    cr_assert(winner->result.error > 1e-3 && winner->result.error < 2.5e-3);
    TOOL_OK("bench", PROBLEM, "--set", "batch=2,9", "--device", "cpu", "--pack", "t.pack", "--csv", "b.csv");
    const char *csv = test_read(test_scratch("b.csv"), NULL);
    cr_assert_eq(test_count(csv, "spin=0 warps=1 (tuned)"), 2);
    cr_assert_eq(test_count(csv, "(general)"), 2);
    ASSERT_CONTAINS(ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--db", "t.db"), 0, "shapecut: 0 trials").out,
                    "kept");
    cr_assert_eq(test_rows("t.db", SC_WINNERS).items[0].measured, winner->measured);
    ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--db", "t.db", "--force"), 0, "shapecut: 3 trials");
}

Test(tune_runs, builds_read_only_the_database_they_are_given_and_only_its_own_architecture) {
    test_plant("spin = { 9000, 0 }");
    setenv("XDG_DATA_HOME", test_scratch("data"), 1);
    TOOL_OK(TUNE_ON_CPU, PROBLEM);
    const char *database = "data/shapecut/tunings.db";
    ASSERT_CONTAINS(TOOL_OK("check", PLANTED, PROBLEM, "--device", "cpu").out, "spin=0 warps=1 (tuned)");
    ASSERT_CONTAINS(TOOL_OK("gen", PLANTED, PROBLEM, "--arch", "cpu", "--list").out, "spin=9000");
    ASSERT_CONTAINS(TOOL_OK("gen", PLANTED, PROBLEM, "--arch", "cpu", "--list", "--db", database).out,
                    "spin=0");
    ASSERT_CONTAINS(TOOL_OK("gen", PLANTED, PROBLEM, "--arch", "sm_90", "--list", "--db", database).out,
                    "spin=9000");
}

Test(tune_runs, only_new_variants_and_changed_sources_are_measured_again) {
    test_plant("spin = { 0, 3000 }");
    TOOL_OK(TUNE_ON_CPU, PROBLEM, "--db", "t.db");
    const int64_t measured = test_row(test_rows("t.db", SC_TRIALS), test_planted(0, 3000, 1))->measured;
    test_plant("spin = { 0, 3000, 9000 }");
    ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--db", "t.db"), 0, "shapecut: 1 trials");
    test_write("mine/pieces/planted.cu.in",
               test_text("%s%% if spin == 9000 then\nstatic_assert(true, \"\");\n%% end\n",
                         test_read(test_source_path("tests/fixtures/planted/pieces/planted.cu.in"), NULL)));
    cr_assert_eq(test_count(TOOL_OK("db", "show", "t.db", "--trials", PLANTED).out, "changed"), 1);
    ASSERT_CONTAINS(ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--db", "t.db"), 0, "shapecut: 1 trials").err,
                    "1 earlier trials were stale");
    cr_assert_eq(test_row(test_rows("t.db", SC_TRIALS), test_planted(0, 3000, 1))->measured, measured);
}

Test(tune_runs, another_compiler_makes_the_trials_stale_and_prune_removes_those) {
    test_plant("spin = { 0, 3000, 9000 }");
    TOOL_OK(TUNE_ON_CPU, PROBLEM, "--set", "batch=2,3", "--db", "t.db");
    test_write("cxx", "#!/bin/sh\ncase $1 in --version) echo 'other 1.0' ;; *) exec c++ \"$@\" ;; esac\n");
    ASSERT_EXIT(RUN("chmod", "+x", "cxx"), 0, "");
    setenv("SHAPECUT_CXX", test_scratch("cxx"), 1);
    ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--db", "t.db", "--trials", "1"), 0,
                "3 earlier trials were stale");
    const sc_rows trials = test_rows("t.db", SC_TRIALS);
    cr_assert_eq(trials.count, 6);
    cr_assert_eq(test_count_rows(trials, SC_STALE), 2);
    ASSERT_CONTAINS(test_rows("t.db", SC_WINNERS).items[0].compiler, "other 1.0");
    ASSERT_EXIT(RUN_TOOL("db", "prune", "t.db", PLANTED), 0, "removed 2 trials and 0 winners");
    test_write("mine/pieces/planted.cu.in", "${misspelt}\n");
    ASSERT_EXIT(RUN_TOOL("db", "prune", "t.db", PLANTED), 2, "misspelt");
    ASSERT_EXIT(RUN_TOOL("db", "prune", "t.db"), 0, "removed 4 trials and 2 winners");
}

static void stop_and_resume(int signal_number, int exit_code, const char *message) {
    test_plant("spin = { 20000, 21000 }");
    const test_process tool =
        START_TOOL(TUNE_ON_CPU, SIX_PROBLEMS, "--set", "launch=plain,chained", "--db", "t.db");
    test_await_settled("t.db", 1);
    kill(tool.process, signal_number);
    ASSERT_EXIT(test_wait(tool), exit_code, message);
    const size_t settled = test_count_rows(test_rows("t.db", SC_WINNERS), SC_SETTLED);
    cr_assert(settled >= 1 && settled < 12, "%zu were settled", settled);
    const test_result rerun =
        TOOL_OK(TUNE_ON_CPU, SIX_PROBLEMS, "--set", "launch=plain,chained", "--db", "t.db");
    cr_assert_eq(test_count(rerun.out, "kept"), settled);
    cr_assert_eq(test_count_rows(test_rows("t.db", SC_WINNERS), SC_SETTLED), 12);
}

Test(tune_runs, ctrl_c_keeps_what_is_done) {
    stop_and_resume(SIGINT, 1, "interrupted; what was measured is kept");
}

Test(tune_runs, kill_9_keeps_what_is_done) {
    stop_and_resume(SIGKILL, 128 + SIGKILL, "");
}

static test_result tune_with_files_up_to(size_t bytes) {
    const char *limited = test_text("trap '' XFSZ; ulimit -f %zu; exec \"$@\"", bytes / 1024);
    return RUN("bash", "-c", limited, "-", test_path("bin/shapecut"), TUNE_ON_CPU, SIX_PROBLEMS, "--db",
               "t.db");
}

/* A limit on the size of files stands in for the disk. The cache is warm, so only the database grows. Other
 * winners make that larger than a kernel, which the emulator loads through a file. */
Test(tune_runs, a_full_disk_is_an_error_that_loses_nothing) {
    test_plant("spin = { 0, 1, 2, 3 }");
    TOOL_OK(TUNE_ON_CPU, SIX_PROBLEMS, "--db", "warm.db");
    TOOL_OK("db", "import", test_path("share/shapecut/tunings/h200.tsv"), "--db", "t.db");
    TOOL_OK(TUNE_ON_CPU, PROBLEM, "--db", "t.db");
    size_t bytes = 0;
    test_read(test_scratch("t.db"), &bytes);
    const size_t settled = test_count_rows(test_rows("t.db", SC_WINNERS), SC_SETTLED);
    ASSERT_EXIT(tune_with_files_up_to(bytes), 1, "t.db: disk I/O error");
    ASSERT_CONTAINS(TOOL_OK(TUNE_ON_CPU, SIX_PROBLEMS, "--db", "t.db").out, "kept");
    cr_assert_eq(test_count_rows(test_rows("t.db", SC_WINNERS), SC_SETTLED), settled + 5);
}

Test(tune_runs, a_kernel_that_finds_no_memory_to_load_in_is_not_refused_for_it) {
    test_plant("spin = { 0, 1 }");
    TOOL_OK(TUNE_ON_CPU, SIX_PROBLEMS, "--db", "warm.db");
    TOOL_OK(TUNE_ON_CPU, PROBLEM, "--db", "t.db");
    const char *errors = ASSERT_EXIT(tune_with_files_up_to(8192), 1, "memory is full").err;
    cr_expect_null(strstr(errors, "refused"), "%s", errors);
    TOOL_OK(TUNE_ON_CPU, SIX_PROBLEMS, "--db", "t.db");
}

Test(tune_runs, sixteen_processes_share_an_empty_cache_and_database_and_one_is_killed) {
    enum { COUNT = 16, VICTIM = 7 };
    test_plant("");
    test_process tools[COUNT];
    for (int i = 0; i < COUNT; i++)
        tools[i] = START_TOOL(TUNE_ON_CPU, test_text("linear n=64 k=64 batch=%d dtype=bf16", i + 2), "--db",
                              "t.db", "--cache", "cache");
    while (access(test_scratch("t.db"), F_OK) != 0)
        usleep(1000);
    kill(tools[VICTIM].process, SIGKILL);
    for (int i = 0; i < COUNT; i++)
        ASSERT_EXIT(test_wait(tools[i]), i == VICTIM ? 128 + SIGKILL : 0, "");
    cr_assert_eq(test_count_rows(test_rows("t.db", SC_WINNERS), SC_SETTLED), COUNT - 1);
}

Test(tune_runs, a_budget_is_kept_and_every_problem_gets_a_winner) {
    test_plant("spin = { 0, 1, 2, 3 }, warps = { 1, 2, 3, 4 }");
    test_plant_clock(0);
    ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, SIX_PROBLEMS, "--db", "t.db", "--exhaustive", "--budget", "10s"), 0,
                "the budget ran out");
    const double seconds = test_planted_seconds();
    cr_assert(seconds >= 9 && seconds <= 10.5, "it took %.2f s", seconds);
    cr_assert_eq(test_rows("t.db", SC_WINNERS).count, 6);
}

/* Each compilation takes a second, so any that were left until after the search would overrun the budget. */
Test(tune_runs, a_budget_covers_the_pack) {
    test_plant("spin = { 0, 1, 2, 3 }, warps = { 1, 2, 3, 4 }");
    test_plant_clock(1);
    TOOL_OK(TUNE_ON_CPU, SIX_PROBLEMS, "--db", "t.db", "--exhaustive", "--budget", "25s", "-o", "t.pack",
            "--cache", "cache", "-j", "1");
    const double seconds = test_planted_seconds();
    cr_assert(seconds >= 20 && seconds <= 25, "it took %.2f s", seconds);
#define EXPLAIN "explain", PLANTED, PROBLEM, "--device", "cpu", "--pack"
    const char *kernels = TOOL_OK(EXPLAIN, "t.pack").out;
    ASSERT_CONTAINS(kernels, "(tuned, cpu");
    ASSERT_CONTAINS(kernels, "(general, cpu");
    TOOL_OK(TUNE_ON_CPU, PROBLEM, "--db", "t.db", "--trials", "1", "-o", "lean.pack", "--no-general");
    cr_assert_eq(test_count(TOOL_OK(EXPLAIN, "lean.pack").out, "(general, cpu"), 0);
}

/* Waiting for the compiler would outlast the harness's patience. */
Test(tune_runs, a_budget_waits_for_no_compiler_and_a_pack_has_the_problems_that_it_did_not_reach) {
    test_plant("spin = { 0, 4321 }, warps = { 1, 2, 3, 4 }");
    test_break_compiler("sleep 1000");
    setenv("SHAPECUT_COMPILE_SECONDS", "1000", 1);
    ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, SIX_PROBLEMS, "--db", "t.db", "--budget", "4s", "-o", "t.pack",
                         "--no-general", "-j", "1"),
                0, "the budget ran out");
    TOOL_OK("explain", PLANTED, SIX_PROBLEMS, "--device", "cpu", "--pack", "t.pack");
}

Test(tune_runs, a_budget_goes_first_where_count_times_time_is_greatest) {
    enum { FIRST_BATCH = 6 };
    test_plant("spin = { 100, 101, 102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112, 113, 114, 115 }");
    test_write("shapes.csv", "n,k,batch,dtype,count\n64,64,2,bf16,100000\n64,64,3,bf16,1\n");
    TOOL_OK(TUNE_ON_CPU, "--shapes", "shapes.csv", "--db", "t.db", "--budget", "1h");
    const sc_row *frequent = &test_rows("t.db", SC_WINNERS).items[0];
    const sc_rows trials = test_rows("t.db", SC_TRIALS);
    size_t earlier = 0, later = 0;
    for (size_t i = 0; i < trials.count; i++)
        if (strcmp(trials.items[i].problem, frequent->problem) != 0)
            *(trials.items[i].measured < frequent->measured ? &earlier : &later) += 1;
    cr_assert(earlier <= FIRST_BATCH && later > FIRST_BATCH,
              "%zu trials of the rare problem came first, %zu after", earlier, later);
}

/* Waiting for the time limit would outlast the harness's patience. */
Test(tune_runs, a_budget_cuts_a_hang_short_without_a_verdict) {
    test_plant("fault = { 7 }");
    ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--db", "t.db", "--budget", "3", "--time-limit", "1h"), 0,
                "budget ran out");
    cr_assert_eq(test_rows("t.db", SC_TRIALS).count, 0);
}

Test(tune_runs, shards_and_devices_cover_each_problem_once) {
    test_plant("");
    TOOL_OK(TUNE_PLANTED, SIX_PROBLEMS, "--devices", "cpu:0,cpu:1", "--shard", "1/2", "--db", "a.db");
    setenv("SLURM_ARRAY_TASK_ID", "10", 1);
    setenv("SLURM_ARRAY_TASK_MIN", "10", 1);
    setenv("SLURM_ARRAY_TASK_MAX", "15", 1);
    setenv("SLURM_ARRAY_TASK_STEP", "5", 1);
    setenv("SLURM_ARRAY_TASK_COUNT", "2", 1);
    ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--set", "batch=7,2,6,3,5,4", "--db", "b.db"), 0,
                "shard 0/2 has 3 of the 6 problems");
    TOOL_OK("db", "merge", "a.db", "b.db", "--db", "all.db");
    cr_assert_eq(test_rows("a.db", SC_WINNERS).count, 3);
    cr_assert_eq(test_rows("all.db", SC_WINNERS).count, 6);
    ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--db", "c.db", "--shard", "5/9"), 0,
                "has 0 of the 1 problems");
    sc_shard shard;
    ASSERT_OK(sc_shard_parse("2/2", &shard));
    cr_assert(shard.index == 0 && shard.count == 2);
    setenv("SLURM_ARRAY_TASK_MAX", "17", 1);
    ASSERT_FAILS(sc_shard_parse(NULL, &shard), SHAPECUT_ERROR_INVALID, "not evenly spaced");
}

Test(tune_runs, bad_usage_is_refused_before_any_measuring) {
    static const char *const cases[][3] = {
        {"--budget", "soon", "--budget takes a time"},
        {"--budget", "0", "--budget takes a time"},
        {"--budget", "nan", "--budget takes a time"},
        {"--shard", "3/2", "--shard takes I/N"},
        {"--shard", "1", "--shard takes I/N"},
        {"--trials", "0", "--trials takes"},
        {"--devices", "0,1", "not both"},
        {"-o", "absent/x.pack", "absent/x.pack: No such file"},
        {"--device", "cpu64", "--device is given twice"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        ASSERT_EXIT(RUN_TOOL("tune", PROBLEM, "--device", "cpu", "--db", "t.db", cases[i][0], cases[i][1]), 2,
                    cases[i][2]);
    ASSERT_EXIT(RUN_TOOL("tune", PROBLEM, "--device", "tpu", "--db", "t.db"), 2, "'tpu' is not a device");
    ASSERT_EXIT(RUN_TOOL("tune", PROBLEM, "--devices", "cpu,cpu64", "--db", "t.db"), 2,
                "each model in a run of its own");
    ASSERT_EXIT(RUN_TOOL("tune", "read n=32768", "--device", "cpu", "--db", "t.db"), 2,
                "no reference for read");
    cr_assert_neq(access(test_scratch("t.db"), F_OK), 0);
    ASSERT_EXIT(RUN_TOOL("tune", PROBLEM, "--device", "cpu", "--db", "t.db", "--family", "none"), 1,
                "no variant of that family");
}

Test(gpu_tune, a_real_winner_is_right_and_no_faster_than_memory) {
    const char *problem = "linear n=4096 k=4096 batch=4 dtype=bf16";
    test_need_gpu();
    test_need_nvrtc();
    TOOL_OK("tune", problem, "--db", "t.db", "--trials", "6");
    const sc_row *winner = &test_rows("t.db", SC_WINNERS).items[0];
    cr_assert_gt(winner->result.microseconds, 2.0 * 4096 * 4096 / (1e3 * (double)winner->bandwidth_gbs));
    ASSERT_CONTAINS(TOOL_OK("check", problem, "--db", "t.db").out, winner->variant);
    ASSERT_CONTAINS(TOOL_OK("bench", problem, "--db", "t.db").out, "floor time over ours");
}
