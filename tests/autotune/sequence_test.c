/* Tuning and timing in sequence. The pretend GPU's times are exact, and depend on the kernel before. */
#include "tests/support/kernels.h"
#include "tests/support/tuning.h"

#include "autotune/db/variant.h"
#include "gen/shapes/sequence.h"

#include <stdlib.h>

#define PAIR "--shapes", "pair.csv", "--db", "t.db"
#define TUNE TUNE_PLANTED, PAIR, "--sequence"
#define BENCH "bench", PLANTED, "--no-shipped", PAIR

/* Alone, the plain launch is the fastest with 2 warps, and the chained one with 3. The default has 1. */
static void plant_a_pair(const char *crowding) {
    test_pretend_gpu("12,10,11");
    setenv("PRETEND_CHAINED_TIMES", "12,10.5,10", 1);
    setenv("PRETEND_CROWDING", crowding, 1);
    test_plant("warps = { 1, 2, 3 }");
    test_write("t.db", "");
    test_write("pair.csv", "n,k,dtype,launch\n384,256,bf16,plain\n384,256,bf16,chained\n");
}

static void expect_time(double got, double expected) {
    cr_expect_float_eq(got, expected, 0.01, "%.3f us, not %.3f", got, expected);
}

/* The time of a cycle, as bench --csv gives it. */
static double cycle_time(void) {
    TOOL_OK(BENCH, "--sequence", "--csv", "b.csv");
    const char *csv = test_read(test_scratch("b.csv"), NULL), *start = "\nPretend GPU,pair.csv,2,";
    ASSERT_CONTAINS(csv, test_text("device,sequence,launches,us,floor_us,alone_us,status%s", start));
    return strtod(strstr(csv, start) + strlen(start), NULL);
}

Test(sequence, winners_alone_that_hinder_each_other_are_chosen_again_and_keep_their_own_rows) {
    plant_a_pair("5");
    expect_time(cycle_time(), 24);
    TOOL_OK(TUNE_PLANTED, PAIR);
    expect_time(cycle_time(), 30);
    const sc_rows before = test_rows("t.db", SC_WINNERS);

    /* The first launch of a graph is not hindered, which takes a little off the 30. */
    ASSERT_CONTAINS(TOOL_OK(TUNE, "-o", "s.pack", "--no-general").out, "24.00     29.99     20.50");
    expect_time(cycle_time(), 20.5);
    ASSERT_CONTAINS(TOOL_OK("bench", PLANTED, "--shapes", "pair.csv", "--sequence", "--pack", "s.pack").out,
                    "pair.csv: 20.50 us for a cycle of 2 launches");
    const sc_rows after = test_rows("t.db", SC_WINNERS);
    cr_assert_eq(after.count, 4);
    for (size_t i = 0; i < before.count; i++)
        cr_expect_eq(after.items[2 * i].measured, before.items[i].measured);
#define CHOICES "gen", PLANTED, PAIR, "--arch", "sm_90", "--list"
    cr_expect_str_eq(TOOL_OK(CHOICES).out,
                     test_text("%s\n%s\n", test_planted(0, 0, 2), test_planted(0, 0, 3)));
    cr_expect_eq(test_count(TOOL_OK(CHOICES, "--sequence").out, test_planted(0, 0, 2)), 2);

    ASSERT_CONTAINS(TOOL_OK(TUNE).out, "0  kept\n");
    cr_expect_eq(test_rows("t.db", SC_WINNERS).items[1].measured, after.items[1].measured);
    setenv("PRETEND_DRIVER", "13010", 1);
    ASSERT_CONTAINS(TOOL_OK(TUNE).out, "  tuned\n");
}

Test(sequence, a_carve_out_that_pays_only_for_all_at_once_is_found_and_reaches_the_driver_through_a_pack) {
    plant_a_pair("0");
    setenv("PRETEND_CARVING", "2", 1);
    const char *out = TOOL_OK(TUNE, "-o", "s.pack", "--no-general").out;
    ASSERT_CONTAINS(out, "dtype=bf16: planted carveout=70 fault=0 spin=0 warps=2\n");
    ASSERT_CONTAINS(out, "chained: planted carveout=70 fault=0 spin=0 warps=3\n");
    ASSERT_CONTAINS(TOOL_OK("bench", PLANTED, "--shapes", "pair.csv", "--sequence", "--pack", "s.pack").out,
                    "pair.csv: 20.00 us");
    ASSERT_EXIT(RUN_TOOL("db", "prune", "t.db", PLANTED), 0, "removed 0 trials and 0 winners");
}

