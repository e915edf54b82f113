/* W repeats a few hundred distinct rows, and x a few dozen, so the float64 reference is cheap at any size
 * while every output still has one. The periods are prime, so that no mistake in a tile's index lands on a
 * twin. */
#include "autotune/measure/fixture.h"
#include "autotune/measure/floats.h"
#include "autotune/measure/gating.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    W_PERIOD = 257,
    X_PERIOD = 67,
    RUN_ELEMENTS = 32,      /* a row is made of runs of the sample that are at least this long */
    RESIDUAL_PERIOD = 4099, /* in elements */
    OUTLIERS_PER_ROW = 3,
    SCALE_BLOCK = 128, /* rows and columns that share a scale under scales=block */
};

static const double EPSILON = 0.03125; /* large enough to be missed */

typedef struct {
    unsigned char *x;       /* [x_rows][k] */
    double *products;       /* [x_rows][w_rows], without the bias and the scales of the rows */
    double norms[X_PERIOD]; /* of the rows of x */
} activations;

typedef struct {
    size_t n; /* rows of W: with a gate, two matrices are stacked */
    size_t k, w_rows, x_rows;
    size_t batch, columns; /* of y */
    const sc_format *x, *w, *y;
    bool norm, adds_residual;
    uint64_t act; /* as kernels number it */
    sc_sample sample;
    size_t run_blocks;
    sc_input bias, scales, gains, residual;
    double residual_values[RESIDUAL_PERIOD];
    /* A scale is the product of a factor for its rows and one for its columns. */
    double *bias_values, *row_factors, *column_factors;
    activations *draws; /* [2][fixture->draws]: without outliers, and with; each made when first used */
    const activations *current;
} linear_state;

static size_t at_most(size_t value, size_t limit) {
    return value < limit ? value : limit;
}

/* Either of `bytes` and `values` may be NULL. */
static void compose_row(const linear_state *state, size_t row, unsigned char *bytes, double *values) {
    const sc_sample *sample = &state->sample;
    const size_t elements = sample->format.block_elements, size = sample->format.block_bytes;
    const size_t blocks = state->k / elements;
    uint64_t random = (row + 1) * 0x9E3779B97F4A7C15U;
    for (size_t at = 0; at < blocks; at += state->run_blocks) {
        const size_t from = sc_random_bits(&random) % (sample->count - state->run_blocks + 1);
        const size_t count = at_most(state->run_blocks, blocks - at);
        if (bytes)
            memcpy(bytes + at * size, sample->blocks + from * size, count * size);
        if (values)
            memcpy(values + at * elements, sample->values + from * elements,
                   count * elements * sizeof *values);
    }
}

static shapecut_status upload_weights(sc_fixture *fixture, bool repacked) {
    const linear_state *state = fixture->state;
    const size_t row_bytes = sc_format_bytes(state->w, (int64_t)state->k);
    const size_t bytes = state->n * row_bytes, period = state->w_rows * row_bytes;
    SC_TRY(sc_buffers_input(fixture->buffers, SC_AREA_W, bytes, sc_fixture_copies(fixture, bytes),
                            &fixture->weights));
    unsigned char *rows = sc_allocate(period, repacked ? 2 : 1);
    for (size_t row = 0; row < state->w_rows; row++)
        compose_row(state, row, rows + row * row_bytes, NULL);
    shapecut_status status = repacked ? sc_repack_on_host(fixture->buffers, state->w, state->w_rows,
                                                          row_bytes, rows, rows + period)
                                      : SHAPECUT_OK;
    if (status == SHAPECUT_OK)
        status =
            sc_buffers_upload(fixture->buffers, &fixture->weights, repacked ? rows + period : rows, period);
    free(rows);
    return status;
}

/* An input of `count` elements, in which `period` random ones from -size to size repeat. */
static shapecut_status upload_random(sc_fixture *fixture, sc_area area, const sc_format *format, size_t count,
                                     size_t period, double size, sc_input *input, double *values) {
    SC_TRY(sc_buffers_input(fixture->buffers, area, count * format->block_bytes, 1, input));
    unsigned char *bytes = sc_allocate(period, format->block_bytes);
    uint64_t random = area;
    for (size_t i = 0; i < period; i++)
        values[i] =
            sc_float_write(format, sc_random_between(&random, -size, size), bytes + i * format->block_bytes);
    const shapecut_status status =
        sc_buffers_upload(fixture->buffers, input, bytes, at_most(period, count) * format->block_bytes);
    free(bytes);
    return status;
}

