/* `linear` on the values and sizes that have broken other libraries, in every format and family. */
#include "tests/support/gpu.h"
#include "tests/support/kernels.h"

#include <math.h>

static bool is_dense(const test_product *product) {
    return test_is_float(product->shape.weights);
}

/* ---- Tall matrices. They exist only on the device: one strip of rows over and over, and then another. ----
 */

enum { STRIP = 16, MODEL_ROWS = 2 * STRIP };

static void lay_out_weights(const test_product *model, int64_t n, unsigned char *w) {
    const unsigned char *strips = model->args.w;
    const size_t row_bytes = test_matrix_row_bytes(&model->w), strip = STRIP * row_bytes;
    const size_t body = (size_t)(n - STRIP) * row_bytes;
    test_device_copy(model->device, w, strips, strip);
    for (size_t done = strip; done < body; done *= 2)
        test_device_copy(model->device, w + done, w, done < body - done ? done : body - done);
    test_device_copy(model->device, w + body, strips + strip, strip);
}

/* Puts the outputs of the first and the last strip in the model's y. The others must repeat the first's. */
static void fold_outputs(const test_product *tall, test_product *model) {
    const size_t bytes = test_matrix_row_bytes(&tall->y), strip = STRIP * tall->y.type->block_bytes;
    for (int64_t row = 0; row < tall->y.rows; row++) {
        const unsigned char *outputs = test_matrix_row(&tall->y, row);
        cr_assert(memcmp(outputs, outputs + strip, bytes - 2 * strip) == 0,
                  "%s, by %s: equal rows give unequal outputs", test_product_spell(tall),
                  tall->shape.variant);
        memcpy(test_matrix_row(&model->y, row), outputs, strip);
        memcpy(test_matrix_row(&model->y, row) + strip, outputs + bytes - strip, strip);
    }
}

/* `fill` gets a model that holds the two strips, and `expect` gets it with their outputs. */
static void check_tall(test_device *device, test_shape shape, void (*fill)(test_product *),
                       void (*expect)(const test_product *)) {
    test_shape small = shape;
    small.n = MODEL_ROWS;
    test_product model = test_product_make(device, small);
    fill(&model);
    test_product_repack(&model);
    test_product tall = {device, shape, .problem = model.problem, .args = model.args};
    tall.y = test_matrix_make(device, model.shape.out, shape.batch, shape.n, shape.y);
    if (shape.scales) { /* no kind needs more than one for each row */
        tall.scales = test_matrix_make(device, "f32", 1, shape.n, (test_layout){0});
        test_matrix_fill(&tall.scales, 0x1p-12);
        test_matrix_fill(&model.scales, 0x1p-12);
    }
    void *w = test_device_allocate(device, (size_t)shape.n * test_matrix_row_bytes(&model.w));
    lay_out_weights(&model, shape.n, w);
    tall.problem.n = shape.n;
    tall.args.w = w;
    tall.args.y = tall.y.data;
    tall.args.scales = tall.scales.data;
    test_product_run(&tall);
    cr_assert(test_product_has_its_kernel(&tall), "%s gets %s", test_product_spell(&tall),
              test_product_kernel(&tall));
    fold_outputs(&tall, &model);
    model.made_by = test_product_kernel(&tall);
    test_product_verify(&model);
    if (is_dense(&model))
        expect(&model);
    test_device_free(device, w);
    test_product_free(&tall);
    test_product_free(&model);
}

static double one_or_two(int64_t row, int64_t) {
    return (double)(row % 2 + 1);
}

/* Quantised weights stay random, since not every format can hold a 1. */
static void fill_with_ones(test_product *model) {
    if (!is_dense(model))
        return;
    test_matrix_set(&model->x, one_or_two);
    test_matrix_fill(&model->w, 1);
}

