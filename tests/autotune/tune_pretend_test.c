/* The paths that only a GPU takes, on a pretend one whose times are exact. */
#include "tests/support/tuning.h"

#include <stdlib.h>

#define TUNE TUNE_PLANTED, PRETEND_PROBLEM, "--db", "t.db"

static const char *winner(void) {
    return test_rows("t.db", SC_WINNERS).items[0].variant;
}

Test(tune_pretend, graphs_rotate_through_300_mb_and_a_ruined_context_is_replaced) {
    test_pretend_gpu("10,0,8,20");
    test_plant("warps = { 1, 2, 3, 4 }");
    ASSERT_CONTAINS(TOOL_OK(TUNE).out,
                    "10.00      8.00      0.07  1.25       4  tuned   planted fault=0 spin=0 warps=3");
    const sc_rows trials = test_rows("t.db", SC_TRIALS);
    const sc_row *ruinous = test_row(trials, test_planted(0, 0, 2));
    cr_assert_eq(ruinous->result.verdict, SC_CRASHED);
    ASSERT_CONTAINS(ruinous->result.reason, "cuStreamSynchronize: an illegal memory access");
    cr_assert_str_eq(ruinous->arch, "sm_90");
    cr_assert(ruinous->sm_count == 132 && ruinous->bandwidth_gbs == 3352);
    cr_assert_eq(test_row(trials, test_planted(0, 0, 4))->result.verdict, SC_DROPPED);
    char *line = test_read(test_scratch("graphs"), NULL);
    cr_assert_geq(test_count(line, "\n"), 7);
    for (bool bandwidth = true; line[1]; bandwidth = false) {
        cr_assert_geq(strtol(line, &line, 10), 24);
        cr_assert(strtol(line, &line, 10) >= 300000000 || bandwidth);
    }
}

Test(tune_pretend, the_incumbent_stays_unless_it_is_beaten_by_more_than_the_noise) {
    test_pretend_gpu("10.1,10");
    test_plant("warps = { 1, 2 }");
    TOOL_OK(TUNE);
    cr_assert_str_eq(winner(), test_planted(0, 0, 2));
    test_pretend_gpu("9.97,10");
    TOOL_OK(TUNE, "--force");
    cr_assert_str_eq(winner(), test_planted(0, 0, 2));
    test_pretend_gpu("9.9,10");
    setenv("PRETEND_DRIVER", "13010", 1);
    ASSERT_EXIT(RUN_TOOL(TUNE), 0, "2 earlier trials were stale");
    cr_assert_str_eq(winner(), test_planted(0, 0, 1));
}

Test(tune_pretend, all_devices_take_part_but_none_twice) {
    test_pretend_gpu("10");
    test_plant("");
    TOOL_OK(TUNE, "--devices", "all", "--set", "launch=plain,chained");
    cr_assert_eq(test_count_rows(test_rows("t.db", SC_WINNERS), SC_SETTLED), 2);
    cr_assert_eq(
        test_count(TOOL_OK("check", PLANTED, PRETEND_PROBLEM, "--device", "cuda:1", "--db", "t.db").out,
                   "(tuned)"),
        1);
    ASSERT_EXIT(RUN_TOOL(TUNE, "--devices", "1,cuda:1"), 2, "names cuda:1 twice");
}
