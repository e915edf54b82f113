/* --without, which leaves out families and features. */
#include "tests/support/tuning.h"

#define WIDE "linear n=4096 k=4096 batch=32 dtype=bf16 launch=chained"
#define SMALL "linear n=64 k=64 batch=2 dtype=bf16"
#define GEN "gen", WIDE, "--arch", "h100"

Test(without, a_family_goes_from_the_variants_and_its_shipped_winner_is_passed_over) {
    ASSERT_CONTAINS(TOOL_OK(GEN, "--list").out, "wgmma ");
    const char *all = TOOL_OK(GEN, "--list", "--all", "--without", "wgmma").out;
    cr_assert_eq(test_count(all, "wgmma "), 0);
    ASSERT_CONTAINS(all, TOOL_OK(GEN, "--list", "--without", "wgmma").out);
    ASSERT_EXIT(RUN_TOOL(GEN, "--without", "wgmma,warps"), 2,
                "--without: 'warps' is neither a feature nor a family");
}

Test(without, a_feature_goes_from_the_code_and_takes_the_families_that_need_it) {
    ASSERT_CONTAINS(TOOL_OK(GEN).out, "cp.async.bulk");
    ASSERT_CONTAINS(TOOL_OK(GEN, "--all").out, "__cluster_dims__");
    const char *code = TOOL_OK(GEN, "--all", "--without", "bulk_copy,clusters").out;
    ASSERT_CONTAINS(code, "griddepcontrol");
    cr_assert_eq(test_count(code, "cp.async.bulk") + test_count(code, "__cluster_dims__"), 0);
    cr_assert_eq(test_count(TOOL_OK(GEN, "--without", "dependent_launch").out, "griddepcontrol"), 0);
}

Test(without, its_winners_are_kept_apart_and_serve_only_the_same_option) {
    test_plant("spin = { 9000, 0 }");
    TOOL_OK(TUNE_ON_CPU, SMALL, "--db", "t.db");
    const sc_row *alone = test_row(test_rows("t.db", SC_WINNERS), test_planted(0, 0, 1));
#define OTHERS PLANTED, SMALL, "--db", "t.db", "--without"
    TOOL_OK("tune", OTHERS, "staged,planted,dot", "--device", "cpu", "--trials", "2");
    const sc_rows winners = test_rows("t.db", SC_WINNERS);
    cr_assert_eq(winners.count, 2);
    cr_assert_eq(test_row(winners, alone->variant)->measured, alone->measured);
    cr_assert_eq(test_count_rows(test_rows("t.db", SC_TRIALS), SC_STALE), 0);
    cr_assert_str_eq(winners.items[1].context.text, "without=dot,planted,staged");
    const char *tuned = test_text("%s (tuned)", winners.items[1].variant);
    ASSERT_CONTAINS(TOOL_OK("check", OTHERS, "dot,planted,staged", "--device", "cpu").out, tuned);
    TOOL_OK("bench", OTHERS, "planted,dot,staged", "--device", "cpu", "--csv", "b.csv");
    ASSERT_CONTAINS(test_read(test_scratch("b.csv"), NULL), tuned);
    ASSERT_CONTAINS(TOOL_OK("check", PLANTED, SMALL, "--db", "t.db", "--device", "cpu").out, alone->variant);
    ASSERT_EXIT(RUN_TOOL("db", "prune", "t.db", PLANTED), 0, "removed 0 trials and 0 winners");
}
