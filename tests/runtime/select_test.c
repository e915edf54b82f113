/* Which kernel a launch takes. */
#include "tests/support/fake.h"

#define EXACT(batch) "linear n=64 k=64 dtype=bf16 batch=" #batch
#define ANY "linear n=* k=* batch=* dtype=bf16 bias=* launch=*"
#define RULES(...) ((const test_rule[]){__VA_ARGS__, {0}})
#define X_ALIGNED {"x", 0, UINT64_MAX, 16}

/* Nothing is read from these addresses. */
static shapecut_linear_args arguments(int64_t batch, uintptr_t x_shift) {
    return (shapecut_linear_args){.size = sizeof(shapecut_linear_args),
                                  .batch = batch,
                                  .x = (void *)(0x100000 + x_shift),
                                  .w = (void *)0x200000,
                                  .y = (void *)0x300000};
}

static shapecut_plan *plan_of(shapecut_context *context, const char *problem) {
    shapecut_plan *plan = NULL;
    ASSERT_OK(shapecut_plan_text(context, problem, &plan));
    return test_keep(plan);
}

static const char *kernel_of(const shapecut_plan *plan, int64_t batch, uintptr_t x_shift) {
    const shapecut_linear_args args = arguments(batch, x_shift);
    const char *kernel = NULL;
    ASSERT_OK(shapecut_linear_kernel(plan, &args, &kernel));
    return kernel;
}

static const char *choice(const char *arch, const test_rule *rules) {
    shapecut_context *context = test_fake_device("H100", arch);
    test_add_fake_pack(context, rules);
    return kernel_of(plan_of(context, EXACT(1)), 1, 0);
}

Test(selection, each_tier_beats_those_below_it) {
    /* Worst first, so that the order in the pack cannot be what decides. */
    test_rule rules[] = {
        {"a", ANY, "compute_80", .origin = SC_GENERAL},
        {"b", ANY, "sm_90", .origin = SC_GENERAL},
        {"c", EXACT(1), "sm_90", .origin = SC_SPECIALISED},
        {"d", EXACT(1), "sm_90", SC_TUNED, "H20", .sm_count = 78, .bandwidth_gbs = 4000},
        {"e", EXACT(1), "sm_90", SC_TUNED, "H800", .sm_count = 132, .bandwidth_gbs = 3000},
        {"f", EXACT(1), "sm_90", SC_TUNED, "H100", .sm_count = 132, .bandwidth_gbs = 2900},
        {0},
    };
    static const char *const wanted[] = {
        "a (general, from PTX)",       "b (general)", "c (specialised)", "d (tuned on another device)",
        "e (tuned on another device)", "f (tuned)",
    };
    for (size_t count = SC_COUNT(wanted); count; count--) {
        rules[count].name = NULL;
        cr_expect_str_eq(choice("sm_90", rules), wanted[count - 1]);
    }
}

Test(selection, specialised_ptx_is_named_as_such) {
    const test_rule *rules = RULES({"any", ANY, "sm_90", .origin = SC_GENERAL},
                                   {"own", EXACT(1), "compute_80", .origin = SC_SPECIALISED});
    cr_expect_str_eq(choice("sm_90", rules), "own (specialised, from PTX)");
}

Test(selection, a_binary_serves_only_the_gpus_that_can_run_it) {
    const test_rule *rules =
        RULES({"ptx", ANY, "compute_80", .origin = SC_GENERAL}, {"80", ANY, "sm_80", .origin = SC_GENERAL},
              {"86", ANY, "sm_86", .origin = SC_GENERAL}, {"90", ANY, "sm_90", .origin = SC_GENERAL});
    cr_expect_str_eq(choice("sm_80", rules), "80 (general)");
    cr_expect_str_eq(choice("sm_89", rules), "86 (general)");
    cr_expect_str_eq(choice("sm_90", rules), "90 (general)");
    cr_expect_str_eq(choice("sm_120", rules), "ptx (general, from PTX)");
    static const char *const unserved[] = {"sm_75", "gfx942"};
    for (size_t i = 0; i < SC_COUNT(unserved); i++) {
        shapecut_context *context = test_fake_device("other", unserved[i]);
        test_add_fake_pack(context, rules);
        shapecut_plan *plan = NULL;
        ASSERT_FAILS(shapecut_plan_text(context, EXACT(1), &plan), SHAPECUT_ERROR_UNSUPPORTED,
                     test_text("shapecut build --arch %s", unserved[i]));
    }
}

Test(selection, a_kernel_for_another_problem_or_a_larger_gpu_is_passed_over) {
    const test_rule *rules =
        RULES({"n", "linear n=65 k=64 dtype=bf16", "sm_90", .origin = SC_SPECIALISED},
              {"bias", EXACT(1) " bias=1", "sm_90", .origin = SC_SPECIALISED},
              {"out", EXACT(1) " out=f32", "sm_90", .origin = SC_SPECIALISED},
              {"shared", EXACT(1), "sm_90", SC_SPECIALISED, .shared_bytes = 100 << 10},
              {"k", ANY, "sm_90", SC_GENERAL, .guard = {"k", 0, UINT64_MAX, 128}},
              {"right", ANY, "sm_90", .origin = SC_GENERAL}, {"later", ANY, "sm_90", .origin = SC_GENERAL});
    cr_expect_str_eq(choice("sm_90", rules), "right (general)");
    cr_expect_eq(test_fake.loads, 1, "kernels that can never be launched were loaded");
}

