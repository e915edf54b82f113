#include "tests/support/gpu.h"
#include "tests/support/kernels.h"

#include <inttypes.h>
#include <math.h>

static const char *const acts[] = {"gelu", "gelu_tanh", "silu"};
static const char *const dtypes[] = {"bf16", "f16", "f32"};

static shapecut_plan *plan_op(const test_device *device, bool backward, int64_t n, const char *dtype,
                              const char *act) {
    const shapecut_glu_problem problem = {sizeof problem, n, dtype, act, SHAPECUT_CHAINED};
    shapecut_plan *plan = NULL;
    ASSERT_OK((backward ? shapecut_plan_glu_backward : shapecut_plan_glu)(device->context, &problem, &plan));
    return test_keep(plan);
}

static double last_place(const test_type *type, double value) {
    const int least = 2 - (1 << (type->exponent_bits - 1));
    return ldexp(1, (fabs(value) < ldexp(1, least) ? least : ilogb(value)) - type->fraction_bits);
}

/* `size` is that of the terms before they cancel. */
static void assert_rounded(const test_type *type, double got, double wanted, double size, const char *what) {
    if (!(fabs(got - wanted) <= last_place(type, wanted) / 2 + 2e-6 * size))
        cr_assert_fail("%s in %s is %.9g, not %.9g", what, type->name, got, wanted);
}

/* The halves lie in one row, the gate first or last, and so do their gradients. */
static void check_halves(const test_device *device, int64_t n, int64_t batch, const char *dtype,
                         const char *act, bool gate_first) {
    test_matrix t = test_matrix_make(device, dtype, batch, 2 * n, (test_layout){0});
    test_matrix grads = test_matrix_make(device, dtype, batch, 2 * n, (test_layout){0});
    test_matrix y = test_matrix_make(device, dtype, batch, n, (test_layout){.padding = 8});
    test_matrix y_grad = test_matrix_make(device, dtype, batch, n, (test_layout){0});
    test_matrix_randomise(&t, 2);
    test_matrix_randomise(&y_grad, 1);
    const int64_t v = gate_first ? n : 0, g = n - v, size = (int64_t)t.type->block_bytes;
    const char *value = (char *)t.data + v * size, *gate = (char *)t.data + g * size;
    const shapecut_glu_args forward = {sizeof forward, batch, value, gate, y.data, 2 * n, 2 * n, y.stride};
    const shapecut_glu_backward_args backward = {sizeof backward,
                                                 batch,
                                                 value,
                                                 gate,
                                                 y_grad.data,
                                                 (char *)grads.data + v * size,
                                                 (char *)grads.data + g * size,
                                                 2 * n,
                                                 2 * n,
                                                 0,
                                                 2 * n,
                                                 2 * n};
    ASSERT_OK(shapecut_glu(plan_op(device, false, n, dtype, act), &forward, NULL));
    ASSERT_OK(shapecut_glu_backward(plan_op(device, true, n, dtype, act), &backward, NULL));
    test_matrix_download(&y);
    test_matrix_download(&grads);
    const double *in = test_matrix_values(&t), *dy = test_matrix_values(&y_grad);
    const double *out = test_matrix_values(&y), *dt = test_matrix_values(&grads);
    for (int64_t i = 0; i < batch * n; i++) {
        const int64_t at = i / n * 2 * n + i % n;
        const double active = test_activation(act, in[at + g]), passed = dy[i] * in[at + v];
        assert_rounded(y.type, out[i], in[at + v] * active, fabs(in[at + v] * active), act);
        assert_rounded(y.type, dt[at + v], dy[i] * active, fabs(dy[i] * active), "the value's gradient");
        assert_rounded(y.type, dt[at + g], passed * test_activation_slope(act, in[at + g]), fabs(passed),
                       "the gate's gradient");
    }
    test_matrix *const all[] = {&t, &grads, &y, &y_grad};
    for (size_t i = 0; i < SC_COUNT(all); i++)
        test_matrix_free(all[i]);
}

/* Adds kernels of both ops for these widths and batches, in every type and activation. */
static void specialise(test_device *device, const char *widths, const char *batches) {
    SPECIALISE(device, "glu n=1 dtype=f16 act=gelu", "glu_backward n=1 dtype=f16 act=gelu", "--set", widths,
               "--set", batches, "--set", "dtype=bf16,f16,f32", "--set", "act=gelu,gelu_tanh,silu");
}

DEVICE_TEST(glu, halves_of_one_row_at_any_width) {
    static const int64_t widths[] = {3420, 37, 1, 1280};
    for (int specialised = 0; specialised <= test_is_thorough(device); specialised++) {
        if (specialised)
            specialise(device, "n=3420,37,1", "batch=4");
        for (size_t w = 0; w < SC_COUNT(widths); w++)
            for (size_t c = 0; c < 9; c++)
                check_halves(device, widths[w], specialised ? 4 : 1 + (int64_t)(c + w) % 4, dtypes[c % 3],
                             acts[c / 3], (c + w) % 2);
    }
}

