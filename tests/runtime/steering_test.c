/* Objectives, overrides, the oracle and explanations. */
#include "tests/support/fake.h"
#include "tests/support/kernels.h"

#include <pthread.h>
#include <stdlib.h>

#define PROBLEM "linear n=64 k=64 dtype=bf16"
#define ANY "linear n=* k=* batch=* dtype=bf16 bias=* launch=*"
#define WISH(...) (&(shapecut_selection){.size = sizeof(shapecut_selection), __VA_ARGS__})
#define INVALID SHAPECUT_ERROR_INVALID
#define UNSUPPORTED SHAPECUT_ERROR_UNSUPPORTED

static const test_rule rules[] = {
    {"best rows=1", PROBLEM, "sm_90", SC_TUNED, "H100", .nanoseconds = 2345},
    {"best rows=8", PROBLEM " batch=8", "sm_90", SC_TUNED, "H20", .nanoseconds = 3000},
    {"small", ANY, "sm_90", SC_GENERAL, .guard = {"batch", 0, 4, 1}, .tags = "batch-invariant"},
    {"wide", ANY, "sm_90", SC_GENERAL, .guard = {"x_stride", 0, UINT64_MAX, 16}, .tags = "batch-invariant"},
    {"plain rows=2 warps=4", ANY, "sm_90", SC_GENERAL, .tags = "portable batch-invariant"},
    {"long", ANY, "sm_90", SC_GENERAL, .guard = {"k", 0, UINT64_MAX, 128}},
    {"amd", ANY, "gfx942", .origin = SC_GENERAL},
    {0},
};

static shapecut_context *open_h100(void) {
    shapecut_context *context = test_fake_device("H100", "sm_90");
    test_add_fake_pack(context, rules);
    return context;
}

/* The variant that is launched, or the message of the plan or the launch that fails. */
static const char *outcome(shapecut_context *context, const shapecut_selection *selection, int64_t k,
                           int64_t batch, int64_t x_stride) {
    const shapecut_linear_problem problem = {sizeof problem, 64, k, "bf16", .selection = selection};
    const shapecut_linear_args args = {
        sizeof args, batch, (void *)0x100000, (void *)0x200000, .y = (void *)0x300000, .x_stride = x_stride};
    shapecut_plan *plan = NULL;
    const char *kernel = NULL;
    const bool served = shapecut_plan_linear(context, &problem, &plan) == SHAPECUT_OK &&
                        shapecut_linear_kernel(plan, &args, &kernel) == SHAPECUT_OK;
    shapecut_plan_destroy(plan);
    return served ? test_text("%.*s", (int)strcspn(kernel, "(") - 1, kernel)
                  : test_text("%s", shapecut_last_error());
}

static const char *at_batch(shapecut_context *context, const shapecut_selection *selection, int64_t batch) {
    return outcome(context, selection, 64, batch, 0);
}

Test(objective, batch_invariant_holds_one_kernel_and_refuses_what_it_cannot_take) {
    shapecut_context *context = open_h100();
    const shapecut_selection *invariant = WISH(.objective = SHAPECUT_BATCH_INVARIANT);
    for (int64_t batch = 1; batch <= 9; batch++) {
        cr_expect_str_eq(at_batch(context, invariant, batch), "wide");
        cr_expect_str_eq(outcome(context, invariant, 37, batch, 64), "plain rows=2 warps=4");
    }
    ASSERT_CONTAINS(outcome(context, invariant, 64, 2, 65),
                    "no loaded pack has a batch-invariant kernel for this");
    ASSERT_OK(shapecut_push_overrides("linear batch=2: plain"));
    ASSERT_CONTAINS(at_batch(context, invariant, 1), "forces a kernel for one batch");
    ASSERT_OK(shapecut_pop_overrides());
}

/* In f32, so that no rounding hides a difference. */
static const void *first_row(test_device *device, test_shape shape, int64_t batch) {
    test_seed(0);
    test_product product = test_product_make(device, shape);
    product.problem.selection = WISH(.objective = SHAPECUT_BATCH_INVARIANT);
    product.args.batch = product.shape.batch = batch;
    product.shape.tolerance =
        test_is_float(product.shape.weights) || strcmp(product.shape.dtype, "f16") != 0 ? 0 : 1e-4;
    test_product_run(&product);
    test_product_verify(&product);
    const size_t bytes = test_matrix_row_bytes(&product.y);
    const void *row = memcpy(test_allocate(bytes, 1), test_matrix_row(&product.y, 0), bytes);
    test_product_free(&product);
    return row;
}

