/* `linear` with rounding=stepwise, against float64 and against the roundings of an unfused model. */
#include "tests/support/kernels.h"

#include <math.h>

static void expect_error_within(test_product *product, double ratio) {
    test_product_run(product);
    const test_errors errors = test_product_errors(product);
    cr_expect_leq(errors.fused, ratio * errors.unfused, "%s, by %s: the error is %.3g, and unfused %.3g",
                  test_product_spell(product), test_product_kernel(product), errors.fused, errors.unfused);
    test_product_free(product);
}

DEVICE_TEST(stepwise, every_kernel_is_at_least_as_accurate_as_an_unfused_model) {
    test_shape cases[] = {
        {1024, 512, 1, "bf16", "q4_k", .norm = "rms", .glu = "silu", .repacked = true},
        {256, 512, 4, "bf16", "bf16", .norm = "rms", .has_bias = true},
        {128, 512, 8, "bf16", "q8_0", .norm = "rms1p", .glu = "gelu_tanh", .stacked = true},
        {64, 576, 21, "bf16", "bf16", .norm = "rms", .glu = "silu", .has_residual = true},
        {64, 512, 32, "bf16", "q6_k", .norm = "rms", .glu = "silu", .repacked = true},
        {32, 512, 64, "f16", "f16", .norm = "rms", .has_residual = true, .in_place = true},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        cases[i].stepwise = true;
        FOR_EACH_SHAPE(test_kernels_of(device, (test_shapes){.items = &cases[i], .count = 1})) {
            if (!shape->norm || shape->n * shape->batch < 1024)
                continue; /* the family took a simpler problem */
            test_product product = test_product_on_its_kernel(device, *shape);
            expect_error_within(&product, 1);
        }
    }
}

/* The shape in repacked q4_k and a sample of the other formats, each with the default of the family that
 * rounds quantised weights. */
static test_shapes with_rounded_weights(const test_device *device, test_shape shape, size_t sample) {
    shape.n = 256;
    shape.k = 1024;
    shape.batch = 24;
    shape.stepwise = true;
    const test_shapes formats = test_every_format(shape);
    test_shapes served = {0};
    for (size_t i = 0; i < formats.count; i++) {
        shape = formats.items[i];
        const bool usual = shape.repacked && strcmp(shape.weights, "q4_k") == 0;
        const char *wgmma = test_family_default(device, shape, "wgmma");
        shape.variant = wgmma ? wgmma : test_family_default(device, shape, "tma");
        if (shape.variant && (usual || i % 10 == sample || test_is_thorough(device)))
            *SC_PUSH(&served) = shape;
    }
    if (device->is_gpu && !served.count)
        cr_skip_test("the GPU has no TMA");
    cr_assert(test_keep(served.items));
    test_specialise(device, served);
    return served;
}

static void expect_error_ratio(test_device *device, test_shape fusion, size_t sample, double most) {
    FOR_EACH_SHAPE(with_rounded_weights(device, fusion, sample)) {
        test_product product = test_product_on_its_kernel(device, *shape);
        expect_error_within(&product, most);
    }
}

/* Each of these fusions saves a rounding, which the weights may then spend. */
DEVICE_TEST(stepwise, rounded_weights_are_more_accurate_than_an_unfused_model) {
    static const test_shape fusions[] = {
        {.dtype = "bf16", .norm = "rms"},
        {.dtype = "bf16", .has_residual = true},
        {.dtype = "bf16", .norm = "rms1p", .glu = "gelu_tanh"},
        {.dtype = "bf16", .norm = "rms", .glu = "silu"},
        {.dtype = "f16", .norm = "rms"},
    };
    for (size_t i = 0; i < SC_COUNT(fusions); i++)
        expect_error_ratio(device, fusions[i], 2 * i, 1);
}

/* With no rounding to save, both sides round as often, and either may be the luckier. In a bare product only
 * the order of adding differs. With rms1p each side rounds another multiple of x. One more rounding of the
 * weights would give ratios of 1.22 and 1.15. */
DEVICE_TEST(stepwise, weights_rounded_to_the_nearest_tie_with_an_unfused_model) {
    expect_error_ratio(device, (test_shape){.dtype = "bf16"}, 7, 1.005);
    expect_error_ratio(device, (test_shape){.dtype = "bf16", .norm = "rms1p"}, 9, 1.05);
}

