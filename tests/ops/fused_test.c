/* `linear` with a norm, a gate and a residual, against float64. */
#include "tests/support/kernels.h"

#include <math.h>

/* Each output must be the exact one rounded once, but for a little error in the f32 sums. */
static test_shape strictly(test_shape shape) {
    shape.sum_error = shape.weights && test_type_named(shape.weights)->block_elements > 1 ? 2e-3 : 2e-4;
    shape.by_element = true;
    shape.residual.padding = 3;
    shape.y.padding = shape.in_place ? 3 : 0;
    return shape;
}

static const char *check(test_device *device, test_shape shape) {
    return test_product_check(device, strictly(shape));
}

static const char *const norms[] = {NULL, "rms", "rms1p"};
static const char *const gates[] = {NULL, "gelu", "gelu_tanh", "silu"};

DEVICE_TEST(fused, every_combination_in_general_kernels) {
    static const char *const types[][2] = {{"bf16", "bf16"}, {"f16", "f16"},  {"f32", "f32"},
                                           {"bf16", "q4_k"}, {"f16", "q8_0"}, {"f32", "q6_k"}};
    static const int64_t batches[] = {1, 3, 8, 17, 2};
    size_t turn = 0;
    for (size_t t = 0; t < SC_COUNT(types); t++)
        for (size_t c = 0; c < SC_COUNT(norms) * SC_COUNT(gates) * 2; c++, turn++) {
            const uint64_t bits = test_random();
            const bool repacked = t >= 3 && bits & 8;
            check(device,
                  (test_shape){repacked ? 32 : 27, 512, batches[turn % SC_COUNT(batches)], types[t][0],
                               types[t][1], .norm = norms[c % 3], .glu = gates[c / 3 % 4],
                               .has_bias = bits & 1, .has_residual = c >= 12, .in_place = c >= 12 && bits & 2,
                               .stacked = bits & 4, .repacked = repacked});
        }
}

static const test_shape all_at_once = {
    40, 256, 1, .norm = "rms", .glu = "silu", .has_bias = true, .has_residual = true, .in_place = true};

static void check_batches(test_device *device, int64_t first, int64_t y_padding, const char *kernel) {
    test_shape shape = strictly(all_at_once);
    shape.y.padding = y_padding;
    for (shape.batch = first; shape.batch <= 64; shape.batch++)
        ASSERT_CONTAINS(test_product_check(device, shape), kernel);
}

/* Hopper's specialised kernels store four outputs at once, so they leave rows of y at odd places to others.
 */
DEVICE_TEST(fused, all_at_once_at_every_batch_to_64) {
    check_batches(device, 1, 3, "(general");
    SPECIALISE(device, test_shape_spell(all_at_once), "--set", "batch=1,2,4,8,16,32,64");
    check_batches(device, 1, device->is_gpu ? 4 : 3, "(specialised)");
}

Test(fused, all_at_once_in_hopper_s_kernels) {
    test_device *device = test_device_open("cpu");
    SPECIALISE(device, test_shape_spell(all_at_once), "--set", "batch=32,64", "--no-general", "--templates",
               test_source_path("tests/fixtures/hopper"));
    check_batches(device, 17, 4, "wgmma ");
}

DEVICE_TEST(fused, specialised_quantised_kernels) {
    const test_shape cases[] = {
        {48, 768, 1, "bf16", "q4_k", .norm = "rms", .glu = "silu", .stacked = true, .repacked = true},
        {21, 800, 7, "f16", "q5_0", .norm = "rms1p", .glu = "gelu", .has_bias = true},
        {32, 512, 40, "bf16", "mxfp4", .norm = "rms1p", .has_residual = true, .repacked = true},
    };
    SPECIALISE(device, test_shape_spell(cases[0]), test_shape_spell(cases[1]), test_shape_spell(cases[2]));
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        ASSERT_CONTAINS(check(device, cases[i]), "(specialised)");
}

DEVICE_TEST(fused, odd_sizes_and_misaligned_operands) {
    for (int64_t batch = 1; batch <= 21; batch += 10) {
        check(device,
              (test_shape){1, 37, batch, .norm = "rms", .glu = "gelu", .stacked = true, .has_bias = true});
        check(device, (test_shape){19, 256, batch, "f16", .norm = "rms1p", .glu = "silu", .gains.shift = 2,
                                   .w_up_shift = 2});
        check(device, (test_shape){7, 96, batch, "bf16", "q4_0", .glu = "silu", .stacked = true});
    }
}

