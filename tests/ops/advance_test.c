#include "tests/support/matrix.h"

static double row_number(int64_t row, int64_t) {
    return (double)row;
}

DEVICE_TEST(advance, live_rows_grow_and_a_full_history_is_left_alone) {
    const test_layout padded = {.padding = 1};
    test_matrix tokens = test_matrix_make(device, "i32", 4, 1, padded),
                lengths = test_matrix_make(device, "i32", 4, 1, padded),
                history = test_matrix_make(device, "i32", 4, 3, padded);
    test_matrix_fill(&tokens, 7);
    test_matrix_set(&lengths, row_number);
    test_matrix_fill(&history, 0);
    const shapecut_argument arguments[] = {SHAPECUT_OPERAND("tokens", test_matrix_column(&tokens)),
                                           SHAPECUT_OPERAND("lengths", test_matrix_column(&lengths)),
                                           SHAPECUT_OPERAND("history", test_matrix_tensor(&history))};
    shapecut_plan *plan = NULL;
    ASSERT_OK(shapecut_plan_op(device->context, "advance", arguments, 3, NULL, &plan));
    for (int step = 0; step < 2; step++)
        ASSERT_OK(shapecut_run(plan, arguments, 3, NULL));
    test_matrix_download(&lengths);
    test_matrix_download(&history);
    static const double grown[4] = {0, 3, 4, 5}, kept[4][3] = {{0, 0, 0}, {0, 7, 7}, {0, 0, 7}, {0, 0, 0}};
    for (int64_t row = 0; row < 4; row++) {
        test_matrix_assert_row(&lengths, row, grown[row]);
        for (int64_t slot = 0; slot < 3; slot++)
            cr_expect_eq(test_matrix_at(&history, row, slot), kept[row][slot]);
    }
    shapecut_plan_destroy(plan);
    test_matrix_free(&tokens);
    test_matrix_free(&lengths);
    test_matrix_free(&history);
}

DEVICE_TEST(advance, its_kernels_are_right) {
    TOOL_OK("check", "advance batch=3 launch=chained", "--device", device->name);
    TOOL_OK("check", "advance batch=130", "--general", "--device", device->name);
}