/* The sums pass from one block's unit to the next, however far apart those are. */
DEVICE_TEST(stepwise, a_block_of_a_k_quant_may_have_any_unit) {
    static const uint16_t units[] = {0, 0x0001, 0x1c00, 0x9c00, 0x8000, 0x03ff, 0x3000};
    const test_shape fusion = {.dtype = "bf16", .weights = "q4_k", .has_residual = true};
    FOR_EACH_SHAPE(with_rounded_weights(device, fusion, 0)) {
        test_product product = test_product_on_its_kernel(device, *shape);
        const int64_t blocks = shape->k / 256;
        for (int64_t i = 0; i < shape->n * blocks; i++)
            memcpy(test_matrix_row(&product.w, i / blocks) + i % blocks * 144,
                   &units[(size_t)i % SC_COUNT(units)], sizeof *units);
        test_matrix_upload(&product.w);
        test_product_repack(&product);
        expect_error_within(&product, 1);
    }
}

/* Rows start with zeros, and then grow or shrink along k, between the ends of the range of f16. */
static double uneven(int64_t row, int64_t column) {
    const int64_t part = column / 256, power = row % 3 == 0   ? 8 * part - 10
                                               : row % 3 == 1 ? 22 - 8 * part
                                                              : -13;
    return part == 0 ? 0 : ldexp(sin((double)(1000 * row + column)), (int)power);
}

DEVICE_TEST(stepwise, a_norm_in_f16_has_the_range_that_it_needs) {
    const test_shape shape = {64, 1024, 24, "f16", .norm = "rms", .stepwise = true};
    static const double gains[] = {30, 1};
    SPECIALISE(device, test_shape_spell(shape));
    for (size_t i = 0; i < SC_COUNT(gains); i++) {
        test_product product = test_product_make(device, shape);
        test_matrix_set(&product.x, uneven);
        test_matrix_randomise(&product.gains, gains[i]);
        expect_error_within(&product, 1);
    }
}

Test(stepwise, general_kernels_keep_the_fast_family) {
    static const char *const cases[][3] = {
        {"h100", "n=6144 batch=100 dtype=f16 norm=rms1p bias=1", "wgmma "},
        {"h100", "n=14336 batch=200 dtype=bf16 norm=rms glu=silu", "wgmma "},
        {"h100", "n=14336 batch=200 dtype=bf16 weights=q4_k layout=repacked norm=rms glu=gelu", "wgmma "},
        {"rtx5090", "n=4096 batch=200 dtype=bf16 weights=q6_k layout=repacked norm=rms", "tma "},
        {"h100", "n=14336 batch=200 dtype=bf16 glu=silu", "staged "}, /* those with a gate all need a norm */
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        const char *problem = test_text("linear k=4096 rounding=stepwise %s", cases[i][1]);
        ASSERT_CONTAINS(TOOL_OK("explain", problem, "--target", cases[i][0]).out,
                        test_text("chosen     %s", cases[i][2]));
    }
}

Test(stepwise, the_quantised_layers_of_a_model_have_defaults_for_a_sequence) {
    static const char *const cases[][3] = {
        {"h100", "n=1536 k=8960 batch=1 residual=1", "mma batch_blocks=1 carveout=25 "},
        {"h100", "n=4096 k=14336 batch=32 residual=1", "wgmma batch_blocks=1 carveout=70 "},
        {"h100", "n=128256 k=4096 batch=32 norm=rms", "wgmma batch_blocks=1 early=1 "}, /* many waves */
        {"cpu", "n=1536 k=8960 batch=1 residual=1", "mma batch_blocks=1 depth="}, /* it has no carve-out */
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        const char *problem =
            test_text("linear dtype=bf16 weights=q4_k layout=repacked launch=chained rounding=stepwise %s",
                      cases[i][1]);
        ASSERT_CONTAINS(TOOL_OK("gen", problem, "--arch", cases[i][0], "--list").out, cases[i][2]);
    }
}

Test(stepwise, a_product_without_a_norm_borrows_the_tuning_of_rounding_once) {
    const char *problem = "linear n=4096 k=4096 dtype=bf16 launch=chained rounding=stepwise";
    static const char *const cases[][2] = {{"batch=16 residual=1", "(tuned"},
                                           {"batch=16 norm=rms", "(specialised"},
                                           {"batch=32 residual=1", "(specialised"}};
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        const char *out =
            TOOL_OK("explain", test_text("%s %s", problem, cases[i][0]), "--target", "h100").out;
        const char *chosen = strstr(out, "chosen ");
        ASSERT_CONTAINS(test_text("%.*s", (int)strcspn(chosen, "\n"), chosen), cases[i][1]);
    }
}
