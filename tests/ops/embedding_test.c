/* `embedding`, against the tests' own decoders. */
#include "tests/support/matrix.h"

enum { ROWS = 48, LENGTH = 512, BATCH = 6 };

static const int32_t ids[BATCH] = {ROWS - 1, 0, 17, 17, 31, 5};

static double id_at(int64_t row, int64_t) {
    return ids[row];
}

/* Returns what the launch left in bad_id. */
static double look_up(const test_matrix *table, const char *keys, const test_matrix *chosen, double factor,
                      test_matrix *y) {
    test_matrix bad_id = test_matrix_make(table->device, "i32", 1, 1, (test_layout){0});
    test_matrix_fill(&bad_id, 0);
    const shapecut_argument arguments[] = {
        SHAPECUT_OPERAND("ids", test_matrix_column(chosen)),
        SHAPECUT_OPERAND("table", test_matrix_tensor(table)),
        SHAPECUT_OPERAND("y", test_matrix_tensor(y)),
        SHAPECUT_OPERAND("bad_id", test_matrix_column(&bad_id)),
        SHAPECUT_SCALAR("factor", factor),
    };
    shapecut_plan *plan = NULL;
    test_matrix_poison(y);
    ASSERT_OK(shapecut_plan_op(table->device->context, test_text("embedding %s", keys), arguments,
                               SC_COUNT(arguments), NULL, &plan));
    ASSERT_OK(shapecut_run(plan, arguments, SC_COUNT(arguments), NULL));
    test_matrix_download(y);
    test_matrix_download(&bad_id);
    const double flag = test_matrix_at(&bad_id, 0, 0);
    shapecut_plan_destroy(plan);
    test_matrix_free(&bad_id);
    return flag;
}

static void expect_row(const test_matrix *table, int64_t id, double factor, const test_matrix *y,
                       int64_t row) {
    double wanted[LENGTH];
    test_matrix_decode_row(table, id, wanted);
    for (int64_t i = 0; i < y->length; i++)
        if (test_matrix_at(y, row, i) != factor * (float)wanted[i])
            cr_assert_fail("%s: y[%d][%d] is %g, not %g", table->type->name, (int)row, (int)i,
                           test_matrix_at(y, row, i), factor * wanted[i]);
}

DEVICE_TEST(embedding, rows_of_every_format_and_layout_are_exact) {
    test_matrix chosen = test_matrix_make(device, "i32", BATCH, 1, (test_layout){.padding = 1});
    test_matrix y = test_matrix_make(device, "f32", BATCH, LENGTH, (test_layout){.padding = 3});
    test_matrix_set(&chosen, id_at);
    for (size_t i = 0; i < TEST_GGUF_FORMATS; i++) {
        test_matrix native =
            test_matrix_make(device, test_gguf_formats[i], ROWS, LENGTH, (test_layout){.shift = 1});
        test_matrix_randomise(&native, 1);
        test_matrix repacked = test_matrix_repack(&native, shapecut_repack, 0);
        for (int layout = 0; layout < 2; layout++) {
            cr_expect_eq(
                look_up(layout ? &repacked : &native, layout ? "layout=repacked" : "", &chosen, 4, &y), 0);
            for (int row = 0; row < BATCH; row++)
                expect_row(&native, ids[row], 4, &y, row);
        }
        test_matrix_free(&native);
        test_matrix_free(&repacked);
    }
    test_matrix_free(&chosen);
    test_matrix_free(&y);
}

static double some_outside(int64_t row, int64_t) {
    return (const double[]){3, -1, ROWS, INT32_MAX, INT32_MIN, ROWS - 1}[row];
}

DEVICE_TEST(embedding, an_id_outside_the_table_gives_zeros_and_sets_the_flag) {
    test_matrix table = test_matrix_make(device, "bf16", ROWS, 301, (test_layout){.shift = 2, .padding = 4});
    test_matrix chosen = test_matrix_make(device, "i32", BATCH, 1, (test_layout){0});
    test_matrix y = test_matrix_make(device, "bf16", BATCH, 301, (test_layout){0});
    test_matrix_randomise(&table, 1);
    test_matrix_set(&chosen, some_outside);
    cr_expect_eq(look_up(&table, "", &chosen, 1, &y), 1);
    expect_row(&table, 3, 1, &y, 0);
    for (int row = 1; row < BATCH - 1; row++)
        test_matrix_assert_row(&y, row, 0);
    expect_row(&table, ROWS - 1, 1, &y, BATCH - 1);
    test_matrix_free(&table);
    test_matrix_free(&chosen);
    test_matrix_free(&y);
}

DEVICE_TEST(embedding, the_tool_verifies_scales_and_every_variant) {
    TOOL_OK("check", "embedding n=301 batch=70 dtype=f16 weights=fp8", "--set", "scales=tensor,row,block",
            "--general", "--device", device->name);
    const char *out = TOOL_OK("check", "embedding n=768 batch=3 dtype=bf16 weights=q6_k layout=repacked",
                              "--all", "--device", device->name)
                          .out;
    cr_expect_eq(test_count(out, "ok "), 4);
}