/* The pretend GPU tells kernels apart by their warps, so this family's trigger changes those. */
Test(sequence, a_trigger_is_tried_though_the_search_alone_never_offers_it) {
    plant_a_pair("0");
    test_write("mine/families/planted.lua",
               "local family = require('pieces.planted')({ early = { 0 } })\n"
               "local default, launch = family.default, family.launch\n"
               "family.parameters.early = { 0, 1 }\n"
               "family.default = function() return merge(default(), { early = 0 }) end\n"
               "family.launch = function(job, config) return launch(job, { warps = 1 + config.early }) end\n"
               "return family\n");
    const char *out = TOOL_OK(TUNE).out;
    ASSERT_CONTAINS(out, "24.00     24.00     20.50");
    cr_expect_eq(test_count(out, ": planted early=1 "), 2);
}

Test(sequence, with_no_time_to_search_it_is_still_no_slower_than_untuned) {
    plant_a_pair("5");
    TOOL_OK(TUNE_PLANTED, PAIR);
    ASSERT_EXIT(RUN_TOOL(TUNE, "--budget", "0.001s"), 0, "1 sequences are unfinished");
    expect_time(cycle_time(), 24);
    TOOL_OK(TUNE);
    expect_time(cycle_time(), 20.5);
}

Test(sequence, its_graph_reads_more_than_the_caches_hold) {
    plant_a_pair("0");
    TOOL_OK(BENCH, "--sequence", "--quick");
    char *last = test_read(test_scratch("graphs"), NULL);
    cr_assert_eq(test_count(last, "\n"), 2, "one graph for the bandwidth, and one for the sequence");
    cr_expect_geq(strtol(strchr(last, '\n'), NULL, 10) * 2 * 384 * 256, 295000000);
}

Test(sequence, real_families_and_other_ops_run_on_the_emulator_with_a_cycle_for_each_setting) {
    test_write("layer.csv", "op,n,k,dtype,act,count\n,64,64,bf16,,2\nglu,64,,bf16,silu,2\n,32,64,bf16,,1\n");
#define LAYER                                                                                            \
    "--shapes", "layer.csv", "--sequence", "--set", "launch=chained", "--set", "batch=2,70", "--device", \
        "cpu", "--db", "t.db"
    setenv("SLURM_ARRAY_TASK_ID", "1",
           1); /* which would give a list without --sequence half of its problems */
    setenv("SLURM_ARRAY_TASK_COUNT", "2", 1);
    const char *out = TOOL_OK("tune", LAYER, "--trials", "1").out;
    ASSERT_CONTAINS(out, "layer.csv launch=chained batch=2 ");
    ASSERT_CONTAINS(out, "batch=70 dtype=bf16 launch=chained: a general kernel");
    cr_expect_eq(test_count(TOOL_OK("bench", LAYER).out, "us for a cycle of 5 launches"), 2);
    TOOL_OK("check", LAYER);
}

Test(sequence, a_wrong_kernel_is_named_and_gets_no_time) {
    test_plant("fault = { 5 }");
    const test_result result = RUN_TOOL("bench", PLANTED, "argmax n=64 dtype=f32",
                                        "linear n=64 k=64 dtype=bf16", "--sequence", "--device", "cpu");
    ASSERT_EXIT(result, 1, "1 of 1 sequences failed");
    ASSERT_CONTAINS(result.out, "wrong: linear n=64 k=64 batch=1 dtype=bf16: y[0][3] is NaN");
}