DEVICE_TEST(objective, a_row_has_the_same_bits_at_every_batch_and_with_new_kernels) {
    static const int64_t batches[] = {10, 2, 1};
    test_shapes shapes = {0};
    *SC_PUSH(&shapes) = (test_shape){32, 37, 64, .out = "f32", .x.padding = 3, .w.padding = 3};
    FOR_EACH_SHAPE(test_every_format((test_shape){32, 512, 64, .out = "f32"}))
        *SC_PUSH(&shapes) = *shape;
    test_keep(shapes.items);
    const void **wanted = (const void **)test_allocate(shapes.count, sizeof *wanted);
    for (size_t s = 0; s < shapes.count; s++)
        wanted[s] = first_row(device, shapes.items[s], 64);
    for (size_t b = 0; b < SC_COUNT(batches); b++) {
        if (batches[b] == 1) {
            test_shapes tuned = test_every_format((test_shape){32, 512, 1, .out = "f32"});
            tuned.count = test_is_thorough(device) ? tuned.count : 1;
            test_specialise(device, tuned);
        }
        for (size_t s = 0; s < shapes.count; s++)
            cr_expect_arr_eq(first_row(device, shapes.items[s], batches[b]), wanted[s], sizeof(float[32]),
                             "%s, at batch %d", test_shape_spell(shapes.items[s]), (int)batches[b]);
    }
}

Test(objective, a_plan_has_that_of_its_context_unless_it_names_one) {
    shapecut_context *context = NULL;
    shapecut_options options = {sizeof options, "cpu", .objective = 4};
    ASSERT_FAILS(shapecut_open(&options, &context), INVALID, "objective=4 is not a shapecut_objective");
    options.objective = SHAPECUT_PORTABLE;
    ASSERT_OK(shapecut_open(&options, &context));
    ASSERT_CONTAINS(at_batch(context, NULL, 8), "dot ");
    ASSERT_CONTAINS(at_batch(context, WISH(.objective = SHAPECUT_FASTEST), 8), "mma ");
    ASSERT_CONTAINS(at_batch(context, WISH(.kernel = "mma"), 8), "no loaded pack has a portable kernel");
    shapecut_close(context);
}

Test(objective, require_tuned_takes_only_what_was_tuned_on_this_device) {
    shapecut_context *context = open_h100();
    const shapecut_selection *tuned = WISH(.require_tuned = 1);
    cr_expect_str_eq(at_batch(context, tuned, 1), "best rows=1");
    ASSERT_CONTAINS(at_batch(context, tuned, 8), "no loaded pack has a tuned kernel for this batch");
    ASSERT_CONTAINS(outcome(context, tuned, 128, 1, 0), "a tuned kernel for it on H100; make one with");
}

Test(override, each_source_beats_those_below_it) {
    shapecut_context *context = open_h100();
    const shapecut_selection *call = WISH(.kernel = "wide");
    ASSERT_OK(shapecut_load_overrides(context, test_write("overrides", "linear: plain\n")));
    cr_expect_str_eq(at_batch(context, NULL, 1), "plain rows=2 warps=4");
    cr_expect_str_eq(at_batch(context, call, 1), "wide");
    ASSERT_OK(shapecut_push_overrides("linear n=64: small"));
    ASSERT_OK(shapecut_push_overrides("linear: best rows=8; convert: other"));
    cr_expect_str_eq(at_batch(context, call, 1), "best rows=8");
    setenv("SHAPECUT_OVERRIDE", "linear: plain warps=4 rows=2", 1);
    cr_expect_str_eq(at_batch(context, call, 1), "plain rows=2 warps=4");
    unsetenv("SHAPECUT_OVERRIDE");
    ASSERT_OK(shapecut_pop_overrides());
    cr_expect_str_eq(at_batch(context, call, 1), "small");
    ASSERT_OK(shapecut_pop_overrides());
    cr_expect_str_eq(at_batch(context, call, 1), "wide");
    ASSERT_FAILS(shapecut_pop_overrides(), INVALID, "no pushed overrides");
}

static void *choose_elsewhere(void *context) {
    return (void *)at_batch(context, NULL, 1);
}

Test(override, a_push_is_local_to_its_thread) {
    pthread_t thread;
    void *chosen = NULL;
    ASSERT_OK(shapecut_push_overrides("linear: plain"));
    cr_assert_eq(pthread_create(&thread, NULL, choose_elsewhere, open_h100()), 0);
    pthread_join(thread, &chosen);
    cr_expect_str_eq(chosen, "best rows=1");
    ASSERT_OK(shapecut_pop_overrides());
}

