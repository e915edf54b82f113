/* What a product should be in float64, and how far from that a kernel may be. */
#include "tests/support/kernels.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* The caller frees it. */
static double *decoded(const test_matrix *matrix) {
    double *values = sc_allocate((size_t)(matrix->rows * matrix->length) + 1, sizeof *values);
    for (int64_t row = 0; row < matrix->rows; row++)
        test_matrix_decode_row(matrix, row, values + row * matrix->length);
    return values;
}

static double *normalised_x(const test_product *product) {
    const int64_t k = product->shape.k;
    double *x = decoded(&product->x), *gains = decoded(&product->gains);
    for (double *row = x; product->shape.norm && row < x + product->x.rows * k; row += k) {
        double squares = 0;
        for (int64_t i = 0; i < k; i++)
            squares += row[i] * row[i];
        const double offset = strcmp(product->shape.norm, "rms1p") == 0;
        for (int64_t i = 0; i < k; i++)
            row[i] *= (gains[i] + offset) / sqrt(squares / (double)k + TEST_EPSILON);
    }
    free(gains);
    return x;
}

/* The weights and then the bias of one output, or with `up` those of the product that its gate multiplies. */
static void decode_layer(const test_product *product, int64_t output, bool up, double *values) {
    const test_shape *shape = &product->shape;
    const bool second = up && !shape->stacked;
    const int64_t row = up && shape->stacked ? shape->n + output : output;
    test_matrix_decode_row(second ? &product->w_up : &product->w, row, values);
    values[shape->k] =
        shape->has_bias ? test_matrix_at(second ? &product->bias_up : &product->bias, 0, row) : 0;
    if (!shape->scales)
        return;
    const float *scales = (const void *)test_matrix_row(second ? &product->scales_up : &product->scales,
                                                        row / test_sharing_a_scale(shape, true));
    const int64_t columns = test_sharing_a_scale(shape, false);
    for (int64_t i = 0; i < shape->k; i++)
        values[i] *= scales[i / columns];
}

typedef struct {
    double value, error; /* the latter is what a kernel's arithmetic in f32 may add */
} bounded;

static bounded sum_of_products(const double *x, const double *layer, int64_t k, double precision) {
    double sum = layer[k], magnitude = fabs(sum);
    for (int64_t i = 0; i < k; i++) {
        sum += x[i] * layer[i];
        magnitude += fabs(x[i] * layer[i]);
    }
    return (bounded){sum, precision * magnitude};
}

/* As a share of the terms' magnitude. In f16, the sums may be of codes raised by 1024. With a norm, x reaches
 * the tensor cores as two parts, which in bf16 hold 16 bits. */
static double precision_of_sums(const test_product *product) {
    const bool raised = product->w.type->block_elements > 1 && strcmp(product->shape.dtype, "f16") == 0;
    return (raised ? 0x1p-14 : 0x1p-18) + (product->shape.norm ? 0x1p-16 : 0);
}

static bounded gated(const char *act, bounded gate, bounded up) {
    const double steepest = 1.13, active = test_activation(act, gate.value);
    const double of_active = steepest * gate.error + 0x1p-18 * fabs(gate.value);
    return (bounded){active * up.value, of_active * (fabs(up.value) + up.error) + fabs(active) * up.error};
}

typedef struct {
    double *x, *layers[2];
    double precision, sum_error;
    double tolerance; /* of the relative L2 error; 0 if that is not judged */
} reference;

static bounded exact_output(const test_product *product, const reference *of, int64_t row, int64_t output) {
    const test_shape *shape = &product->shape;
    const double *x = of->x + row * shape->k;
    bounded exact = sum_of_products(x, of->layers[0], shape->k, of->precision);
    if (shape->glu)
        exact = gated(shape->glu, exact, sum_of_products(x, of->layers[1], shape->k, of->precision));
    const double residual = shape->has_residual ? test_matrix_at(&product->residual, row, output) : 0;
    return (bounded){exact.value + residual,
                     of->sum_error ? of->sum_error : exact.error + 0x1p-22 * fabs(residual) + 0x1p-25};
}

/* An output may be off by its bound, and by half a unit in the last place for the one rounding. */
static const char *compare(const test_product *product, const reference *of) {
    const test_shape *shape = &product->shape;
    double errors = 0, squares = 0;
    for (int64_t i = 0; i < shape->n; i++) {
        for (int up = 0; up <= (shape->glu != NULL); up++)
            decode_layer(product, i, up, of->layers[up]);
        for (int64_t b = 0; b < shape->batch; b++) {
            const bounded exact = exact_output(product, of, b, i);
            const double got = test_matrix_at(&product->y, b, i), error = fabs(got - exact.value);
            if (!(error <= ldexp(fabs(exact.value), -product->y.type->fraction_bits - 1) + exact.error))
                return test_text("y[%" PRId64 "][%" PRId64 "] is %.9g, not %.9g", b, i, got, exact.value);
            errors += error * error;
            squares += exact.value * exact.value;
        }
    }
    if (of->tolerance && !(errors <= of->tolerance * of->tolerance * squares))
        return test_text("the relative L2 error is %.3g, over %.3g", sqrt(errors / squares), of->tolerance);
    return NULL;
}

