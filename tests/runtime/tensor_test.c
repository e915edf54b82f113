#include "tests/support/device.h"

#include <math.h>

#define SHAPE(...)                                                    \
    sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), (int64_t[]) { \
        __VA_ARGS__                                                   \
    }

static shapecut_tensor allocate(const test_device *device, const char *type, int64_t dims,
                                const int64_t *shape) {
    shapecut_tensor tensor = {.size = sizeof tensor};
    ASSERT_OK(shapecut_tensor_allocate(device->context, &tensor, type, dims, shape));
    return tensor;
}

/* first, first + step, and so on. */
static shapecut_tensor ramp(const test_device *device, const char *type, int64_t count, float first,
                            float step) {
    float *values = test_allocate((size_t)count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = first + step * (float)i;
    shapecut_tensor floats = allocate(device, "f32", SHAPE(count)),
                    tensor = allocate(device, type, SHAPE(count));
    ASSERT_OK(shapecut_tensor_upload(device->context, &floats, values, (size_t)count * sizeof *values, NULL));
    ASSERT_OK(shapecut_copy(device->context, &floats, &tensor, NULL));
    ASSERT_OK(
        shapecut_tensor_download(device->context, &floats, values, (size_t)count * sizeof *values, NULL));
    shapecut_tensor_free(device->context, &floats);
    return tensor;
}

static const float *values_of(const test_device *device, const shapecut_tensor *tensor) {
    shapecut_tensor floats = allocate(device, "f32", tensor->dims, tensor->shape);
    const size_t count = (size_t)(floats.shape[0] * floats.strides[0]);
    float *values = test_allocate(count, sizeof *values);
    ASSERT_OK(shapecut_copy(device->context, tensor, &floats, NULL));
    ASSERT_OK(shapecut_tensor_download(device->context, &floats, values, count * sizeof *values, NULL));
    shapecut_tensor_free(device->context, &floats);
    return values;
}

DEVICE_TEST(tensor, copy_follows_the_strides_of_four_dimensions) {
    shapecut_tensor from = ramp(device, "f16", 210, 0, 1), to = ramp(device, "bf16", 420, -1, 0);
    const shapecut_tensor reversed = {sizeof reversed, from.data, "f16", 4, {7, 5, 3, 2}, {1, 7, 35, 105}};
    const shapecut_tensor spread = {sizeof spread, to.data, "bfloat16", 4, {7, 5, 3, 2}, {60, 4, 20, 2}};
    ASSERT_OK(shapecut_copy(device->context, &reversed, &spread, NULL));
    const float *got = values_of(device, &to);
    for (int i = 0; i < 420; i++) {
        const int wanted = i % 2 ? -1 : i / 60 + 7 * (i / 4 % 5) + 35 * (i / 20 % 3) + 105 * (i / 2 % 2);
        cr_assert_eq(got[i], (float)wanted, "element %d", i);
    }
    shapecut_tensor_free(device->context, &from);
    shapecut_tensor_free(device->context, &to);
    cr_assert_null(to.data);
}

DEVICE_TEST(tensor, a_copy_to_itself_or_to_its_own_format_changes_no_bit) {
    unsigned char bytes[144], back[144];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)(i * 37 + 1);
    shapecut_tensor first = allocate(device, "q4_k", SHAPE(1, 256)),
                    second = allocate(device, "q4_k", SHAPE(1, 256));
    ASSERT_OK(shapecut_tensor_upload(device->context, &first, bytes, sizeof bytes, NULL));
    ASSERT_OK(shapecut_copy(device->context, &first, &first, NULL));
    ASSERT_OK(shapecut_copy(device->context, &first, &second, NULL));
    ASSERT_OK(shapecut_tensor_download(device->context, &second, back, sizeof back, NULL));
    cr_assert_arr_eq(back, bytes, sizeof bytes);
    shapecut_tensor_free(device->context, &first);
    shapecut_tensor_free(device->context, &second);
}

DEVICE_TEST(tensor, a_sum_has_the_format_of_its_first_operand) {
    shapecut_tensor a = ramp(device, "q5_k", 256, 0, 1), b = ramp(device, "f16", 256, 256, -1);
    shapecut_tensor halves = allocate(device, "f16", SHAPE(256));
    const float *unpacked = values_of(device, &a);
    ASSERT_OK(shapecut_add(device->context, &b, &a, &halves, NULL));
    ASSERT_OK(shapecut_add(device->context, &a, &b, &a, NULL));
    const float *quantised = values_of(device, &a), *rounded = values_of(device, &halves);
    float worst = 0;
    for (int i = 0; i < 256; i++) {
        worst = fmaxf(worst, fabsf(quantised[i] - 256));
        cr_assert_leq(fabsf(rounded[i] - (unpacked[i] + 256 - (float)i)), 0.125F);
    }
    cr_assert(worst > 4 && worst < 5, "the largest error is %g", worst);
    shapecut_tensor_free(device->context, &a);
    shapecut_tensor_free(device->context, &b);
    shapecut_tensor_free(device->context, &halves);
}

