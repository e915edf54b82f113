#include "tests/support/matrix.h"

#include <math.h>

enum { VECTOR_LENGTH = 2048 };

static const test_layout dense = {0};

static shapecut_plan *plan_convert(const test_device *device, int64_t n, const char *from, const char *to) {
    shapecut_plan *plan = NULL;
    const shapecut_convert_problem problem = {sizeof problem, n, from, .out = to};
    ASSERT_OK(shapecut_plan_convert(device->context, &problem, &plan));
    return test_keep(plan);
}

static test_matrix convert(const test_matrix *x, const char *to, test_layout layout) {
    test_matrix y = test_matrix_make(x->device, to, x->rows, x->length, layout);
    const shapecut_convert_args args = {sizeof args, x->rows, x->data, y.data, x->stride, y.stride, 0, 0};
    ASSERT_OK(shapecut_convert(plan_convert(x->device, x->length, x->type->name, to), &args, NULL));
    test_matrix_download(&y);
    return y;
}

/* Frees the matrix. */
static double *values_of(test_matrix matrix) {
    double *values = test_matrix_values(&matrix);
    test_matrix_free(&matrix);
    return values;
}

/* The values as they come back from a format. */
static double *round_trip(const test_device *device, const char *format, const double *values,
                          int64_t count) {
    test_matrix x = test_matrix_make(device, "f32", 1, count, dense);
    for (int64_t i = 0; i < count; i++)
        memcpy(test_matrix_row(&x, 0) + (size_t)i * sizeof(float), &(float){(float)values[i]}, sizeof(float));
    test_matrix_upload(&x);
    test_matrix quantised = convert(&x, format, dense);
    double *back = values_of(convert(&quantised, "f32", dense));
    test_matrix_free(&quantised);
    test_matrix_free(&x);
    return back;
}

DEVICE_TEST(convert, unpacking_agrees_exactly_with_the_gguf_package) {
    for (size_t f = 0; f < TEST_GGUF_FORMATS; f++) {
        size_t size = 0;
        const char *file =
            test_read(test_path(test_text("share/tests/gguf/%s.bin", test_gguf_formats[f])), &size);
        const size_t block_bytes = size - VECTOR_LENGTH * sizeof(float);
        test_matrix blocks =
            test_matrix_make(device, test_gguf_formats[f], 1, VECTOR_LENGTH, (test_layout){.shift = f});
        memcpy(test_matrix_row(&blocks, 0), file, block_bytes);
        test_matrix_upload(&blocks);
        const double *kernel = values_of(convert(&blocks, "f32", dense)), *reference = values_of(blocks);
        for (size_t i = 0; i < VECTOR_LENGTH; i++) {
            float wanted = 0;
            memcpy(&wanted, file + block_bytes + i * sizeof wanted, sizeof wanted);
            cr_assert(kernel[i] == wanted, "%s[%zu] is %g, not %g", test_gguf_formats[f], i, kernel[i],
                      wanted);
            cr_assert((float)reference[i] == wanted, "the tests' own %s[%zu]", test_gguf_formats[f], i);
        }
    }
}

DEVICE_TEST(convert, the_plain_fit_of_q5_k_gives_its_two_known_results) {
    double values[256];
    for (int i = 0; i < 256; i++)
        values[i] = i;
    const double *ramp = round_trip(device, "q5_k", values, 256);
    for (int i = 0; i < 256; i++) {
        cr_assert_leq(fabs(ramp[i] - i), 0.05 * i, "%d came back as %g", i, ramp[i]);
        values[i] = (float)ramp[i] + (float)(256 - i);
    }
    const double *sum = round_trip(device, "q5_k", values, 256);
    double worst = 0;
    for (int i = 0; i < 256; i++)
        worst = fmax(worst, fabs(sum[i] - 256));
    cr_assert(worst > 4 && worst < 5, "the largest error is %g", worst);
}

/* Rounding uniform values to L even levels leaves a relative error of about 1 / L. The levels of mxfp4 are
 * uneven and stop at 12 of 16, which works out at 1 / 7. */
DEVICE_TEST(convert, quantising_loses_what_the_bits_must_and_no_more) {
    static const double levels[TEST_GGUF_FORMATS] = {16, 32, 32, 255, 16, 32, 64, 7};
    double values[VECTOR_LENGTH];
    for (size_t i = 0; i < VECTOR_LENGTH; i++)
        values[i] = i / 256 == 3 ? 0 : (float)((double)(test_random() % 20001) / 10000 - 1);
    for (size_t f = 0; f < TEST_GGUF_FORMATS; f++) {
        const double *back = round_trip(device, test_gguf_formats[f], values, VECTOR_LENGTH);
        double errors = 0, squares = 0;
        for (size_t i = 0; i < VECTOR_LENGTH; i++) {
            errors += (back[i] - values[i]) * (back[i] - values[i]);
            squares += values[i] * values[i];
            cr_assert(i / 256 != 3 || back[i] == 0, "%s: a block of zeros", test_gguf_formats[f]);
        }
        const double error = sqrt(errors / squares) * levels[f];
        cr_assert(error > 0.7 && error < 1.35, "%s: %g times the expected error", test_gguf_formats[f],
                  error);
    }
}

