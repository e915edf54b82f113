/* Whatever a candidate does, it never wins unless it is right, and never stops the search. */
#include "tests/support/tuning.h"

#include <stdlib.h>

#define PROBLEM "linear n=300 k=64 batch=2 dtype=bf16 bias=1"

static void assert_rejected(sc_rows trials, int fault, sc_verdict verdict, const char *reason) {
    const sc_result *result = &test_row(trials, test_planted(fault, 0, 1))->result;
    cr_assert_eq(result->verdict, verdict, "fault %d is %s: %s", fault, sc_verdict_name(result->verdict),
                 result->reason);
    cr_assert_eq(result->microseconds, 0);
    ASSERT_CONTAINS(result->reason, reason);
}

static void assert_winner(const char *variant) {
    const sc_rows winners = test_rows("t.db", SC_WINNERS);
    cr_assert_eq(winners.count, 1);
    cr_assert_str_eq(winners.items[0].variant, variant);
    cr_assert_eq(winners.items[0].result.verdict, SC_SETTLED);
}

Test(tune_faults, wrong_variants_are_rejected_with_their_reasons) {
    test_plant("fault = { 1, 2, 3, 4, 5, 8, 9, 11, 13, 14, 15, 0 }");
    const test_result result = TOOL_OK(TUNE_ON_CPU, PROBLEM, "--db", "t.db", "--exhaustive");
    const sc_rows trials = test_rows("t.db", SC_TRIALS);
    assert_rejected(trials, FAULT_WRITES_NOTHING, SC_WRONG, "y[0][0] was not written");
    assert_rejected(trials, FAULT_SKIPS_LAST_ROW, SC_WRONG, "y[0][299] was not written");
    assert_rejected(trials, FAULT_DROPS_BIAS, SC_WRONG, ", not ");
    assert_rejected(trials, FAULT_WRITES_AFTER_Y, SC_WRONG, "out of bounds, at byte 1 after y");
    assert_rejected(trials, FAULT_WRITES_BEFORE_Y, SC_WRONG, "out of bounds, at byte 1 before y");
    assert_rejected(trials, FAULT_GIVES_NAN, SC_WRONG, "y[0][3] is NaN");
    assert_rejected(trials, FAULT_DOES_NOT_COMPILE, SC_REFUSED, "error");
    assert_rejected(trials, FAULT_READS_PAST_INPUTS, SC_WRONG, "y[");
    assert_rejected(trials, FAULT_VARIES, SC_WRONG, "different bits");
    assert_rejected(trials, FAULT_IMPRECISE, SC_WRONG, "relative L2 error");
    assert_rejected(trials, FAULT_SPOILS_WEIGHTS, SC_WRONG, "y[");
    assert_winner(test_planted(FAULT_NONE, 0, 1));
    ASSERT_CONTAINS(result.err, "planted fault=2 spin=0 warps=1: wrong: y[0][299] was not written");
    ASSERT_CONTAINS(TOOL_OK("db", "show", "t.db", "--trials", PLANTED).out, "y[0][3] is NaN");
}

Test(tune_faults, a_crash_or_a_hang_costs_one_trial_and_is_not_tried_again) {
    test_plant("fault = { 6, 7, 0 }");
    TOOL_OK(TUNE_ON_CPU, PROBLEM, "--db", "t.db", "--time-limit", "5s");
    const sc_rows trials = test_rows("t.db", SC_TRIALS);
    assert_rejected(trials, FAULT_CRASHES, SC_CRASHED, "signal");
    assert_rejected(trials, FAULT_NEVER_ENDS, SC_TIMED_OUT, "no answer in 5 s");
    assert_winner(test_planted(FAULT_NONE, 0, 1));
    ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--db", "t.db", "--exhaustive"), 0, "shapecut: 0 trials");
}

Test(tune_faults, a_leader_that_fails_on_outliers_is_deposed_in_the_final) {
    test_plant("fault = { 10 }");
    ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--db", "t.db"), 1, "no variant that was tried is right");
    assert_rejected(test_rows("t.db", SC_TRIALS), FAULT_CLIPS_OUTLIERS, SC_WRONG, "with outliers in x");
    cr_assert_eq(test_rows("t.db", SC_WINNERS).count, 0);
}

Test(tune_faults, a_winner_whose_template_breaks_stops_being_chosen) {
    test_plant("");
    TOOL_OK(TUNE_ON_CPU, PROBLEM, "--db", "t.db");
    assert_winner(test_planted(FAULT_NONE, 0, 1));
    test_write("mine/pieces/planted.cu.in", "DEVICE void run(const Call &) {}\n");
    ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--db", "t.db"), 1, "1 of 1 problems could not be tuned");
    cr_assert_eq(test_rows("t.db", SC_WINNERS).count, 0);
}

Test(tune_faults, a_full_temporary_folder_is_named_and_ends_the_search) {
    test_plant("spin = { 4321 }, warps = { 1, 2, 3, 4, 5, 6, 7, 8 }");
    test_break_compiler(
        "echo 'ld: final link failed: No space left on device'; echo 'collect2: error'; exit 1");
    const test_result result = RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--db", "t.db", "--trials", "3");
    ASSERT_EXIT(result, 1, "No space left on device; set TMPDIR");
    cr_assert_leq(test_count(test_read(test_scratch("runs"), NULL), "\n"), 3);
    cr_assert_eq(test_rows("t.db", SC_TRIALS).count, 0);
    setenv("TMPDIR", test_scratch("absent"), 1);
    ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--db", "t.db"), 1, "No such file or directory; set TMPDIR");
}

Test(tune_faults, variants_on_which_the_compiler_crashes_count_as_trials) {
    test_plant("spin = { 4321 }, warps = { 1, 2, 3, 4, 5, 6, 7, 8 }");
    test_break_compiler("kill -KILL $$");
    ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--db", "t.db", "--trials", "3"), 1, "died of signal 9");
    cr_assert_eq(test_count(test_read(test_scratch("runs"), NULL), "\n"), 3);
}

Test(tune_faults, a_compiler_that_hangs_leaves_its_variant_for_the_next_run) {
    test_break_compiler("sleep 600");
    test_plant("spin = { 0 }");
    TOOL_OK(TUNE_ON_CPU, PROBLEM, "--db", "warm.db"); /* so that no real compilation races the limit */
    test_plant("spin = { 0, 4321 }");
    setenv("SHAPECUT_COMPILE_SECONDS", "3", 1);
    ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--db", "t.db"), 0, "the compiler was stopped");
    unsetenv("SHAPECUT_COMPILE_SECONDS");
    cr_assert_eq(test_rows("t.db", SC_TRIALS).count, 1);
    cr_assert_eq(test_count_rows(test_rows("t.db", SC_WINNERS), SC_PARTIAL), 1);
    test_write("mended", "");
    ASSERT_EXIT(RUN_TOOL(TUNE_ON_CPU, PROBLEM, "--db", "t.db"), 0, "shapecut: 1 trials");
    assert_winner(test_planted(FAULT_NONE, 0, 1));
}