/* A family may round quantised weights to 16 bits, but must then refuse f32 outputs with rounding=once, which
 * would show it. */
static bool may_round_weights(const test_product *product, const char *kernel) {
    const char *family = test_text("%.*s", (int)strcspn(kernel, " "), kernel);
    test_shape shape = product->shape, in_f32 = shape;
    shape.batch = in_f32.batch = shape.batch < 64 ? shape.batch : 64;
    in_f32.out = "f32";
    in_f32.stepwise = false;
    return !test_is_float(shape.weights) && test_family_default(product->device, shape, family) &&
           !test_family_default(product->device, in_f32, family);
}

/* A scale, an offset and the weight are each rounded. The L2 error is the op's own limit, and an average only
 * over many rows. */
static void allow_rounded_weights(const test_product *product, reference *of) {
    const sc_problem problem = test_shape_problem(product->shape);
    sc_facts facts;
    ASSERT_OK(sc_generator_facts(test_generator(), &problem, &facts));
    of->precision += ldexp(2, -product->x.type->fraction_bits);
    of->sum_error = 0;
    of->tolerance = of->tolerance && product->shape.n >= 64 ? facts.tolerance : 0;
}

const char *test_product_fault(const test_product *product) {
    const test_shape *shape = &product->shape;
    const size_t length = (size_t)shape->k + 1;
    double *layers = sc_allocate(2 * length, sizeof *layers);
    reference of = {normalised_x(product),
                    {layers, layers + length},
                    precision_of_sums(product),
                    .sum_error = shape->sum_error};
    if (!shape->glu && !shape->by_element && shape->n * shape->batch >= 256)
        of.tolerance = shape->tolerance ? shape->tolerance : product->y.type->tolerance;
    if (shape->stepwise && shape->norm) { /* x times its gain is rounded */
        of.precision += ldexp(1, -product->x.type->fraction_bits - 1);
        of.sum_error = 0;
    }
    const char *fault = compare(product, &of);
    const char *kernel = !fault || product->made_by ? product->made_by : test_product_kernel(product);
    if (fault && may_round_weights(product, kernel)) {
        allow_rounded_weights(product, &of);
        fault = compare(product, &of);
    }
    free(of.x);
    free(layers);
    return fault ? test_text("%s, by %s: %s", test_product_spell(product), kernel, fault) : NULL;
}

void test_product_verify(const test_product *product) {
    const char *fault = test_product_fault(product);
    if (fault)
        cr_assert_fail("%s", fault);
}

static double rounded(const test_type *type, double value) {
    unsigned char element[sizeof(float)];
    test_type_encode(type, value, element);
    type->decode(type, element, &value);
    return value;
}

/* As Llama's norm does it, which rounds before the gain and after, or Gemma's, which rounds once. */
static double *unfused_x(const test_product *product) {
    const test_type *type = product->x.type;
    const int64_t k = product->shape.k;
    double *x = normalised_x(product), *gains = decoded(&product->gains);
    const bool twice = product->shape.norm && strcmp(product->shape.norm, "rms") == 0;
    for (int64_t i = 0; i < product->x.rows * k; i++) {
        const double gain = twice ? gains[i % k] : 0;
        x[i] = rounded(type, gain != 0 ? rounded(type, x[i] / gain) * gain : x[i]);
    }
    free(gains);
    return x;
}

/* `layers` are rounded already. */
static double unfused_output(const test_product *product, const reference *of, int64_t row, int64_t output) {
    const test_shape *shape = &product->shape;
    const test_type *type = product->x.type;
    const double *x = of->x + row * shape->k;
    double value = rounded(type, sum_of_products(x, of->layers[0], shape->k, 0).value);
    if (shape->glu) {
        const double up = rounded(type, sum_of_products(x, of->layers[1], shape->k, 0).value);
        value = rounded(type, rounded(type, test_activation(shape->glu, value)) * up);
    }
    return shape->has_residual ? rounded(type, value + test_matrix_at(&product->residual, row, output))
                               : value;
}

test_errors test_product_errors(const test_product *product) {
    const test_shape *shape = &product->shape;
    const size_t length = (size_t)shape->k + 1;
    double *layers = sc_allocate(4 * length, sizeof *layers);
    const reference exact = {normalised_x(product), .layers = {layers, layers + length}};
    const reference unfused = {unfused_x(product), .layers = {layers + 2 * length, layers + 3 * length}};
    test_errors errors = {0};
    double squares = 0;
    for (int64_t i = 0; i < shape->n; i++) {
        for (int up = 0; up <= (shape->glu != NULL); up++)
            decode_layer(product, i, up, exact.layers[up]);
        for (size_t j = 0; j < 2 * length; j++)
            layers[2 * length + j] = rounded(product->x.type, layers[j]);
        for (int64_t b = 0; b < shape->batch; b++) {
            const double value = exact_output(product, &exact, b, i).value;
            errors.fused += pow(test_matrix_at(&product->y, b, i) - value, 2);
            errors.unfused += pow(unfused_output(product, &unfused, b, i) - value, 2);
            squares += value * value;
        }
    }
    free(exact.x);
    free(unfused.x);
    free(layers);
    return (test_errors){sqrt(errors.fused / squares), sqrt(errors.unfused / squares)};
}
