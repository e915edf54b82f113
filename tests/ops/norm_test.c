#include "tests/support/matrix.h"

#include <math.h>

static double alternating(int64_t row, int64_t column) {
    return (double)(row + 1) * (column % 2 ? -3 : 3);
}

static double by_column(int64_t, int64_t column) {
    return (double)(column % 7);
}

/* x is 3 or 6 with alternating signs, so it normalises to 1 and -1. y is x, or else the residual. */
static void expect_in_place(const test_device *device, int64_t n, test_layout layout, bool with_residual) {
    test_matrix x = test_matrix_make(device, "bf16", 2, n, layout),
                residual = test_matrix_make(device, "bf16", 2, n, layout),
                gain = test_matrix_make(device, "bf16", 1, n, layout);
    test_matrix *y = with_residual ? &residual : &x;
    test_matrix_set(&x, alternating);
    test_matrix_set(&gain, by_column);
    test_matrix_fill(&residual, 10);
    const shapecut_argument arguments[] = {
        SHAPECUT_OPERAND("x", test_matrix_tensor(&x)), SHAPECUT_OPERAND("gain", test_matrix_tensor(&gain)),
        SHAPECUT_OPERAND("y", test_matrix_tensor(y)), SHAPECUT_OPERAND("residual", test_matrix_tensor(y))};
    const size_t count = with_residual ? 4 : 3;
    shapecut_plan *plan = NULL;
    ASSERT_OK(shapecut_plan_op(device->context, "norm norm=rms1p", arguments, count, NULL, &plan));
    ASSERT_OK(shapecut_run(plan, arguments, count, NULL));
    test_matrix_download(y);
    for (int64_t i = 0; i < 2 * n; i++)
        cr_assert_eq(test_matrix_at(y, i / n, i % n),
                     (with_residual ? 10 : 0) + (i % n % 2 ? -1 : 1) * (1 + by_column(0, i % n)),
                     "element %d of rows of %d", (int)i, (int)n);
    shapecut_plan_destroy(plan);
    test_matrix_free(&x);
    test_matrix_free(&residual);
    test_matrix_free(&gain);
}

DEVICE_TEST(norm, it_works_in_place_at_any_length_and_alignment) {
    static const int64_t lengths[] = {1, 1152, 1153, 8200};
    for (size_t i = 0; i < 2 * SC_COUNT(lengths); i++) {
        expect_in_place(device, lengths[i / 2], (test_layout){0}, i % 2);
        expect_in_place(device, lengths[i / 2], (test_layout){.shift = 2, .padding = 3}, i % 2);
    }
}

DEVICE_TEST(norm, every_variant_is_right) {
    TOOL_OK("check", "norm n=2304 batch=3 dtype=bf16 launch=chained norm=rms1p residual=1 factor=1",
            "norm n=9002 batch=2 dtype=f32", "--all", "--device", device->name);
    TOOL_OK("check", "norm n=640 batch=70 dtype=f16 residual=1 factor=1", "norm n=4100 dtype=f32 norm=rms1p",
            "--general", "--device", device->name);
}

Test(norm, it_is_right_with_waves_of_64) {
    TOOL_OK("check", "norm n=1152 batch=2 dtype=bf16 residual=1", "--general", "--device", "cpu64");
}