/* The sum of each row, which is NaN for one that was not written whole. */
static const double *row_sums(test_device *device, const void *rows, const char *dtype, int64_t count,
                              int64_t n) {
    test_product sums = {.device = device};
    sums.x = test_matrix_make(device, dtype, 1, n, (test_layout){0});
    sums.y = test_matrix_make(device, dtype, 1, count, (test_layout){0});
    test_matrix_fill(&sums.x, 1);
    sums.problem = (shapecut_linear_problem){sizeof sums.problem, count, n, .dtype = dtype};
    sums.args = (shapecut_linear_args){sizeof sums.args, 1, sums.x.data, rows, .y = sums.y.data};
    test_product_run(&sums);
    const double *values = test_matrix_values(&sums.y);
    test_product_free(&sums);
    return values;
}

/* Only the last row is not zero. A shift of one element takes the kernel with narrow loads. */
static void check_last_row(test_device *device, int64_t batch, int64_t n, const char *dtype, bool shifted) {
    test_matrix row = test_matrix_make(device, dtype, 1, 2 * n, (test_layout){0});
    test_matrix alone = test_matrix_make(device, dtype, 1, n, (test_layout){0});
    const size_t bytes = test_matrix_row_bytes(&alone), shift = shifted * row.type->block_bytes;
    const size_t last = (size_t)batch - 1;
    char *t = test_device_allocate(device, 2 * (last + 1) * bytes + shift);
    char *y = test_device_allocate(device, (last + 1) * bytes), *got = test_allocate(bytes, 1);
    test_matrix_randomise(&row, 2);
    test_device_fill(device, t + shift, 0, 2 * last * bytes);
    test_device_fill(device, y, 0xff, (last + 1) * bytes);
    test_device_copy(device, t + shift + 2 * last * bytes, row.data, 2 * bytes);
    const shapecut_plan *plan = plan_op(device, false, n, dtype, "gelu");
    const shapecut_glu_args all = {sizeof all, batch, t + shift,           t + shift + bytes,
                                   y,          2 * n, .gate_stride = 2 * n};
    const shapecut_glu_args one = {sizeof one, 1, row.data, (char *)row.data + bytes, .y = alone.data};
    ASSERT_OK(shapecut_glu(plan, &all, NULL));
    ASSERT_OK(shapecut_glu(plan, &one, NULL));
    test_matrix_download(&alone);
    test_device_copy(device, got, y + last * bytes, bytes);
    cr_assert_arr_eq(got, test_matrix_row(&alone, 0), bytes, "%s, n=%" PRId64, dtype, n);
    const double *sums = row_sums(device, y, dtype, batch - 1, n);
    for (size_t i = 0; i < last; i++)
        if (sums[i] != 0)
            cr_assert_fail("%s, n=%" PRId64 ": row %zu sums to %g", dtype, n, i, sums[i]);
    test_device_free(device, t);
    test_device_free(device, y);
    test_matrix_free(&row);
    test_matrix_free(&alone);
}

/* On a GPU, the input of 74,900 by 28,672 has more than 2^31 elements, and then the output too. */
DEVICE_TEST(glu, the_last_row_of_many_is_that_row_alone) {
    const int64_t batch = device->is_gpu ? 74900 : 9, n = device->is_gpu ? 14336 : 64;
    if (device->is_gpu) {
        test_need_gpu_memory((size_t)28 << 30);
        SPECIALISE(device, "glu n=14336 batch=74900 dtype=f16 act=gelu", "--set", "dtype=bf16,f16,f32");
    }
    for (size_t t = 0; t < SC_COUNT(dtypes); t++) {
        check_last_row(device, batch, n, dtypes[t], false);
        check_last_row(device, batch, 2 * n, dtypes[t], false);
        check_last_row(device, batch, 2 * n, dtypes[t], true);
    }
}

DEVICE_TEST(glu, specialised_kernels) {
    SPECIALISE(device, "glu n=1280 batch=4 dtype=f16 act=gelu",
               "glu_backward n=1280 batch=4 dtype=f16 act=gelu", "glu n=3420 batch=64 dtype=bf16 act=silu",
               "glu_backward n=3420 batch=64 dtype=bf16 act=silu");
    for (int64_t batch = 2; batch <= 5; batch++)
        check_halves(device, 1280, batch, "f16", "gelu", false);
    check_halves(device, 3420, 33, "bf16", "silu", true);
}

