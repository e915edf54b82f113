/* The calls that take any op. */
#include "tests/support/product.h"

#define INVALID SHAPECUT_ERROR_INVALID

DEVICE_TEST(run, a_fused_product_is_planned_from_its_operands_alone) {
    for (int stacked = 0; stacked < 2; stacked++) {
        test_product product = test_product_make(
            device, (test_shape){128, 256, 3, "f16", "fp8", "f32", "block", "rms", "silu", .has_bias = true,
                                 .has_residual = true, .stacked = stacked, .x.padding = 8, .y.padding = 5});
        const test_matrix *const operands[] = {
            &product.y,     &product.x,        &product.w,    &product.bias,    &product.scales,
            &product.gains, &product.residual, &product.w_up, &product.bias_up, &product.scales_up};
        static const char *const names[] = {"y",           "x",        "w",    "bias",    "scales",
                                            "norm_weight", "residual", "w_up", "bias_up", "scales_up"};
        shapecut_argument arguments[1 + SC_COUNT(names)] = {SHAPECUT_SCALAR("epsilon", product.args.epsilon)};
        for (size_t i = 0; i < SC_COUNT(names); i++)
            arguments[1 + i] = (shapecut_argument)SHAPECUT_OPERAND(
                names[i], test_matrix_tensor(operands[i < 7 || !stacked ? i : 0]));
        const size_t count = stacked ? 8 : 11;
        const char *kernel = NULL;
        ASSERT_OK(shapecut_plan_op(device->context, "linear scales=block norm=rms glu=silu", arguments, count,
                                   NULL, &product.plan));
        ASSERT_OK(shapecut_run_kernel(product.plan, arguments, count, &kernel));
        cr_expect_str_eq(kernel, test_product_kernel(&product));
        ASSERT_OK(shapecut_run(product.plan, arguments, count, NULL));
        test_matrix_download(&product.y);
        test_product_verify(&product);
        test_product_free(&product);
    }
}

static float logits[2][3][5];
static int32_t ids[2][3];

static shapecut_tensor *tensor_of(void *data, const char *type, int64_t dims, const int64_t *shape) {
    shapecut_tensor *tensor = test_allocate(1, sizeof *tensor);
    tensor->size = sizeof *tensor;
    ASSERT_OK(shapecut_tensor_wrap(tensor, data, type, dims, shape));
    return tensor;
}

#define TENSOR(data, type, ...) \
    tensor_of(data, type, SC_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})
#define LOGITS SHAPECUT_OPERAND("logits", TENSOR(logits, "Float32", 2, 3, 5))
#define IDS SHAPECUT_OPERAND("ids", TENSOR(ids, "i32", 2, 3))

Test(run, an_output_is_described_with_the_dimensions_of_the_batch) {
    shapecut_plan *plan = NULL;
    shapecut_argument given = LOGITS;
    shapecut_operand operand = {.size = sizeof operand};
    ASSERT_OK(shapecut_plan_op(test_device_open("cpu")->context, "argmax", &given, 1, NULL, &plan));
    ASSERT_OK(shapecut_describe_operand(plan, &given, 1, 1, &operand));
    cr_expect(strcmp(operand.name, "ids") == 0 && strcmp(operand.type, "i32") == 0 &&
              operand.access == SHAPECUT_WRITE);
    cr_expect(operand.required && operand.dims == 2 && operand.shape[0] == 2 && operand.shape[1] == 3);
    given.tensor = TENSOR(logits, "f32", 5);
    ASSERT_OK(shapecut_describe_operand(plan, &given, 1, 1, &operand));
    cr_expect(operand.dims == 1 && operand.shape[0] == 1);
    ASSERT_FAILS(shapecut_describe_operand(plan, &given, 1, 2, &operand), INVALID, "argmax has 2 operands");
    ASSERT_FAILS(shapecut_describe_operand(plan, NULL, 0, 1, &operand), INVALID, "gives argmax its batch");
    ASSERT_FAILS(shapecut_describe_operand(plan, &given, 1, 1, NULL), INVALID, "is NULL");
    shapecut_plan_destroy(plan);
}