Test(override, the_one_that_names_more_keys_wins_and_a_batch_binds_only_that_batch) {
    setenv("SHAPECUT_OVERRIDE_FILE",
           test_write("o",
                      "\xEF\xBB\xBF# ours\r\nlinear k=64 batch=2 : Plain # why\r\n\r\nlinear k=128: long\r\n"
                      "linear dtype=bfloat16 k=128 n=*:\twide\r\nlinear k=128: small"),
           1);
    shapecut_context *context = open_h100();
    cr_expect_str_eq(at_batch(context, NULL, 1), "best rows=1");
    cr_expect_str_eq(at_batch(context, NULL, 2), "plain rows=2 warps=4");
    cr_expect_str_eq(at_batch(context, NULL, 3), "small");
    cr_expect_str_eq(outcome(context, NULL, 128, 2, 0), "wide");
}

Test(override, a_file_may_be_typed_loosely_joined_or_saved_as_utf16) {
    static const char latin1[] = "linear k = 64 : Plain\xA0rows= 2 # caf\xE9\r\n";
    shapecut_context *context = open_h100();
    ASSERT_OK(shapecut_load_overrides(
        context, test_write("o", "linear: wide\n\xEF\xBB\xBFlinear k = 64 : Plain\xC2\xA0rows= 2\n")));
    cr_expect_str_eq(at_batch(context, NULL, 1), "plain rows=2 warps=4");
    for (size_t big = 0; big < 2; big++) {
        char wide[2 * sizeof latin1];
        test_to_utf16(latin1, big, wide);
        context = open_h100();
        ASSERT_OK(shapecut_load_overrides(context, test_write_bytes("o", wide, sizeof wide)));
        cr_expect_str_eq(at_batch(context, NULL, 1), "plain rows=2 warps=4");
    }
}

Test(override, a_forced_kernel_that_cannot_serve_is_an_error) {
    shapecut_context *context = open_h100();
    static const char *const unable[] = {"long", "amd", "plain rows=4", "pla", "absent"};
    for (size_t i = 0; i < SC_COUNT(unable); i++)
        ASSERT_CONTAINS(at_batch(context, WISH(.kernel = unable[i]), 1),
                        test_text("for it on H100 that is '%s', which the call forces", unable[i]));
    ASSERT_CONTAINS(at_batch(context, WISH(.kernel = "small"), 5), "for this batch");
    ASSERT_CONTAINS(outcome(context, WISH(.kernel = "wide"), 64, 2, 65), "these strides");
}

Test(override, a_bad_one_is_named_with_its_line_and_changes_nothing) {
    static const char *const cases[][2] = {
        {"linear mma", "has no colon"},       {"gemm: mma", "'gemm' is not an op"},
        {"linear n=4k: mma", "n=4k is not"},  {"linear size=1: mma", "'size' is not a key"},
        {"linear:", "a family is missing"},   {"linear: mma rows", "'rows' is not of the form"},
        {"linear batch=0: mma", "batch=0 l"}, {"linear: rows=1", "is not the name of a family"},
    };
    shapecut_context *context = open_h100();
    ASSERT_OK(shapecut_load_overrides(context, test_write("good", "linear: wide")));
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        const char *path = test_write("bad", test_text("linear: plain\r\n%s\n", cases[i][0]));
        ASSERT_FAILS(shapecut_load_overrides(context, path), INVALID, "bad:2: ");
        ASSERT_FAILS(shapecut_push_overrides(cases[i][0]), INVALID, cases[i][1]);
    }
    ASSERT_FAILS(shapecut_load_overrides(context, test_write_bytes("wide", "l\0i\0", 4)), INVALID, "UTF-16");
    ASSERT_FAILS(shapecut_load_overrides(context, test_scratch("")), SHAPECUT_ERROR_IO, "Is a directory");
    cr_expect_str_eq(at_batch(context, NULL, 1), "wide");
    setenv("SHAPECUT_OVERRIDE", "mma", 1);
    ASSERT_CONTAINS(at_batch(context, NULL, 1), "SHAPECUT_OVERRIDE: 'mma' has no colon");
}

static int prefer_portable(void *seen, const char *problem, const shapecut_candidate *candidate) {
    *(const char **)seen =
        test_text("%s%s: %s, %s, %d, %.3f\n", *(const char **)seen, problem, candidate->variant,
                  candidate->tier, (int)candidate->batch, candidate->microseconds);
    return strstr(candidate->tags, "portable") != NULL;
}

