/* A step's winners at lengths of context that were not tuned. */
#include "autotune/db/kin.h"
#include "tests/support/harness.h"

#include <stdlib.h>

#define PRODUCT "linear n=16 k=256 batch=1 dtype=bf16"
#define ATTENTION(context) "attention heads=4 kv_heads=2 head_size=64 batch=1 dtype=bf16 context=" context

/* The variants that a step of this length finds for the problem. */
static const char *found_for(const char *problem, int64_t length) {
    sc_row rows[] = {
        {.problem = ATTENTION("176"), .variant = "short", .context = {"sequence=aa.1"}},
        {.problem = ATTENTION("4144"), .variant = "long", .context = {"sequence=aa.2"}},
        {.problem = ATTENTION("4144") " sinks=1", .variant = "sinks", .context = {"sequence=aa.2"}},
        {.problem = ATTENTION("4096"), .variant = "stranger", .context = {"sequence=ab.1"}},
        {.problem = ATTENTION("4096"), .variant = "alone"},
        {.problem = PRODUCT, .variant = "short", .context = {"sequence=aa.1"}},
        {.problem = PRODUCT, .variant = "long", .context = {"sequence=aa.2"}},
        {.problem = PRODUCT " bias=1", .variant = "biased", .context = {"sequence=aa.2"}},
    };
    for (size_t i = 0; i < SC_COUNT(rows); i++)
        SC_SET_TEXT(rows[i].arch, "sm_90");
    sc_kin kin = {0};
    sc_kin_find(&(sc_rows){.items = rows, .count = SC_COUNT(rows)}, &(sc_tuning_context){"sequence=aa.3"},
                length, (sc_filter){problem, .arch = "sm_90"}, &kin);
    const char *names = "";
    for (size_t i = 0; i < kin.count; i++)
        names = test_text("%s%s;", names, kin.items[i]->variant);
    free((void *)kin.items);
    return names;
}

Test(kin, a_product_takes_the_nearest_length_first) {
    cr_expect_str_eq(found_for(PRODUCT, 512), "short;long;");
    cr_expect_str_eq(found_for(PRODUCT, 1024), "long;short;");
}

Test(kin, attention_takes_only_a_length_that_is_near) {
    cr_expect_str_eq(found_for(ATTENTION("256"), 256), "short;");
    cr_expect_str_eq(found_for(ATTENTION("4096"), 4096), "long;");
    cr_expect_str_eq(found_for(ATTENTION("4096") " sinks=1", 4096), "sinks;");
    cr_expect_str_eq(found_for(ATTENTION("1024"), 1024), "");
}

#define LIST "--arch", "sm_90", "--list"
#define STEP                                                                                                \
    "gen", "--model", test_source_path("benchmarks/models/llama-3.2-1b.json"), "--step", "--mix", "q4_k_m", \
        LIST

Test(kin, the_shipped_winners_reach_the_usual_lengths) {
    const char *usual = TOOL_OK(STEP).out;
    cr_expect_str_eq(usual, TOOL_OK(STEP, "--context", "4144").out);
    cr_expect_str_neq(usual, TOOL_OK(STEP, "--no-shipped").out);
    cr_expect_str_eq(TOOL_OK(STEP, "--context", "256").out, TOOL_OK(STEP, "--context", "176").out);
}

Test(kin, attention_borrows_from_the_other_order_of_pairs) {
#define PROBLEM "rope_attention heads=4 kv_heads=2 head_size=64 batch=1 dtype=bf16 context=176 rotary=64"
#define VARIANT "rope_attention early=0 mergers=0 prefetch=0 splits=2 tiles=1 warps=4 width=64"
    const char *tunings = test_write(
        "t.tsv",
        "# shapecut tunings, version 1\n"
        "problem\tvariant\tus\tspread\terror\tstatus\tarch\tdevice\tsm_count\tbandwidth_gbs\tdriver\t"
        "compiler\tsource\tsearch\tmeasured\n" PROBLEM "\t" VARIANT
        "\t2\t0\t0\tsettled\tsm_90\tA\t132\t3352\tcuda\tnvrtc\t0\t0\t2026-01-01T00:00:00.000Z\n");
    cr_expect_str_neq(TOOL_OK("gen", PROBLEM, "--set", "pairs=neighbours", LIST).out, VARIANT "\n");
    cr_expect_str_eq(TOOL_OK("gen", PROBLEM, "--set", "pairs=neighbours", LIST, "--db", tunings).out,
                     VARIANT "\n");
}