Test(run, a_bad_call_is_refused_with_the_reason) {
    shapecut_tensor *strided = TENSOR(logits, "f32", 2, 3, 5);
    strided->strides[0] = 16;
    const struct {
        shapecut_argument arguments[3];
        const char *reason;
    } cases[] = {
        {{LOGITS, IDS, IDS}, "ids is given twice"},
        {{LOGITS, IDS, SHAPECUT_SCALAR("batch", 7)}, "but must have [7, 5]"},
        {{LOGITS, IDS, SHAPECUT_SCALAR("batch", 0.5)}, "batch=0.5 is not a whole number"},
        {{LOGITS, IDS, SHAPECUT_SCALAR("epsilon", 1)}, "argmax has no scalar 'epsilon'; it has none"},
        {{LOGITS, SHAPECUT_OPERAND("y", TENSOR(ids, "i32", 2, 3))},
         "argmax has no operand 'y'; it has logits, ids"},
        {{LOGITS, SHAPECUT_OPERAND("ids", NULL)}, "ids is an operand, but its tensor is NULL"},
        {{LOGITS, SHAPECUT_OPERAND(NULL, NULL)}, "argument 1 has no name"},
        {{LOGITS, {.size = 8}}, "set it to sizeof(shapecut_argument)"},
        {{LOGITS, SHAPECUT_OPERAND("ids", TENSOR(ids, "f32", 2, 3))}, "ids is f32, but must be i32"},
        {{LOGITS, SHAPECUT_OPERAND("ids", TENSOR(ids, "i32", 3, 2))},
         "ids has the shape [3, 2], but must have [2, 3]"},
        {{LOGITS, SHAPECUT_OPERAND("ids", TENSOR(logits, "i32", 2, 3))}, "ids overlaps logits"},
        {{LOGITS, SHAPECUT_OPERAND("ids", TENSOR(NULL, "i32", 2, 3))}, "ids is NULL"},
        {{SHAPECUT_OPERAND("logits", TENSOR(logits, "f32", 2, 3, 4)), IDS}, "but must have [2, 3, 5]"},
        {{SHAPECUT_OPERAND("logits", strided), IDS}, "logits must have contiguous rows at even distances"},
    };
    shapecut_context *context = test_device_open("cpu")->context;
    shapecut_plan *plan = NULL;
    ASSERT_OK(shapecut_plan_text(context, "argmax n=5 dtype=f32", &plan));
    memset(ids, 0x7B, sizeof ids);
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        ASSERT_FAILS(shapecut_run(plan, cases[i].arguments, cases[i].arguments[2].size ? 3 : 2, NULL),
                     INVALID, cases[i].reason);
    cr_expect_eq(ids[0][0], 0x7B7B7B7B);
    ASSERT_FAILS(shapecut_run(plan, cases[0].arguments, 1, NULL), INVALID, "argmax needs the operand ids");
    ASSERT_FAILS(shapecut_run(plan, NULL, 2, NULL), INVALID, "is NULL");
    ASSERT_FAILS(shapecut_run(NULL, cases[0].arguments, 2, NULL), INVALID, "the plan is NULL");
    ASSERT_OK(shapecut_run(plan, cases[0].arguments, 2, NULL));
    cr_expect_eq(ids[0][0], 0);
    shapecut_plan_destroy(plan);
    ASSERT_FAILS(shapecut_plan_op(context, "argmax n=0", cases[0].arguments, 2, NULL, &plan), INVALID,
                 "an empty row");
    ASSERT_FAILS(shapecut_plan_op(context, "argmax", NULL, 0, NULL, &plan), INVALID, "argmax needs n");
    ASSERT_FAILS(shapecut_plan_op(NULL, "argmax", NULL, 0, NULL, &plan), INVALID, "the context is NULL");
}

Test(run, arguments_from_a_later_header_are_read_by_their_size) {
    struct {
        shapecut_argument known;
        int64_t newer;
    } arguments[] = {{LOGITS, 0}, {IDS, 0}};
    arguments[0].known.size = arguments[1].known.size = sizeof *arguments;
    shapecut_plan *plan = NULL;
    logits[1][2][4] = 1;
    ASSERT_OK(
        shapecut_plan_op(test_device_open("cpu")->context, "argmax", &arguments->known, 2, NULL, &plan));
    ASSERT_OK(shapecut_run(plan, &arguments->known, 2, NULL));
    cr_expect_eq(ids[1][2], 4);
    arguments[1].newer = 1;
    ASSERT_FAILS(shapecut_run(plan, &arguments->known, 2, NULL), SHAPECUT_ERROR_UNSUPPORTED,
                 "newer than shapecut");
    shapecut_plan_destroy(plan);
}

Test(run, a_family_still_answers_to_its_former_name) {
    shapecut_context *context = test_device_open("cpu")->context;
    char *text = NULL;
    ASSERT_OK(shapecut_push_overrides("glu: gate width=1"));
    ASSERT_OK(shapecut_explain(context, "glu n=64 dtype=f16 act=silu", NULL, &text));
    ASSERT_CONTAINS(test_keep(text), "chosen     glu pieces=4 warps=4 width=1");
    ASSERT_OK(shapecut_pop_overrides());
    ASSERT_CONTAINS(TOOL_OK("check", "add n=4 dtype=i32", "--family", "sum", "--device", "cpu").out,
                    "add warps=8");
    TOOL_OK("check", "convert n=4 dtype=f16 out=f32", "--variant", "recode warps=2", "--device", "cpu");
}