/* The bias and the residual are as large as the products, so that a kernel that drops one is far off. The
 * gains of the norm become factors of the columns. */
static shapecut_status upload_fused(sc_fixture *fixture) {
    linear_state *state = fixture->state;
    const double size = fmin(1000, 1 + sqrt((double)state->k) / 2);
    if (sc_problem_number(&fixture->problem, "bias"))
        SC_TRY(upload_random(fixture, SC_AREA_BIAS, state->x, state->n, state->n, size, &state->bias,
                             state->bias_values));
    if (state->adds_residual)
        SC_TRY(upload_random(fixture, SC_AREA_RESIDUAL, state->y, state->batch * state->columns,
                             RESIDUAL_PERIOD, state->act ? fmin(1000, size * size) : size, &state->residual,
                             state->residual_values));
    if (!state->norm)
        return SHAPECUT_OK;
    double *gains = sc_allocate(state->k, sizeof *gains);
    const shapecut_status status =
        upload_random(fixture, SC_AREA_GAINS, state->x, state->k, state->k, 1, &state->gains, gains);
    for (size_t i = 0; i < state->k; i++)
        state->column_factors[i] *= gains[i] + (sc_problem_is(&fixture->problem, "norm", "rms1p"));
    free(gains);
    return status;
}

/* Each factor has 11 bits, so that the product of two is exact in f32. */
static void draw_factors(double *factors, size_t count, size_t sharing, uint64_t random) {
    for (size_t i = 0; i < count; i++)
        factors[i] = i % sharing ? factors[i - 1] : floor(sc_random_between(&random, 512, 1280)) / 1024;
}

static shapecut_status upload_scales(sc_fixture *fixture) {
    linear_state *state = fixture->state;
    const bool blocks = sc_problem_is(&fixture->problem, "scales", "block");
    const size_t rows_sharing = blocks                                              ? SCALE_BLOCK
                                : sc_problem_is(&fixture->problem, "scales", "row") ? 1
                                                                                    : SIZE_MAX;
    const size_t across = blocks ? (state->k + SCALE_BLOCK - 1) / SCALE_BLOCK : 1;
    const size_t count = rows_sharing == SIZE_MAX ? 1 : (state->n + rows_sharing - 1) / rows_sharing * across;
    draw_factors(state->row_factors, state->n, rows_sharing, 3);
    if (blocks)
        draw_factors(state->column_factors, state->k, SCALE_BLOCK, 4);
    SC_TRY(sc_buffers_input(fixture->buffers, SC_AREA_SCALES, count * sizeof(float), 1, &state->scales));
    float *scales = sc_allocate(count, sizeof *scales);
    for (size_t row = 0; row * across < count; row++)
        for (size_t column = 0; column < across; column++)
            scales[row * across + column] =
                (float)(state->row_factors[row * rows_sharing] * state->column_factors[column * SCALE_BLOCK]);
    const shapecut_status status =
        sc_buffers_upload(fixture->buffers, &state->scales, scales, state->scales.bytes);
    free(scales);
    return status;
}

static double *ones(size_t count) {
    double *values = sc_allocate(count + 1, sizeof *values);
    for (size_t i = 0; i <= count; i++)
        values[i] = 1;
    return values;
}

