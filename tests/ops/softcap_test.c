#include "tests/support/matrix.h"

#include <math.h>

DEVICE_TEST(softcap, values_of_any_size_keep_their_precision_in_place) {
    static const float values[] = {0, 1e-30F, -1e-3F, 1, 9.4F, -9.6F, 30, 3e38F, -INFINITY, NAN};
    test_matrix x = test_matrix_make(device, "f32", 1, SC_COUNT(values), (test_layout){.shift = 4});
    memcpy(test_matrix_row(&x, 0), values, sizeof values);
    test_matrix_upload(&x);
    const shapecut_argument arguments[] = {SHAPECUT_OPERAND("x", test_matrix_tensor(&x)),
                                           SHAPECUT_OPERAND("y", test_matrix_tensor(&x)),
                                           SHAPECUT_SCALAR("cap", 30)};
    shapecut_plan *plan = NULL;
    ASSERT_OK(shapecut_plan_op(device->context, "softcap", arguments, 3, NULL, &plan));
    ASSERT_OK(shapecut_run(plan, arguments, 3, NULL));
    test_matrix_download(&x);
    for (int64_t i = 0; i < x.length; i++) {
        const double wanted = 30 * tanh(values[i] / 30.0), got = test_matrix_at(&x, 0, i);
        cr_expect(isnan(wanted) ? isnan(got) : fabs(got - wanted) <= 2e-6 * fabs(wanted), "%g became %g",
                  values[i], got);
    }
    ASSERT_FAILS(shapecut_run(plan, arguments, 2, NULL), SHAPECUT_ERROR_INVALID, "cap");
    shapecut_plan_destroy(plan);
    test_matrix_free(&x);
}

DEVICE_TEST(softcap, its_kernels_are_right) {
    TOOL_OK("check", "softcap n=5003 batch=5 dtype=f32 launch=chained", "--device", device->name);
    TOOL_OK("check", "softcap n=2049 batch=2 dtype=bf16", "softcap n=3 batch=70 dtype=f16", "--general",
            "--device", device->name);
}