Test(oracle, it_reranks_those_that_can_serve_and_an_override_beats_it) {
    shapecut_context *context = open_h100();
    const char *seen = "";
    ASSERT_OK(shapecut_set_oracle(context, prefer_portable, (void *)&seen));
    cr_expect_str_eq(at_batch(context, NULL, 1), "plain rows=2 warps=4");
    ASSERT_CONTAINS(seen, "linear n=64 k=64 batch=* dtype=bf16: best rows=1, tuned, 1, 2.345\n");
    cr_expect_eq(test_count(seen, "\n"), 5, "%s", seen);
    cr_expect_str_eq(at_batch(context, WISH(.kernel = "wide"), 1), "wide");
    ASSERT_OK(shapecut_set_oracle(context, NULL, NULL));
    cr_expect_str_eq(at_batch(context, NULL, 1), "best rows=1");
}

Test(oracle, one_call_clears_it_with_the_packs_and_overrides_but_old_plans_still_run) {
    test_device *device = test_device_open("cpu");
    const char *seen = "", *built_in = at_batch(device->context, NULL, 8);
    SPECIALISE(device, PROBLEM " batch=8");
    test_product product = test_product_make(device, (test_shape){64, 64, .batch = 8});
    test_product_plan(&product);
    ASSERT_OK(shapecut_set_oracle(device->context, prefer_portable, (void *)&seen));
    ASSERT_OK(shapecut_load_overrides(device->context, test_write("o", "linear: staged")));
    ASSERT_OK(shapecut_push_overrides("linear: dot"));
    ASSERT_OK(shapecut_reset_selection(device->context));
    cr_expect_str_eq(at_batch(device->context, NULL, 8), built_in);
    ASSERT_CONTAINS(test_product_kernel(&product), "(specialised)");
    test_product_run(&product);
    test_product_verify(&product);
    test_product_free(&product);
}

static const char *explained(shapecut_context *context, const char *problem,
                             const shapecut_selection *selection) {
    char *text = NULL;
    ASSERT_OK(shapecut_explain(context, problem, selection, &text));
    return test_keep(text);
}

Test(explain, it_names_the_winner_and_why_each_other_lost_and_loads_nothing) {
    shapecut_context *context = open_h100();
    const char *text = explained(context, PROBLEM, NULL);
    ASSERT_CONTAINS(text, "chosen     best rows=1 (tuned, sm_90, batch 1, 2.35 us)\n");
    ASSERT_CONTAINS(
        text, "another device, H20, sm_90, batch 8, 3.00 us)\n      it was made for twice as many rows");
    ASSERT_CONTAINS(text, "wide (general, sm_90, not timed)\n      the chosen one is of a better tier\n");
    ASSERT_CONTAINS(text, "k is 64, and it needs a multiple of 128\n");
    ASSERT_CONTAINS(text, "code for gfx942 does not run on sm_90\n");
    cr_expect_eq(test_count(text, "\n      "), 6);
    ASSERT_CONTAINS(explained(context, PROBLEM " batch=9", NULL), "batch is 9, and it needs at most 4\n");
    text = explained(context, PROBLEM, WISH(.kernel = "long"));
    ASSERT_CONTAINS(text, "override   long, from the call\nchosen     none: no loaded pack");
    ASSERT_CONTAINS(text, "the call forces 'long'\n");
    cr_expect_eq(test_fake.loads, 0);
}

Test(explain, the_command_prints_the_text_of_the_library) {
    test_device *device = test_device_find("cpu");
    ASSERT_OK(shapecut_open(&(shapecut_options){sizeof(shapecut_options), "cpu", .no_builtin_pack = 1},
                            &device->context));
    SPECIALISE(device, PROBLEM);
    const char *text = explained(device->context, PROBLEM, NULL);
    ASSERT_CONTAINS(TOOL_OK("explain", PROBLEM, "--device", "cpu", "--pack", "specialised.pack").out, text);
    ASSERT_CONTAINS(TOOL_OK("explain", PROBLEM, "--target", "cpu").out, text);
    shapecut_close(device->context);
}

Test(explain, it_answers_for_a_gpu_that_is_absent) {
    const char *out = TOOL_OK("explain", "linear n=64 k=64 dtype=f32", "--target", "mi350x").out;
    ASSERT_CONTAINS(out, "device     AMD Instinct MI350X (gfx950)");
    ASSERT_CONTAINS(out, "mma      cannot serve: it needs dtype=bf16 or f16");
    ASSERT_CONTAINS(TOOL_OK("explain", PROBLEM, "--target", "b200", "--objective", "batch-invariant").out,
                    "chosen     staged ");
    ASSERT_EXIT(RUN_TOOL("explain", PROBLEM, "--target", "a100", "--require-tuned"), 1,
                "no kernel serves 1 of 1");
    ASSERT_EXIT(RUN_TOOL("explain", PROBLEM, "--target", "h200", "--objective", "best"), 2, "not 'best'");
    ASSERT_EXIT(RUN_TOOL("explain", PROBLEM, "--target", "tpu"), 2, "'tpu' is not a known");
}