static shapecut_status prepare(sc_fixture *fixture) {
    const sc_problem *problem = &fixture->problem;
    const bool repacked = sc_problem_is(problem, "layout", "repacked");
    linear_state *state = fixture->state = sc_allocate(1, sizeof *state);
    state->batch = (size_t)sc_problem_number(problem, "batch");
    state->columns = (size_t)sc_problem_number(problem, "n");
    state->x = sc_facts_format(&fixture->facts, "x");
    state->w = sc_facts_format(&fixture->facts, "w");
    state->y = sc_facts_format(&fixture->facts, "y");
    state->norm = !sc_problem_is(problem, "norm", "none");
    state->adds_residual = sc_problem_number(problem, "residual");
    state->act = fixture->facts.signature.values.slots[sc_op_slot(problem->op, "act")];
    state->n = state->columns * (state->act ? 2 : 1);
    const size_t tile = repacked ? state->w->tile_rows : 1;
    state->k = (size_t)sc_problem_number(problem, "k");
    state->w_rows = at_most(state->n, (W_PERIOD + tile - 1) / tile * tile);
    state->x_rows = at_most(state->batch, X_PERIOD);
    state->run_blocks = (RUN_ELEMENTS + state->w->block_elements - 1) / state->w->block_elements;
    const size_t outputs = at_most(state->w_rows, state->columns) * state->x_rows;
    /* A few large values make up most of a gated output, so its rounding takes more of them to average out.
     */
    const size_t wanted = (size_t)SC_LEAST_OUTPUTS * (state->act ? 8 : 1);
    fixture->draws = outputs ? (wanted + outputs - 1) / outputs : 1;
    state->draws = sc_allocate(2 * fixture->draws, sizeof *state->draws);
    SC_TRY(sc_buffers_sample(fixture->buffers, state->w, &state->sample));
    SC_TRY(upload_weights(fixture, repacked));
    state->bias_values = sc_allocate(state->n, sizeof(double));
    state->row_factors = ones(state->n);
    state->column_factors = ones(state->k);
    if (!sc_problem_is(&fixture->problem, "scales", "none"))
        SC_TRY(upload_scales(fixture));
    SC_TRY(upload_fused(fixture));
    fixture->copies = fixture->weights.copies;
    SC_TRY(sc_fixture_add_output(fixture, SC_AREA_Y,
                                 (sc_output){"y", SHAPECUT_WRITE, *state->y, fixture->facts.tolerance,
                                             state->batch, .columns = state->columns}));
    return sc_buffers_input(fixture->buffers, SC_AREA_X, state->batch * state->k * state->x->block_bytes, 1,
                            &fixture->x);
}

static void release(sc_fixture *fixture) {
    linear_state *state = fixture->state;
    for (size_t i = 0; i < 2 * fixture->draws; i++) {
        free(state->draws[i].x);
        free(state->draws[i].products);
    }
    free(state->draws);
    free(state->bias_values);
    free(state->row_factors);
    free(state->column_factors);
    free(state);
}

/* Several sums, so that the processor need not wait for each addition. */
static double dot(const double *a, const double *b, size_t count) {
    double first[2] = {0}, second[2] = {0}, third[2] = {0}, fourth[2] = {0}, rest = 0;
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        for (size_t j = 0; j < 2; j++) {
            first[j] += a[i + j] * b[i + j];
            second[j] += a[i + j + 2] * b[i + j + 2];
            third[j] += a[i + j + 4] * b[i + j + 4];
            fourth[j] += a[i + j + 6] * b[i + j + 6];
        }
    for (; i < count; i++)
        rest += a[i] * b[i];
    return rest + first[0] + first[1] + second[0] + second[1] + third[0] + third[1] + fourth[0] + fourth[1];
}

/* A gate multiplies two products. Full-size outliers would make nearly all its outputs overflow f16, and
 * leave only sums that happen to cancel to be judged, whose relative error no kernel bounds. */
static double outlier_unit(const sc_fixture *fixture) {
    const linear_state *state = fixture->state;
    return state->act && !state->norm && strcmp(state->y->name, "f16") == 0 ? 1000.0 / 64 : 1000;
}

/* Leaves the row's values, normalised and times the factors of their columns, in `values`. */
static void draw_row(const sc_fixture *fixture, uint64_t *random, bool outliers, unsigned char *bytes,
                     double *values) {
    const linear_state *state = fixture->state;
    const sc_format *format = state->x;
    for (size_t i = 0; i < state->k; i++)
        values[i] = sc_float_write(format, sc_random_between(random, -1, 1), bytes + i * format->block_bytes);
    for (int i = 0; outliers && state->k && i < OUTLIERS_PER_ROW; i++) {
        const size_t at = sc_random_bits(random) % state->k;
        const double size = outlier_unit(fixture) * sc_random_between(random, 1, 4);
        values[at] = sc_float_write(format, copysign(size, values[at]), bytes + at * format->block_bytes);
    }
    const double rms = state->norm ? sqrt(dot(values, values, state->k) / (double)state->k + EPSILON) : 1;
    for (size_t i = 0; i < state->k; i++)
        values[i] *= state->column_factors[i] / rms;
}