DEVICE_TEST(convert, a_nan_is_not_quantised_away) {
    double values[256] = {1, -2, 3};
    values[70] = NAN;
    for (size_t f = 0; f < TEST_GGUF_FORMATS; f++)
        if (strcmp(test_gguf_formats[f], "mxfp4") != 0)
            cr_assert(isnan(round_trip(device, test_gguf_formats[f], values, 256)[70]), "%s",
                      test_gguf_formats[f]);
}

/* The unit of their scales is then too small for f16, though that of their minimums is not. */
DEVICE_TEST(convert, tiny_values_are_no_worse_off_than_zeros) {
    static const char *const formats[] = {"q4_k", "q5_k", "q5_1"};
    for (size_t f = 0; f < SC_COUNT(formats); f++)
        for (int power = -16; power >= -26; power -= 2) {
            double values[256], errors = 0, squares = 0;
            for (size_t i = 0; i < SC_COUNT(values); i++)
                values[i] = ldexp((double)(test_random() % 2049) / 1024 - 1, power);
            const double *back = round_trip(device, formats[f], values, SC_COUNT(values));
            for (size_t i = 0; i < SC_COUNT(values); i++) {
                errors += (back[i] - values[i]) * (back[i] - values[i]);
                squares += values[i] * values[i];
            }
            cr_expect_leq(sqrt(errors / squares), power == -16 ? 0.1 : 1, "%s at 2^%d", formats[f], power);
        }
}

static const char *format_at(size_t index) {
    static const char *const floats[] = {"f32", "f16", "bf16"};
    return index < SC_COUNT(floats) ? floats[index] : test_gguf_formats[index - SC_COUNT(floats)];
}

DEVICE_TEST(convert, every_pair_gives_what_two_steps_through_f32_give) {
    for (size_t from = 0; from < 3 + TEST_GGUF_FORMATS; from++) {
        test_matrix x =
            test_matrix_make(device, format_at(from), 3, 512, (test_layout){.shift = 4, .padding = 256});
        test_matrix_randomise(&x, 1);
        test_matrix wide = convert(&x, "f32", dense);
        for (size_t to = 0; to < 3 + TEST_GGUF_FORMATS; to++) {
            test_matrix direct = convert(&x, format_at(to), (test_layout){.shift = 4, .padding = 256});
            test_matrix stepped = convert(&wide, format_at(to), (test_layout){.shift = 4, .padding = 256});
            cr_assert_arr_eq(direct.host, from == to ? x.host : stepped.host, direct.bytes, "%s to %s",
                             format_at(from), format_at(to));
            test_matrix_free(&direct);
            test_matrix_free(&stepped);
        }
        test_matrix_free(&wide);
        test_matrix_free(&x);
    }
}

DEVICE_TEST(convert, floats_round_to_nearest_even_at_any_width) {
    SPECIALISE(device, "convert n=37 batch=50 dtype=f32 out=f16");
    for (size_t to = 1; to < 3; to++)
        for (int power = -24; power <= 12; power += 6) {
            test_matrix x = test_matrix_make(device, "f32", 50, 37, (test_layout){.padding = 2});
            test_matrix_randomise(&x, ldexp(1, power));
            test_matrix y = convert(&x, format_at(to), (test_layout){.shift = 2});
            const double *exact = values_of(x);
            for (size_t i = 0; i < (size_t)50 * 37; i++) {
                unsigned char wanted[2];
                test_type_encode(y.type, exact[i], wanted);
                cr_assert_arr_eq(test_matrix_row(&y, 0) + 2 * i, wanted, 2, "%a in %s", exact[i],
                                 y.type->name);
            }
            test_matrix_free(&y);
        }
}

Test(convert, sizes_that_break_a_format_are_refused_with_its_rule) {
    const test_device *device = test_device_open("cpu");
    shapecut_plan *plan = NULL;
    ASSERT_FAILS(shapecut_plan_text(device->context, "convert n=1000 dtype=f32 out=q4_k", &plan),
                 SHAPECUT_ERROR_INVALID, "n=1000 is not a multiple of 256, which q4_k needs");
    ASSERT_FAILS(shapecut_plan_text(device->context, "convert n=64 dtype=f32 out=fp8", &plan),
                 SHAPECUT_ERROR_INVALID, "fp8 keeps its scales apart");
    size_t bytes = 0;
    ASSERT_OK(shapecut_format_bytes(device->context, "Q6_K", 512, &bytes));
    cr_assert_eq(bytes, 420);
    ASSERT_FAILS(shapecut_format_bytes(device->context, "q4_0", 33, &bytes), SHAPECUT_ERROR_INVALID,
                 "multiple of 32");

    float x[64] = {0};
    unsigned char y[36];
    plan = plan_convert(device, 64, "f32", "q4_0");
    shapecut_convert_args args = {sizeof args, 1, x, y, .y_bytes = 35};
    ASSERT_FAILS(shapecut_convert(plan, &args, NULL), SHAPECUT_ERROR_INVALID,
                 "q4_0 stores each 32 elements in 18 bytes");
    args = (shapecut_convert_args){sizeof args, 1, x, .y = x};
    ASSERT_FAILS(shapecut_convert(plan, &args, NULL), SHAPECUT_ERROR_INVALID, "y overlaps x");
    ASSERT_OK(shapecut_convert(plan_convert(device, 64, "f32", "f32"), &args, NULL));
}