Test(sequence, bad_usage_is_refused) {
    test_write("long.csv", "n,k,dtype,count\n8,8,f32,1\n16,8,f32,16384\n");
#define ONE "linear n=8 k=8 dtype=f32", "--sequence"
    ASSERT_EXIT(RUN_TOOL("bench", "--shapes", "long.csv", "--sequence"), 2,
                "long.csv:3: a sequence has at most 16384");
    ASSERT_EXIT(RUN_TOOL("bench", "--model", "m", "--sequence"), 2, "takes its order from a shape list");
    ASSERT_EXIT(RUN_TOOL("bench", ONE, "--svg", "a.svg"), 2, "do not go with --sequence");
    ASSERT_EXIT(RUN_TOOL("bench", ONE, "--set", "batch"), 2, "this is not a key of a problem and its values");
    ASSERT_EXIT(RUN_TOOL("tune", ONE, "--shard", "0/2"), 2, "a sequence is tuned whole");
    ASSERT_EXIT(RUN_TOOL("gen", PRETEND_PROBLEM, "--arch", "cpu", "--variant", "dot carveout=50"), 2,
                "has no carve-out");
    ASSERT_EXIT(RUN_TOOL("gen", PRETEND_PROBLEM, "--arch", "h100", "--variant", "dot carveout=101"), 2,
                "not a percentage");
}

static sc_sequence sequence_of(const char *rows) {
    const char *list = test_text("n,count,k,dtype\n%s", rows);
    sc_shapes shapes = {.keeps_repeats = true};
    sc_sequence sequence = {0};
    ASSERT_OK(sc_shapes_parse("list", list, strlen(list), &shapes));
    ASSERT_OK(sc_sequence_make("list", &shapes, &sequence));
    sc_shapes_free(&shapes);
    return sequence;
}

#define ROW(n, count) #n "," #count ",8,f32\n"

Test(sequence, rows_with_one_count_repeat_together_and_the_id_depends_on_the_order_but_not_the_start) {
    sc_sequence all[] = {
        sequence_of(ROW(1, 2) ROW(2, 2) ROW(3, 1)),
        sequence_of(ROW(2, 1) ROW(3, 1) ROW(1, 1) ROW(2, 1) ROW(1, 1)),
        sequence_of(ROW(2, 2) ROW(1, 2) ROW(3, 1)),
    };
    static const size_t launches[] = {0, 1, 0, 1, 2};
    cr_assert_eq(all[0].launches.count, SC_COUNT(launches));
    cr_expect_arr_eq(all[0].launches.items, launches, sizeof launches);
    cr_expect_str_eq(all[0].id, all[1].id);
    cr_expect_str_neq(all[0].id, all[2].id);
    for (size_t i = 0; i < SC_COUNT(all); i++)
        sc_sequence_free(&all[i]);
}

static sc_tuning_context context_of_step(int n, int context) {
    const char *list = test_text("name,op\na,linear n=%d k=8 dtype=f32\nb,attention heads=1 kv_heads=1 "
                                 "head_size=64 dtype=f16 context=%d\n",
                                 n, context);
    sc_shapes shapes = {.keeps_repeats = true};
    sc_sequence sequence = {0};
    ASSERT_OK(sc_shapes_parse("list", list, strlen(list), &shapes));
    ASSERT_OK(sc_sequence_make("list", &shapes, &sequence));
    sc_sequence_set_step(&sequence, "", 1, context);
    const sc_tuning_context made = sc_tuning_context_make("", sequence.id);
    sc_shapes_free(&shapes);
    sc_sequence_free(&sequence);
    return made;
}

Test(sequence, steps_are_kin_if_they_differ_only_in_attention) {
    test_generator();
    const sc_tuning_context step = context_of_step(8, 100), longer = context_of_step(8, 200),
                            wider = context_of_step(16, 100);
    cr_expect(sc_tuning_contexts_are_kin(&step, &longer));
    cr_expect_not(sc_tuning_contexts_are_kin(&step, &wider));
}

Test(sequence, a_parameter_is_set_in_its_sorted_place) {
    const char *variant = "mma carve=1 depth=4 early=0 early_x=7";
    cr_expect_str_eq(test_keep(sc_variant_with(variant, "carveout", 70)),
                     "mma carve=1 carveout=70 depth=4 early=0 early_x=7");
    cr_expect_str_eq(test_keep(sc_variant_with(variant, "early", 1)),
                     "mma carve=1 depth=4 early=1 early_x=7");
    cr_expect_str_eq(test_keep(sc_variant_with(variant, "early", SC_ABSENT)),
                     "mma carve=1 depth=4 early_x=7");
    cr_expect_str_eq(test_keep(sc_variant_with("sum", "carveout", 0)), "sum carveout=0");
    cr_expect_eq(sc_variant_value(variant, "early_x"), 7);
    cr_expect_eq(sc_variant_value("mma early_x=7", "early"), SC_ABSENT);
}
