/* `linear` with rounding=stepwise, against float64 and against the roundings of an unfused model. */
#include "tests/support/kernels.h"

#include <math.h>

static void expect_no_worse_than_unfused(test_product *product) {
    test_product_run(product);
    const test_errors errors = test_product_errors(product);
    cr_expect_leq(errors.fused, errors.unfused, "%s, by %s: the error is %.3g, and unfused %.3g",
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
            expect_no_worse_than_unfused(&product);
        }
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
        expect_no_worse_than_unfused(&product);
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

Test(stepwise, a_product_without_a_norm_borrows_the_tuning_of_rounding_once) {
    const char *problem = "linear n=4096 k=4096 batch=32 dtype=bf16 launch=chained rounding=stepwise";
    static const char *const cases[][2] = {{"residual=1", "(tuned"}, {"norm=rms", "(specialised"}};
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        const char *out =
            TOOL_OK("explain", test_text("%s %s", problem, cases[i][0]), "--target", "h100").out;
        const char *chosen = strstr(out, "chosen ");
        ASSERT_CONTAINS(test_text("%.*s", (int)strcspn(chosen, "\n"), chosen), cases[i][1]);
    }
}