static void expect_k_or_2k(const test_product *model) {
    for (int64_t row = 0; row < model->shape.batch; row++)
        test_matrix_assert_row(&model->y, row, one_or_two(row, 0) * (double)model->shape.k);
}

/* The emulator takes up to seconds for each launch. */
static void sum_ones(test_device *device, test_shape tall) {
    const bool thorough = test_is_thorough(device);
    tall.weights = thorough ? NULL : "bf16";
    FOR_EACH_SHAPE(test_every_kernel(device, tall))
        if (thorough || !shape->general)
            check_tall(device, *shape, fill_with_ones, expect_k_or_2k);
}

DEVICE_TEST(values, more_rows_than_65535_blocks) {
    sum_ones(device, (test_shape){250880, 32, .batch = 1});
}

DEVICE_TEST(values, an_odd_vocabulary) {
    sum_ones(device, (test_shape){51865, 1024, .batch = 2});
}

static double last_row_starts_with_one(int64_t row, int64_t column) {
    return row == MODEL_ROWS - 1 && column == 0;
}

static void fill_the_last_row(test_product *model) {
    test_matrix_fill(&model->x, 1);
    memset(test_matrix_row(&model->w, 0), 0, (MODEL_ROWS - 1) * test_matrix_row_bytes(&model->w));
    test_matrix_upload(&model->w);
    if (is_dense(model))
        test_matrix_set(&model->w, last_row_starts_with_one);
    model->shape.by_element = true;
}

static void expect_one_at_the_end(const test_product *model) {
    for (int64_t i = 0; i < model->shape.batch * MODEL_ROWS; i++)
        if (test_matrix_at(&model->y, i / MODEL_ROWS, i % MODEL_ROWS) != (i % MODEL_ROWS == MODEL_ROWS - 1))
            cr_assert_fail("%s: output %d is wrong", model->shape.variant, (int)i);
}

/* The weights take 6.3 GB in 16 bits. Quantised ones get three times the rows, so as to pass 4 GiB too. */
Test(gpu_values, offsets_past_32_bits) {
    test_device *device = test_device_open("cuda");
    test_need_gpu_memory((size_t)16 << 30);
    const test_shapes formats = test_every_format((test_shape){256000, 12288, .batch = 1});
    for (size_t i = 0; i < formats.count; i++)
        formats.items[i].n *= test_is_float(formats.items[i].weights) ? 1 : 3;
    FOR_EACH_SHAPE(test_kernels_of(device, formats))
        check_tall(device, *shape, fill_the_last_row, expect_one_at_the_end);
}

/* ---- Ranges and rounding ---- */

static double half_up_half_down(int64_t, int64_t column) {
    return column < 2048 ? 256 : -256;
}

static void sum_dense_past_f16(test_product *product) {
    test_matrix_fill(&product->x, 256);
    test_matrix_set(&product->w, half_up_half_down);
    test_product_run(product);
    for (int64_t row = 0; row < product->shape.batch; row++)
        test_matrix_assert_row(&product->y, row, 0);
    test_matrix_fill(&product->w, 256);
    test_product_run(product);
    for (int64_t row = 0; row < product->shape.batch; row++)
        test_matrix_assert_row(&product->y, row, INFINITY);
}

/* Every block is the same, so each half of a row sums to millions, and the signs are in x. */
static void sum_quantised_past_f16(test_product *product) {
    test_matrix *w = &product->w;
    const size_t block = w->type->block_bytes, length = w->type->block_elements;
    double values[TEST_LARGEST_BLOCK], half = 0;
    while (fabs(half) < 1e7) {
        w->type->randomise(w->type, 256, test_matrix_row(w, 0));
        w->type->decode(w->type, test_matrix_row(w, 0), values);
        half = 0;
        for (size_t i = 0; i < 2048; i++)
            half += 256 * values[i % length];
    }
    for (unsigned char *at = test_matrix_row(w, 0) + block; at < test_matrix_row(w, w->rows); at += block)
        memcpy(at, at - block, block);
    test_matrix_upload(w);
    test_product_repack(product);
    if (product->shape.scales)
        test_matrix_fill(&product->scales, 1);
    test_matrix_set(&product->x, half_up_half_down);
    test_product_run(product);
    product->shape.by_element = true;
    test_product_verify(product);
    test_matrix_fill(&product->x, 256);
    test_product_run(product);
    for (int64_t row = 0; row < product->shape.batch; row++)
        test_matrix_assert_row(&product->y, row, copysign(INFINITY, half));
}