static void make_activations(const sc_fixture *fixture, size_t number, bool outliers, activations *made) {
    const linear_state *state = fixture->state;
    const size_t k = state->k, row_bytes = k * state->x->block_bytes;
    double *x = sc_allocate(state->x_rows * k, sizeof *x), *w = sc_allocate(k, sizeof *w);
    made->x = sc_allocate(state->x_rows, row_bytes);
    made->products = sc_allocate(state->x_rows * state->w_rows, sizeof(double));
    uint64_t random = (number + 1) * 0xD1342543DE82EF95U;
    for (size_t row = 0; row < state->x_rows; row++) {
        draw_row(fixture, &random, outliers, made->x + row * row_bytes, x + row * k);
        made->norms[row] = sqrt(dot(x + row * k, x + row * k, k));
    }
    for (size_t column = 0; column < state->w_rows; column++) {
        compose_row(state, column, NULL, w);
        for (size_t row = 0; row < state->x_rows; row++)
            made->products[row * state->w_rows + column] = dot(x + row * k, w, k);
    }
    free(w);
    free(x);
}

static shapecut_status draw(sc_fixture *fixture, size_t number, bool outliers) {
    linear_state *state = fixture->state;
    activations *wanted = &state->draws[outliers * fixture->draws + number];
    if (wanted == state->current)
        return SHAPECUT_OK;
    if (!wanted->x)
        make_activations(fixture, number, outliers, wanted);
    state->current = wanted;
    return sc_buffers_upload(fixture->buffers, &fixture->x, wanted->x,
                             state->x_rows * state->k * state->x->block_bytes);
}

static double product_at(const linear_state *state, const double *products, size_t i) {
    return products[(uint32_t)i % (uint32_t)state->w_rows] * state->row_factors[i] + state->bias_values[i];
}

static double expect(const sc_fixture *fixture, size_t, size_t row, double *values) {
    const linear_state *state = fixture->state;
    const size_t n = state->columns;
    const double *products = state->current->products + row % state->x_rows * state->w_rows;
    for (size_t i = 0; i < n; i++)
        values[i] = product_at(state, products, i);
    for (size_t i = 0; state->act && i < n; i++)
        values[i] = sc_activation(state->act, values[i]) * product_at(state, products, n + i);
    for (size_t i = 0; state->adds_residual && i < n; i++)
        values[i] += state->residual_values[(row * n + i) % RESIDUAL_PERIOD];
    const double size = state->current->norms[row % state->x_rows] * state->sample.rms;
    return state->act ? size * size : size;
}

static shapecut_linear_args arguments(const sc_fixture *fixture, size_t copy) {
    const linear_state *state = fixture->state;
    return (shapecut_linear_args){
        .size = sizeof(shapecut_linear_args),
        .batch = (int64_t)state->batch,
        .x = fixture->x.memory,
        .w = fixture->weights.memory + copy * fixture->weights.stride,
        .bias = state->bias.memory,
        .y = fixture->outputs[0].memory,
        .scales = (const void *)state->scales.memory,
        .norm_weight = state->gains.memory,
        .epsilon = EPSILON,
        .residual = state->residual.memory,
    };
}

static shapecut_status launch(const sc_fixture *fixture, const shapecut_plan *plan, size_t copy) {
    const shapecut_linear_args args = arguments(fixture, copy);
    return shapecut_linear(plan, &args, fixture->buffers->stream);
}

static shapecut_status kernel(const sc_fixture *fixture, const shapecut_plan *plan, const char **label) {
    const shapecut_linear_args args = arguments(fixture, 0);
    return shapecut_linear_kernel(plan, &args, label);
}

const sc_fixture_op sc_linear_fixture = {
    prepare, release, draw, expect, launch, kernel, "with outliers in x", .times_hard_case = true};
