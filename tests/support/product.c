#include "tests/support/product.h"

#include <inttypes.h>
#include <math.h>

static bool has_two_matrices(const test_shape *shape) {
    return shape->glu && !shape->stacked;
}

static void describe(test_product *product) {
    const test_shape *shape = &product->shape;
    const test_matrix *residual = shape->in_place ? &product->y : &product->residual;
    product->problem = (shapecut_linear_problem){
        .size = sizeof product->problem,
        .n = shape->n,
        .k = shape->k,
        .dtype = shape->dtype,
        .weights = shape->weights,
        .out = shape->out,
        .bias = shape->has_bias,
        .launch = shape->chained ? SHAPECUT_CHAINED : SHAPECUT_PLAIN,
        .scales = shape->scales,
        .residual = shape->has_residual,
        .layout = shape->repacked ? "repacked" : NULL,
        .norm = shape->norm,
        .glu = shape->glu,
        .rounding = shape->stepwise ? "stepwise" : NULL,
    };
    product->args = (shapecut_linear_args){
        .size = sizeof product->args,
        .batch = shape->batch,
        .x = product->x.data,
        .w = product->w.data,
        .w_up = product->w_up.data,
        .scales = product->scales.data,
        .scales_up = product->scales_up.data,
        .bias = shape->has_bias ? product->bias.data : NULL,
        .bias_up = shape->has_bias ? product->bias_up.data : NULL,
        .residual = shape->has_residual ? residual->data : NULL,
        .norm_weight = product->gains.data,
        .epsilon = TEST_EPSILON,
        .y = product->y.data,
        .x_stride = shape->x.padding ? product->x.stride : 0,
        .w_stride = shape->w.padding && !shape->repacked ? product->w.stride : 0,
        .y_stride = shape->y.padding ? product->y.stride : 0,
        .residual_stride = residual->stride != shape->n ? residual->stride : 0,
    };
}

int64_t test_sharing_a_scale(const test_shape *shape, bool rows) {
    if (strcmp(shape->scales, "block") == 0)
        return 128;
    return rows && strcmp(shape->scales, "row") == 0 ? 1 : INT32_MAX;
}

static test_matrix random_matrix(const test_device *device, const char *type, int64_t rows, int64_t length,
                                 test_layout layout, double size) {
    test_matrix matrix = test_matrix_make(device, type, rows, length, layout);
    if (rows && size != 0)
        test_matrix_randomise(&matrix, size);
    return matrix;
}

static test_matrix random_scales(const test_device *device, const test_shape *shape, int64_t height) {
    enum { TYPICAL_FP8 = 100 };
    const int64_t rows = test_sharing_a_scale(shape, true), columns = test_sharing_a_scale(shape, false);
    return random_matrix(device, "f32", rows == INT32_MAX ? 1 : (height + rows - 1) / rows,
                         columns == INT32_MAX ? 1 : (shape->k + columns - 1) / columns, (test_layout){0},
                         1 / sqrt((double)shape->k + 1) / TYPICAL_FP8);
}

static test_shape complete(test_shape shape) {
    shape.dtype = shape.dtype ? shape.dtype : "bf16";
    shape.weights = shape.weights ? shape.weights : shape.dtype;
    shape.out = shape.out ? shape.out : shape.dtype;
    return shape;
}

test_product test_product_make(test_device *device, test_shape shape) {
    shape = complete(shape);
    const int64_t n = shape.n, k = shape.k, height = shape.glu && shape.stacked ? 2 * n : n;
    const double w_size = shape.blank ? 0 : 1 / sqrt((double)k + 1);
    const test_layout w = shape.repacked ? (test_layout){0} : shape.w, w_up = {shape.w_up_shift, w.padding};
    test_product product = {.device = device, .shape = shape};
    product.x = random_matrix(device, shape.dtype, shape.batch, k, shape.x, !shape.blank);
    product.w = random_matrix(device, shape.weights, height, k, w, w_size);
    product.bias = random_matrix(device, shape.dtype, shape.has_bias, height, shape.bias, 1);
    product.y = test_matrix_make(device, shape.out, shape.batch, n, shape.y);
    if (shape.has_residual)
        product.residual = random_matrix(device, shape.out, shape.batch, n, shape.residual, 1);
    if (shape.norm)
        product.gains = random_matrix(device, shape.dtype, 1, k, shape.gains, 1);
    if (shape.scales)
        product.scales = random_scales(device, &shape, height);
    if (has_two_matrices(&shape)) {
        product.w_up = random_matrix(device, shape.weights, n, k, w_up, w_size);
        product.bias_up = random_matrix(device, shape.dtype, shape.has_bias, n, shape.bias, 1);
        if (shape.scales)
            product.scales_up = random_scales(device, &shape, n);
    }
    describe(&product);
    test_product_repack(&product);
    return product;
}