DEVICE_TEST(values, f16_is_summed_in_f32) {
    FOR_EACH_SHAPE(test_every_kernel(device, (test_shape){4, 4096, 1, .dtype = "f16"})) {
        test_product product = test_product_on_its_kernel(device, *shape);
        (is_dense(&product) ? sum_dense_past_f16 : sum_quantised_past_f16)(&product);
        test_product_free(&product);
    }
}

static double first_two_columns(int64_t, int64_t column) {
    return column == 0 ? 256 : column == 1;
}

/* 257 lies halfway between two values of bf16, so rounding it before the bias is added would give 256. */
DEVICE_TEST(values, the_bias_is_added_before_the_rounding) {
    FOR_EACH_SHAPE(test_every_kernel(device, (test_shape){75, 320, 8, .weights = "bf16", .has_bias = true})) {
        test_product product = test_product_on_its_kernel(device, *shape);
        test_matrix_fill(&product.x, 1);
        test_matrix_set(&product.w, first_two_columns);
        test_matrix_fill(&product.bias, 0.5);
        test_product_run(&product);
        for (int64_t row = 0; row < shape->batch; row++)
            test_matrix_assert_row(&product.y, row, 258);
        test_product_free(&product);
    }
}

/* ---- Ends. NaN follows every operand, and y starts as NaN. ---- */

/* k=37, or what a format makes of it. Those with blocks of 32 get 428 of them. */
DEVICE_TEST(values, nothing_past_the_end_is_read) {
    const test_shapes formats = test_every_format((test_shape){19, 37, .batch = 3});
    for (test_shape *format = formats.items; format < formats.items + formats.count; format++)
        if (test_type_named(format->weights)->block_elements == 32 && !format->repacked)
            format->k = 13696;
    FOR_EACH_SHAPE(test_kernels_of(device, formats)) {
        test_product product = test_product_on_its_kernel(device, *shape);
        test_product_run(&product);
        test_product_verify(&product);
        test_product_free(&product);
    }
}

DEVICE_TEST(values, empty_products_launch_nothing) {
    const test_shape empty[] = {{.n = 8, .k = 8, .has_bias = true}, {.k = 8, .batch = 2, .has_bias = true}};
    for (size_t i = 0; i < SC_COUNT(empty); i++)
        FOR_EACH_SHAPE(test_every_format(empty[i])) {
            test_product product = test_product_make(device, *shape);
            test_product_run(&product);
            cr_expect_str_eq(test_product_kernel(&product), "none");
            product.args.y = NULL;
            ASSERT_OK(shapecut_linear(product.plan, &product.args, NULL));
            test_product_free(&product);
        }
}

DEVICE_TEST(values, an_empty_sum_is_the_bias) {
    for (int64_t batch = 1; batch <= 64; batch *= 8)
        for (int has_bias = 0; has_bias < 2; has_bias++)
            FOR_EACH_SHAPE(
                test_every_format((test_shape){batch < 64 ? 37 : 3, 0, batch, .has_bias = has_bias})) {
                test_product product = test_product_make(device, *shape);
                test_matrix_fill(&product.bias, 3);
                product.args.x = product.args.w = NULL;
                test_product_run(&product);
                for (int64_t row = 0; row < batch; row++)
                    test_matrix_assert_row(&product.y, row, has_bias ? 3 : 0);
                test_product_free(&product);
            }
}