Test(selection, batch_and_alignment_are_judged_at_each_launch) {
    shapecut_context *context = test_fake_device("H100", "sm_90");
    test_add_fake_pack(context, RULES({"any", ANY, "sm_90", .origin = SC_GENERAL},
                                      {"16", EXACT(16), "sm_90", SC_SPECIALISED, .guard = X_ALIGNED},
                                      {"1", EXACT(1), "sm_90", SC_SPECIALISED, .guard = X_ALIGNED},
                                      {"12", EXACT(12), "sm_90", SC_SPECIALISED, .guard = X_ALIGNED}));
    const shapecut_plan *plan = plan_of(context, EXACT(1));
    for (int64_t batch = 1; batch <= 20; batch++) {
        const char *wanted = batch == 1                 ? "1 "
                             : batch <= 6 || batch > 16 ? "any "
                             : batch <= 12              ? "12 "
                                                        : "16 ";
        cr_expect(strncmp(kernel_of(plan, batch, 0), wanted, strlen(wanted)) == 0, "at batch %d", (int)batch);
        cr_expect_str_eq(kernel_of(plan, batch, 2), "any (general)");
    }
}

Test(selection, a_launch_that_no_kernel_takes_is_refused) {
    shapecut_context *context = test_fake_device("H100", "sm_90");
    test_add_fake_pack(context, RULES({"only", EXACT(1), "sm_90", SC_SPECIALISED, .guard = X_ALIGNED}));
    const shapecut_linear_args args = arguments(1, 2);
    ASSERT_FAILS(shapecut_linear(plan_of(context, EXACT(1)), &args, NULL), SHAPECUT_ERROR_UNSUPPORTED,
                 "this alignment");
    cr_expect_eq(test_fake.launches, 0);
}

Test(selection, among_equals_the_later_pack_wins_for_later_plans) {
    shapecut_context *context = test_fake_device("H100", "sm_90");
    test_add_fake_pack(context, RULES({"old", EXACT(1), "sm_90", .origin = SC_SPECIALISED}));
    const shapecut_plan *before = plan_of(context, EXACT(1));
    test_add_fake_pack(context, RULES({"new", EXACT(1), "sm_90", .origin = SC_SPECIALISED}));
    test_add_fake_pack(context, RULES({"newest", ANY, "sm_90", .origin = SC_GENERAL}));
    cr_expect_str_eq(kernel_of(before, 1, 0), "old (specialised)");
    cr_expect_str_eq(kernel_of(plan_of(context, EXACT(1)), 1, 0), "new (specialised)");
}

Test(selection, a_launch_mode_borrows_from_the_other_only_if_it_must) {
    shapecut_context *context = test_fake_device("H100", "sm_90");
    test_add_fake_pack(context,
                       RULES({"plain", EXACT(1), "sm_90", .origin = SC_SPECIALISED},
                             {"chained", EXACT(1) " launch=chained", "sm_90", .origin = SC_SPECIALISED},
                             {"lent", EXACT(8), "sm_90", .origin = SC_SPECIALISED}));
    const shapecut_plan *chained = plan_of(context, EXACT(1) " launch=chained");
    cr_expect_str_eq(kernel_of(plan_of(context, EXACT(1)), 1, 0), "plain (specialised)");
    cr_expect_str_eq(kernel_of(chained, 1, 0), "chained (specialised)");
    cr_expect_str_eq(kernel_of(chained, 8, 0), "lent (specialised)");
}

Test(selection, only_a_chained_plan_starts_early_and_only_a_kernel_that_waits) {
    for (int waits = 0; waits < 2; waits++)
        for (int chained = 0; chained < 2; chained++) {
            shapecut_context *context = test_fake_device("H100", "sm_90");
            test_add_fake_pack(context, RULES({"any", ANY, "sm_90", SC_GENERAL, .waits = waits}));
            const shapecut_linear_args args = arguments(1, 0);
            ASSERT_OK(shapecut_linear(plan_of(context, chained ? EXACT(1) " launch=chained" : EXACT(1)),
                                      &args, NULL));
            cr_expect_eq(test_fake.early, waits && chained);
        }
}

Test(selection, kernels_are_loaded_by_the_first_plan_and_never_by_a_launch) {
    shapecut_context *context = test_fake_device("H100", "sm_90");
    test_add_fake_pack(context, RULES({"8", EXACT(8), "sm_90", .origin = SC_SPECIALISED},
                                      {"any", ANY, "sm_90", .origin = SC_GENERAL}));
    shapecut_plan *refused = NULL;
    test_fake.refuses_loads = true;
    ASSERT_FAILS(shapecut_plan_text(context, EXACT(1), &refused), SHAPECUT_ERROR_DRIVER,
                 "the driver says no");
    cr_expect_null(refused);
    test_fake.refuses_loads = false;
    plan_of(context, EXACT(1));
    cr_expect_eq(test_fake.loads, 2);
    const shapecut_plan *plan = plan_of(context, EXACT(1));
    for (int64_t batch = 0; batch <= 10; batch++) {
        const shapecut_linear_args args = arguments(batch, 0);
        ASSERT_OK(shapecut_linear(plan, &args, NULL));
    }
    cr_expect_eq(test_fake.loads, 2);
    cr_expect_eq(test_fake.launches, 10, "batch 0 launches nothing");
}