/* act(gate) and its slope, in place over buffers of ones. */
static void activate(const test_matrix *gate, const char *act, double **values, double **slopes) {
    test_matrix ones[2];
    for (size_t i = 0; i < 2; i++) {
        ones[i] = test_matrix_make(gate->device, gate->type->name, 1, gate->length, (test_layout){0});
        test_matrix_fill(&ones[i], 1);
    }
    const shapecut_glu_backward_args backward = {
        sizeof backward, 1, ones[0].data, gate->data, ones[1].data, ones[0].data, .gate_grad = ones[1].data};
    ASSERT_OK(shapecut_glu_backward(plan_op(gate->device, true, gate->length, gate->type->name, act),
                                    &backward, NULL));
    test_matrix_download(&ones[1]);
    *slopes = test_matrix_values(&ones[1]);
    test_matrix_fill(&ones[0], 1);
    const shapecut_glu_args forward = {sizeof forward, 1, ones[0].data, gate->data, .y = ones[0].data};
    ASSERT_OK(
        shapecut_glu(plan_op(gate->device, false, gate->length, gate->type->name, act), &forward, NULL));
    test_matrix_download(&ones[0]);
    *values = test_matrix_values(&ones[0]);
    test_matrix_free(&ones[0]);
    test_matrix_free(&ones[1]);
}

/* In f32 the inputs are those of bf16. */
static void activate_every_16_bit_input(const test_device *device) {
    enum { ALL = 65536 };
    for (size_t c = 0; c < 9; c++) {
        test_matrix gate = test_matrix_make(device, dtypes[c % 3], 1, ALL, (test_layout){0});
        const size_t bytes = gate.type->block_bytes;
        for (uint32_t bits = 0; bits < ALL; bits++)
            memcpy(test_matrix_row(&gate, 0) + bits * bytes, &(uint32_t){bits << (8 * bytes - 16)}, bytes);
        test_matrix_upload(&gate);
        double *got = NULL, *slopes = NULL;
        const double *x = test_matrix_values(&gate);
        activate(&gate, acts[c / 3], &got, &slopes);
        for (size_t i = 0; i < ALL; i++) {
            if (!isfinite(x[i]))
                continue;
            const double wanted = test_activation(acts[c / 3], x[i]);
            const double allowed = bytes == 2 ? last_place(gate.type, wanted) : 1e-3 * fabs(wanted);
            const bool right =
                fabs(got[i] - wanted) <= allowed || (fabs(wanted) < 1e-30 && fabs(got[i]) < 1e-30);
            if (!(right && fabs(slopes[i] - test_activation_slope(acts[c / 3], x[i])) < 0.005))
                cr_assert_fail("%s(%g) in %s is %g with the slope %g, not %g", acts[c / 3], x[i],
                               gate.type->name, got[i], slopes[i], wanted);
        }
        test_matrix_free(&gate);
    }
}

DEVICE_TEST(glu, every_16_bit_input) {
    activate_every_16_bit_input(device);
    if (test_is_thorough(device)) {
        specialise(device, "n=65536", "batch=1");
        activate_every_16_bit_input(device);
    }
}

static double known_input(int64_t, int64_t column) {
    return (const double[]){-5, 10.5, 40}[column];
}

DEVICE_TEST(glu, known_values_of_gelu) {
    static const double wanted[][3] = {{-1.4333e-6, 10.5, 40}, {-2.2918e-7, 10.5, 40}};
    test_matrix gate = test_matrix_make(device, "f32", 1, 3, (test_layout){0});
    test_matrix_set(&gate, known_input);
    for (size_t a = 0; a < SC_COUNT(wanted); a++) {
        double *got = NULL, *slopes = NULL;
        activate(&gate, acts[a], &got, &slopes);
        for (size_t i = 0; i < 3; i++)
            cr_assert(fabs(got[i] / wanted[a][i] - 1) < 1e-3, "%s gives %g, not %g", acts[a], got[i],
                      wanted[a][i]);
    }
    test_matrix_free(&gate);
}

Test(glu, bad_problems_and_overlaps_are_refused) {
    const test_device *device = test_device_open("cpu");
    shapecut_plan *plan = NULL;
    ASSERT_FAILS(shapecut_plan_text(device->context, "glu n=8 dtype=f16 act=relu", &plan),
                 SHAPECUT_ERROR_INVALID, "act=relu is not one of");
    ASSERT_FAILS(shapecut_plan_text(device->context, "glu n=32 dtype=q4_0 act=silu", &plan),
                 SHAPECUT_ERROR_INVALID, "dtype=q4_0");
    float t[24] = {0};
    shapecut_glu_args args = {sizeof args, 1, t, t + 8, .y = t + 4};
    ASSERT_FAILS(shapecut_glu(plan_op(device, false, 8, "f32", "silu"), &args, NULL), SHAPECUT_ERROR_INVALID,
                 "y overlaps value");
    ASSERT_FAILS(shapecut_glu(plan_op(device, true, 8, "f32", "silu"), &args, NULL), SHAPECUT_ERROR_INVALID,
                 "not for glu");
    const shapecut_glu_backward_args both = {sizeof both, 1, t, t, t, t + 8, .gate_grad = t + 8};
    ASSERT_FAILS(shapecut_glu_backward(plan_op(device, true, 8, "f32", "silu"), &both, NULL),
                 SHAPECUT_ERROR_INVALID, "gate_grad overlaps value_grad");
    args = (shapecut_glu_args){.size = sizeof args};
    ASSERT_OK(shapecut_glu(plan_op(device, false, 8, "f32", "silu"), &args, NULL));
}
