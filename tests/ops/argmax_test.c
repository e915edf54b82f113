#include "tests/support/matrix.h"

#include <math.h>

static const char *const types[] = {"bf16", "f16", "f32"};

static void put(test_matrix *logits, int64_t row, int64_t column, double value) {
    const test_type *type = logits->type;
    unsigned char *element = test_matrix_row(logits, row) + (size_t)column * type->block_bytes;
    const uint32_t infinity = ((1U << type->exponent_bits) - 1) << type->fraction_bits;
    const uint32_t sign = (uint32_t)(signbit(value) != 0) << (type->exponent_bits + type->fraction_bits);
    const uint32_t bits = sign | (value == 0 ? 0 : infinity) | (isnan(value) != 0);
    if (isfinite(value) && value != 0)
        test_type_encode(type, value, element);
    else
        memcpy(element, &bits, type->block_bytes);
}

/* Frees the logits. */
static void expect_ids(test_matrix *logits, const int64_t *wanted) {
    test_matrix ids = test_matrix_make(logits->device, "i32", logits->rows, 1, (test_layout){.padding = 2});
    const shapecut_argument arguments[] = {SHAPECUT_OPERAND("logits", test_matrix_tensor(logits)),
                                           SHAPECUT_OPERAND("ids", test_matrix_column(&ids))};
    shapecut_plan *plan = NULL;
    test_matrix_upload(logits);
    ASSERT_OK(shapecut_plan_op(logits->device->context, "argmax", arguments, 2, NULL, &plan));
    ASSERT_OK(shapecut_run(plan, arguments, 2, NULL));
    test_matrix_download(&ids);
    for (int64_t row = 0; row < ids.rows; row++)
        test_matrix_assert_row(&ids, row, (double)wanted[row]);
    shapecut_plan_destroy(plan);
    test_matrix_free(&ids);
    test_matrix_free(logits);
}

DEVICE_TEST(argmax, ties_infinities_zeros_and_nans_go_as_in_pytorch) {
    static const struct {
        double rest;
        int64_t first, second;
        double at_first, at_second;
        int64_t winner;
    } rows[] = {
        {-INFINITY, 7, 9, -INFINITY, -INFINITY, 0},
        {-5, 0, 1000, -5, -4, 1000},
        {1, 5, 256, 3, 3, 5},
        {-1, 300, 700, -0.0, 0.0, 300},
        {1, 2, 999, INFINITY, -NAN, 999},
        {1, 511, 512, NAN, NAN, 511},
    };
    for (size_t type = 0; type < SC_COUNT(types); type++) {
        test_matrix logits = test_matrix_make(device, types[type], SC_COUNT(rows), 1001, (test_layout){0});
        int64_t wanted[SC_COUNT(rows)];
        for (int64_t row = 0; row < logits.rows; row++) {
            for (int64_t i = 0; i < logits.length; i++)
                put(&logits, row, i,
                    i == rows[row].first    ? rows[row].at_first
                    : i == rows[row].second ? rows[row].at_second
                                            : rows[row].rest);
            wanted[row] = rows[row].winner;
        }
        expect_ids(&logits, wanted);
    }
}

/* The bytes around the rows are NaNs, which would win. */
DEVICE_TEST(argmax, the_maximum_is_found_at_any_place_length_batch_and_alignment) {
    static const int64_t sizes[][2] = {{1, 3},     {7, 9},     {17, 17},    {2049, 5},    {16385, 1},
                                       {16391, 2}, {16391, 4}, {16384, 40}, {16384, 140}, {151936, 2}};
    for (size_t i = 0; i < SC_COUNT(sizes); i++)
        for (size_t type = 0; type < SC_COUNT(types); type++) {
            const int64_t n = sizes[i][0], batch = sizes[i][1];
            const test_layout layout = {.shift = 4 * (size_t)test_random_below(4),
                                        .padding = test_random_below(3)};
            test_matrix logits = test_matrix_make(device, types[type], batch, n, layout);
            int64_t *wanted = test_allocate((size_t)batch, sizeof *wanted);
            test_matrix_fill(&logits, -3);
            for (int64_t row = 0; row < batch; row++) {
                wanted[row] = batch >= n ? row % n : row == 1 ? n - 1 : test_random_below(n);
                put(&logits, row, n - 1, -2);
                put(&logits, row, wanted[row], -2);
            }
            expect_ids(&logits, wanted);
        }
}

DEVICE_TEST(argmax, every_variant_is_right) {
    TOOL_OK("check", "argmax n=70001 batch=2 dtype=f16", "--variant", "argmax cluster=7 loads=3 threads=192",
            "--device", device->name);
    const test_result result = TOOL_OK("check", "argmax n=1003 batch=3 dtype=bf16 launch=chained", "--all",
                                       "--device", device->name);
    ASSERT_CONTAINS(result.out, "cluster=2");
}

Test(argmax, it_is_right_with_waves_of_64) {
    TOOL_OK("check", "argmax n=20001 batch=2 dtype=f16", "argmax n=70 batch=7 dtype=f32", "--general",
            "--device", "cpu64");
}