static const void *repack(const test_matrix *native, size_t shift, test_matrix *repacked) {
    test_matrix_free(repacked);
    *repacked = test_matrix_repack(native, shapecut_repack, shift);
    return repacked->data;
}

void test_product_repack(test_product *product) {
    const test_shape *shape = &product->shape;
    if (shape->repacked)
        product->args.w = repack(&product->w, shape->w.shift, &product->repacked);
    if (shape->repacked && has_two_matrices(shape))
        product->args.w_up = repack(&product->w_up, shape->w_up_shift, &product->repacked_up);
}

void test_product_free(test_product *product) {
    shapecut_plan_destroy(product->plan);
    test_matrix *const matrices[] = {&product->x,     &product->y,        &product->residual,
                                     &product->w,     &product->bias,     &product->scales,
                                     &product->w_up,  &product->bias_up,  &product->scales_up,
                                     &product->gains, &product->repacked, &product->repacked_up};
    for (size_t i = 0; i < SC_COUNT(matrices); i++)
        test_matrix_free(matrices[i]);
}

static const char *or_none(const char *word) {
    return word ? word : "none";
}

const char *test_shape_spell(test_shape shape) {
    shape = complete(shape);
    return test_text("linear n=%" PRId64 " k=%" PRId64 " batch=%" PRId64 " dtype=%s weights=%s out=%s "
                     "bias=%d launch=%s scales=%s layout=%s norm=%s glu=%s residual=%d%s",
                     shape.n, shape.k, shape.batch, shape.dtype, shape.weights, shape.out, shape.has_bias,
                     shape.chained ? "chained" : "plain", or_none(shape.scales),
                     shape.repacked ? "repacked" : "native", or_none(shape.norm), or_none(shape.glu),
                     shape.has_residual, shape.stepwise ? " rounding=stepwise" : "");
}

const char *test_product_spell(const test_product *product) {
    return test_shape_spell(product->shape);
}

static int is_the_kernel(void *state, const char *, const shapecut_candidate *candidate) {
    const test_shape *shape = state;
    return strcmp(candidate->variant, shape->variant) == 0 && !candidate->batch == shape->general;
}

void test_prefer(const test_device *device, const test_shape *shape) {
    ASSERT_OK(
        shapecut_set_oracle(device->context, shape && shape->variant ? is_the_kernel : NULL, (void *)shape));
}

void test_product_plan(test_product *product) {
    shapecut_plan_destroy(product->plan);
    test_prefer(product->device, &product->shape);
    ASSERT_OK(shapecut_plan_linear(product->device->context, &product->problem, &product->plan));
    test_prefer(product->device, NULL);
}

const char *test_product_kernel(const test_product *product) {
    const char *kernel = NULL;
    ASSERT_OK(shapecut_linear_kernel(product->plan, &product->args, &kernel));
    return kernel;
}

bool test_product_has_its_kernel(const test_product *product) {
    const char *kernel = test_product_kernel(product), *start = test_text("%s (", product->shape.variant);
    return strncmp(kernel, start, strlen(start)) == 0 &&
           !strstr(kernel, "(general") != product->shape.general;
}

test_product test_product_on_its_kernel(test_device *device, test_shape shape) {
    test_product product = test_product_make(device, shape);
    test_product_plan(&product);
    if (!test_product_has_its_kernel(&product))
        cr_assert_fail("%s gets %s, not %s", test_shape_spell(shape), test_product_kernel(&product),
                       shape.variant);
    return product;
}

void test_product_run(test_product *product) {
    if (!product->plan)
        test_product_plan(product);
    test_matrix *y = &product->y;
    test_matrix_poison(y);
    if (product->shape.in_place) {
        for (int64_t row = 0; row < y->rows; row++)
            memcpy(test_matrix_row(y, row), test_matrix_row(&product->residual, row),
                   test_matrix_row_bytes(y));
        test_matrix_upload(y);
    }
    ASSERT_OK(shapecut_linear(product->plan, &product->args, NULL));
    test_matrix_download(y);
}

const char *test_product_check(test_device *device, test_shape shape) {
    test_product product = test_product_make(device, shape);
    test_product_run(&product);
    test_product_verify(&product);
    const char *kernel = test_product_kernel(&product);
    test_product_free(&product);
    return kernel;
}
