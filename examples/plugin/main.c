/* Calls the op rms_norm on the emulator, whose device memory is the host's. */
#include <shapecut.h>
#include <stdio.h>

int main(void) {
    float rows[2][4] = {{3, 3, 3, 3}, {0, 0, 0, 5}}, gains[4] = {1, 2, 3, 4};
    const shapecut_tensor x = {sizeof x, rows, "f32", 2, {2, 4}, {4, 1}};
    const shapecut_tensor gain = {sizeof gain, gains, "f32", 1, {4}, {1}};
    const shapecut_argument arguments[] = {SHAPECUT_OPERAND("x", &x), SHAPECUT_OPERAND("gain", &gain),
                                           SHAPECUT_OPERAND("y", &x), SHAPECUT_SCALAR("epsilon", 0)};

    const shapecut_options options = {.size = sizeof options, .device = "cpu"};
    shapecut_context *context = NULL;
    shapecut_plan *plan = NULL;
    const int failed = shapecut_open(&options, &context) || shapecut_add_pack_file(context, "norm.pack") ||
                       shapecut_plan_op(context, "rms_norm", arguments, 4, NULL, &plan) ||
                       shapecut_run(plan, arguments, 4, NULL);
    if (failed)
        fprintf(stderr, "shapecut: %s\n", shapecut_last_error());
    for (int row = 0; row < 2 && !failed; row++)
        printf("y = %g %g %g %g\n", rows[row][0], rows[row][1], rows[row][2], rows[row][3]);

    shapecut_plan_destroy(plan);
    shapecut_close(context);
    return failed;
}
