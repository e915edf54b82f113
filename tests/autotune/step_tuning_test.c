/* tune, bench and check with --step. */
#include "tests/support/tuning.h"

#include <stdlib.h>

#define STATES                                                                                               \
    "state tokens; type i32; dim rows\nstate lengths; type i32; dim rows\nstate pages; type i32; dim rows; " \
    "dim row_pages\n"

/* An architecture whose step has these lines, for the model "config.json". */
static void plant_architecture(const char *labels, const char *lines) {
    test_write("config.json", "{\"model_type\": \"planted\"}");
    test_write("mine/models/planted.lua",
               test_text("return { contract = 1, matrices = error, step = function(_, options)\n"
                         "    local first = ('step planted; version 1; vocabulary 8; positions 64; batch "
                         "%%d; context %%d\\n')\n"
                         "        :format(options.batches[1], options.contexts[1])\n"
                         "    return { labels = { %s }, notes = {}, program = first .. [[" STATES "%s]] }\n"
                         "end }\n",
                         labels, lines));
}

#define STEP "--model", "config.json", "--step", "--context", "20"
#define PRODUCT(part, w) "op linear; part " part "; x x; w " w "; y y\n"

/* The first launch is plain, and the three after it are chained. */
static void plant_four_products(void) {
    test_pretend_gpu("12,10,12");
    setenv("PRETEND_CHAINED_TIMES", "12,10.5,10", 1);
    setenv("PRETEND_CROWDING", "5", 1);
    test_plant("warps = { 1, 2, 3 }");
    plant_architecture(
        "'first', 'later', 'later', 'later', 'later'",
        "weight a; type bf16; dim 384; dim 256\nweight b; type bf16; dim 384; dim 256\n"
        "activation x; type bf16; dim rows; dim 256\nactivation y; type bf16; dim rows; dim 384\n" PRODUCT(
            "body", "a") PRODUCT("head", "b") PRODUCT("greedy", "a") PRODUCT("sample", "a")
            PRODUCT("advance", "b"));
}

/* With single spaces between the cells of tables. */
static const char *squeezed(char *text) {
    char *to = text;
    for (const char *from = text; *from; from++)
        if (*from != ' ' || from[1] != ' ')
            *to++ = *from;
    *to = '\0';
    return text;
}

Test(step_tuning, winners_are_chosen_by_the_time_of_the_step_and_reach_bench_and_packs) {
#define BENCH "bench", PLANTED, STEP
    plant_four_products();
    const char *untuned = squeezed(TOOL_OK(BENCH, "--no-shipped", "--csv", "b.csv").out);
    cr_expect_str_eq(test_read(test_scratch("b.csv"), NULL),
                     "device,model,batch,context,us,floor_us\nPretend GPU,config.json,1,20,48.000,0.264\n");
    ASSERT_CONTAINS(untuned, "48.00 us for a step of 4 launches");
    ASSERT_CONTAINS(untuned,
                    "\nfirst 1 12.00 25.0% 12.00 0.07 linear n=384 k=256 batch=1 dtype=bf16: planted");
    ASSERT_CONTAINS(untuned, "\nlater 3 36.00 75.0% 12.00 ");

    /* Alone, 2 warps win the plain launch and 3 the chained one, but those hinder each other. */
    ASSERT_CONTAINS(squeezed(TOOL_OK(TUNE_PLANTED, STEP, "--db", "t.db", "-o", "t.pack", "--no-general").out),
                    "context=20 48.00 45.00 41.50 ");
    TOOL_OK("build", PLANTED, STEP, "--no-shipped", "--db", "t.db", "--arch", "sm_90", "--no-general", "-o",
            "b.pack");
    ASSERT_CONTAINS(TOOL_OK(BENCH, "--no-shipped", "--db", "t.db", "--quick").out, ": 41.50 us");
    ASSERT_CONTAINS(TOOL_OK(BENCH, "--pack", "t.pack").out, ": 41.50 us");
    ASSERT_CONTAINS(TOOL_OK(BENCH, "--pack", "b.pack").out, ": 41.50 us");
    const char *checked = TOOL_OK("check", PLANTED, STEP, "--no-shipped", "--db", "t.db").out;
    cr_expect_eq(test_count(checked, "warps=2"), 2, "%s", checked);
    ASSERT_CONTAINS(TOOL_OK(TUNE_PLANTED, STEP, "--db", "t.db").out, "0  kept\n");
}