/* x times its gain is beyond f16 in the first, and subnormal in the others; the normalised x is neither. */
DEVICE_TEST(fused, a_norm_in_f16_has_the_range_that_it_needs) {
    static const struct {
        double x, gain;
    } sizes[] = {{20000, 30}, {0.001, 0.05}, {0.0001, 0.03}};
    for (int64_t batch = 4; batch <= 24; batch += 20)
        for (size_t i = 0; i < SC_COUNT(sizes); i++) {
            test_product product =
                test_product_make(device, strictly((test_shape){32, 256, batch, "f16", .norm = "rms"}));
            test_matrix_randomise(&product.x, sizes[i].x);
            test_matrix_randomise(&product.gains, sizes[i].gain);
            test_matrix_randomise(&product.w, 1 / sqrt(256) / sizes[i].gain);
            test_product_run(&product);
            test_product_verify(&product);
            product.shape.by_element = false;
            test_product_verify(&product);
            test_product_free(&product);
        }
}

/* x times the gain, in the unit of its high part, is subnormal in f16. */
static const char *fault_of_a_small_norm_on_amd(void) {
    test_device *device = test_device_open("cpu64");
    const test_shape shape = strictly((test_shape){32, 256, 4, "f16", .norm = "rms"});
    const char *variant = test_family_default(device, shape, "mma");
    SPECIALISE(device, test_shape_spell(shape), "--no-general", "--variant", variant, "--templates",
               test_scratch("own"));
    test_product product = test_product_make(device, shape);
    test_matrix_randomise(&product.x, 0.05);
    test_product_run(&product);
    const char *fault = test_product_fault(&product);
    test_product_free(&product);
    return fault;
}

Test(fused, a_norm_in_f16_is_right_where_the_matrix_instruction_flushes_subnormals) {
    char *primitives = test_read(test_path("share/shapecut/templates/primitives/portable.cu.in"), NULL);
    test_write("own/primitives/portable.cu.in", primitives);
    const char *fault = fault_of_a_small_norm_on_amd();
    cr_expect_null(fault, "%s", fault);

    const char *guard = strstr(primitives, "target.flushes_f16");
    cr_assert(guard);
    test_write("own/primitives/portable.cu.in",
               test_text("%.*snot %s", (int)(guard - primitives), primitives, guard));
    cr_expect(fault_of_a_small_norm_on_amd(), "the emulator does not flush as gfx90a does");
}

Test(fused, operands_that_disagree_with_the_plan_are_refused) {
    test_product product =
        test_product_make(test_device_open("cpu"), (test_shape){16, 64, 2, .norm = "rms", .glu = "silu",
                                                                .has_bias = true, .has_residual = true});
    test_product_plan(&product);
#define REFUSED(change, part)                                                                   \
    do {                                                                                        \
        shapecut_linear_args args = product.args;                                               \
        change;                                                                                 \
        ASSERT_FAILS(shapecut_linear(product.plan, &args, NULL), SHAPECUT_ERROR_INVALID, part); \
    } while (0)
    REFUSED(args.norm_weight = NULL, "norm_weight is NULL");
    REFUSED(args.residual = NULL, "residual is NULL");
    REFUSED(args.bias_up = NULL, "bias_up is NULL");
    REFUSED(args.w_up = NULL, "bias_up and scales_up go with w_up");
    REFUSED(args.epsilon = -1, "epsilon=-1");
    REFUSED(args.y = (char *)product.residual.data + 2, "y overlaps residual");
    REFUSED(args.y = product.w_up.data, "y overlaps w_up");
    REFUSED(args.y = product.gains.data, "y overlaps norm_weight");
    product.problem.residual = 0;
    test_product_plan(&product);
    REFUSED(args.epsilon = 0, "takes it only if residual == 1");
    test_product_free(&product);
}

DEVICE_TEST(fused, a_cluster_shares_the_norm_and_the_gate) {
    static const char variant[] =
        "staged chunks=2 early=1 fill=0 k_blocks=4 k_warps=2 row_warps=2 stages=2 warp_tiles=1";
    const test_shape shape = {
        40, 1568, 11, "f16", .norm = "rms", .glu = "gelu", .has_bias = true, .has_residual = true};
    if (device->is_gpu && strcmp(device->arch, "sm_90") != 0)
        cr_skip_test("only sm_90 is known to have clusters");
    SPECIALISE(device, test_shape_spell(shape), "--variant", variant);
    ASSERT_CONTAINS(check(device, shape), variant);
}

/* The second matrix starts 23 rows of 210 bytes after the first, which is no multiple of 16. */
DEVICE_TEST(fused, a_specialised_kernel_takes_stacked_rows_of_any_length) {
    const test_shape shape = {23, 256, 2, "bf16", "q6_k", .glu = "gelu", .stacked = true};
    SPECIALISE(device, test_shape_spell(shape));
    ASSERT_CONTAINS(check(device, shape), "(specialised)");
}