DEVICE_TEST(tensor, integers_are_copied_and_added_exactly) {
    const int32_t numbers[] = {INT32_MAX - 1, -7, 16777217, 0x7f800001, 0},
                  sums[] = {-4, -14, 33554434, -16777214, 0};
    int32_t back[5];
    shapecut_tensor a = allocate(device, "i32", SHAPE(5)), b = allocate(device, "int32", SHAPE(5));
    ASSERT_OK(shapecut_tensor_upload(device->context, &a, numbers, sizeof numbers, NULL));
    ASSERT_OK(shapecut_copy(device->context, &a, &b, NULL));
    ASSERT_OK(shapecut_add(device->context, &a, &b, &b, NULL));
    ASSERT_OK(shapecut_tensor_download(device->context, &b, back, sizeof back, NULL));
    cr_assert_arr_eq(back, sums, sizeof sums);
    shapecut_tensor_free(device->context, &a);
    shapecut_tensor_free(device->context, &b);
}

Test(tensor, what_cannot_be_copied_is_refused_with_the_reason) {
    static float first[64], second[64];
    static const struct {
        shapecut_tensor to;
        shapecut_status status;
        const char *reason;
    } cases[] = {
        {{0, second, "f32", 2, {8, 4}, {4, 1}},
         SHAPECUT_ERROR_INVALID,
         "y has the shape [8, 4], but must have [4, 8]"},
        {{0, second, "f32", 1, {32}, {1}},
         SHAPECUT_ERROR_INVALID,
         "y has the shape [32], but must have [4, 8]"},
        {{0, second, "f32", 3, {1, 4, 8}, {32, 8, 1}},
         SHAPECUT_ERROR_INVALID,
         "y has the shape [1, 4, 8], but must have [4, 8]"},
        {{0, second, "i32", 2, {4, 8}, {8, 1}}, SHAPECUT_ERROR_UNSUPPORTED, "integers and floats do not mix"},
        {{0, second, "f64", 2, {4, 8}, {8, 1}}, SHAPECUT_ERROR_UNSUPPORTED, "out=f64"},
        {{0, second, "q4_0", 2, {4, 8}, {8, 1}}, SHAPECUT_ERROR_INVALID, "multiple of 32, which q4_0 needs"},
        {{0, second, "f32", 2, {4, 8}, {7, 1}}, SHAPECUT_ERROR_INVALID, "several elements in one place"},
        {{0, second, "f32", 2, {4, 8}, {0, 1}}, SHAPECUT_ERROR_INVALID, "several elements in one place"},
        {{0, second, "f32", 2, {4, 8}, {-8, 1}}, SHAPECUT_ERROR_INVALID, "the stride -8"},
        {{0, second, "f32", 5, {4, 8}, {8, 1}}, SHAPECUT_ERROR_UNSUPPORTED, "1 to 4 dimensions"},
        {{0, second, "f32", 9, {4, 8}, {8, 1}}, SHAPECUT_ERROR_INVALID, "1 to 4 dimensions"},
        {{0, second, "f32", 2, {1 << 30, 1 << 30}, {8, 1}}, SHAPECUT_ERROR_INVALID, "2^48 elements"},
        {{0, NULL, "f32", 2, {4, 8}, {8, 1}}, SHAPECUT_ERROR_INVALID, "not at NULL"},
        {{0, first + 1, "f32", 2, {4, 8}, {16, 1}}, SHAPECUT_ERROR_INVALID, "y overlaps x"},
        {{0, first, "f32", 2, {4, 8}, {1, 4}}, SHAPECUT_ERROR_INVALID, "y overlaps x"},
        {{0, first + 8, "f32", 2, {4, 8}, {16, 1}}, SHAPECUT_OK, ""},
    };
    shapecut_context *context = test_device_open("cpu")->context;
    const shapecut_tensor from = {sizeof from, first, "f32", 2, {4, 8}, {16, 1}};
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        shapecut_tensor to = cases[i].to;
        to.size = sizeof to;
        ASSERT_FAILS(shapecut_copy(context, &from, &to, NULL), cases[i].status, cases[i].reason);
    }
    const shapecut_tensor halves = {sizeof halves, second, "f16", 2, {4, 8}, {8, 1}};
    ASSERT_FAILS(shapecut_add(context, &from, &from, &halves, NULL), SHAPECUT_ERROR_INVALID,
                 "y is f16, but must be f32");
    ASSERT_FAILS(shapecut_tensor_upload(context, &from, second, 128, NULL), SHAPECUT_ERROR_INVALID,
                 "only a dense tensor");
    ASSERT_FAILS(shapecut_tensor_upload(context, &halves, first, 128, NULL), SHAPECUT_ERROR_INVALID,
                 "the tensor takes 64");
}