#define ON_CPU "--templates", "mine", "--device", "cpu", STEP

static void plant_a_lookup(int rows, const char *factor) {
    plant_architecture(
        "'lookup', 'head', 'argmax', 'argmax', 'advance'",
        test_text("weight table; type f32; dim %d; dim 8\nweight head; type f32; dim 8; dim 8\n"
                  "activation x; type f32; dim rows; dim 8\nstate logits; type f32; dim rows; dim 8\n"
                  "state history; type i32; dim rows; dim history\nstate bad_token; type i32; dim 1\n"
                  "op embedding; part body; ids tokens; table table; y x; bad_id bad_token; factor %s\n"
                  "op linear; part head; x x; w head; y logits\n"
                  "op argmax; part greedy; logits logits; ids tokens\n"
                  "op argmax; part sample; logits logits; ids tokens\n"
                  "op advance; part advance; tokens tokens; lengths lengths; history history\n",
                  rows, factor));
}

Test(step_tuning, a_step_gets_no_time_if_its_kernels_are_right_alone_but_the_whole_is_not) {
    plant_a_lookup(8, "1");
    TOOL_OK("bench", ON_CPU, "--batch", "2", "--quick");
    plant_a_lookup(8, "3e38");
    ASSERT_CONTAINS(
        ASSERT_EXIT(RUN_TOOL("bench", ON_CPU, "--batch", "2", "--csv", "b.csv"), 1, "1 of 1 steps failed")
            .out,
        "the step's logits are not all finite");
    ASSERT_CONTAINS(test_read(test_scratch("b.csv"), NULL), "\ncpu,config.json,2,20,,");
    plant_a_lookup(4, "1"); /* the second row's token is 4 */
    ASSERT_CONTAINS(ASSERT_EXIT(RUN_TOOL("bench", ON_CPU, "--batch", "2"), 1, "").out,
                    "met a token id outside its table");
}

/* Random blocks must not overflow f16, whether they are repacked or not. The cache ends at the context. */
static void run_a_llama(const char *device) {
    test_write("config.json",
               "{\"model_type\": \"llama\", \"hidden_size\": 256, \"intermediate_size\": 256, "
               "\"num_hidden_layers\": 2, \"num_attention_heads\": 4, \"num_key_value_heads\": 1, "
               "\"vocab_size\": 100, \"max_position_embeddings\": 20, \"torch_dtype\": \"float16\"}");
#define LLAMA "--device", device, STEP, "--mix", "q4_k_m", "--batch", "2"
    const char *tuned = TOOL_OK("tune", LLAMA, "--db", "t.db", "--trials", "1", "--budget", "1s").out;
    ASSERT_CONTAINS(tuned, "rope_attention heads=4 kv_heads=1 head_size=64 batch=2 dtype=f16");
    ASSERT_CONTAINS(TOOL_OK("bench", LLAMA, "--db", "t.db", "--quick").out, "us for a step of 15 launches");
}

Test(step_tuning, a_llama_is_tuned_and_timed_from_its_config) {
    run_a_llama("cpu");
}

/* Each run starts from the same recurrent state, or its logits would differ. One row has two experts and the
 * shared one. */
Test(step_tuning, a_recurrent_model_is_timed_with_the_count_of_its_experts) {
    test_write("config.json", "{\"model_type\": \"qwen3_5_moe_text\", \"hidden_size\": 64, "
                              "\"num_hidden_layers\": 1, \"vocab_size\": 100, "
                              "\"linear_num_key_heads\": 1, \"linear_num_value_heads\": 2, \"num_experts\": "
                              "4, \"num_experts_per_tok\": 2}");
    ASSERT_CONTAINS(TOOL_OK("bench", "--device", "cpu", STEP, "--quick").out,
                    "; a layer touched 3.0 experts\n");
}

Test(gpu_step_tuning, a_llama_is_tuned_and_timed_from_its_config) {
    test_need_gpu();
    run_a_llama("cuda");
}
