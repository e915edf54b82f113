/* `glu` and `glu_backward`. A row of the input holds each operand's row in turn, as does a row of the output,
 * and a few dozen distinct rows repeat. The input takes the place of the weights, so it is timed from memory.
 */
#include "autotune/measure/fixture.h"
#include "autotune/measure/floats.h"
#include "autotune/measure/gating.h"
#include "runtime/ops/glu.h"

#include <stdlib.h>
#include <string.h>

enum { PERIOD = 67, SIZE = 4 };

typedef struct {
    bool backward;
    size_t n, operands, period;
    double *expected; /* [period][fixture->columns] */
    size_t drawn;     /* one more than the number of the latest draw */
} glu_state;

static shapecut_status prepare(sc_fixture *fixture) {
    glu_state *state = fixture->state = sc_allocate(1, sizeof *state);
    state->backward = strcmp(fixture->problem.op, "glu_backward") == 0;
    state->n = (size_t)fixture->problem.n;
    state->operands = state->backward ? 3 : 2;
    fixture->rows = (size_t)fixture->problem.batch;
    fixture->columns = state->n * (state->operands - 1);
    state->period = fixture->rows < PERIOD ? fixture->rows : PERIOD;
    const size_t outputs = state->period * fixture->columns;
    fixture->draws = outputs ? (SC_LEAST_OUTPUTS + outputs - 1) / outputs : 1;
    state->expected = sc_allocate(outputs, sizeof(double));
    const size_t bytes = fixture->rows * state->operands * state->n * fixture->facts.formats.x.block_bytes;
    return sc_buffers_input(fixture->buffers, SC_AREA_W, bytes, sc_fixture_copies(fixture, bytes),
                            &fixture->weights);
}

static void release(sc_fixture *fixture) {
    free(((glu_state *)fixture->state)->expected);
    free(fixture->state);
}

static void draw_row(const sc_fixture *fixture, uint64_t *random, unsigned char *bytes, double *expected) {
    const glu_state *state = fixture->state;
    const sc_format *format = &fixture->facts.formats.x;
    const uint64_t act = sc_problem_values(&fixture->problem).slots[SC_SLOT_ACT];
    for (size_t i = 0; i < state->n; i++) {
        double in[3] = {0}; /* the value, the gate, and the gradient of y */
        for (size_t j = 0; j < state->operands; j++)
            in[j] = sc_float_write(format, sc_random_between(random, -SIZE, SIZE),
                                   bytes + (j * state->n + i) * format->block_bytes);
        expected[i] = in[state->backward ? 2 : 0] * sc_activation(act, in[1]);
        if (state->backward)
            expected[state->n + i] = in[2] * in[0] * sc_activation_slope(act, in[1]);
    }
}

static shapecut_status draw(sc_fixture *fixture, size_t number, bool) {
    glu_state *state = fixture->state;
    if (state->drawn == number + 1)
        return SHAPECUT_OK;
    state->drawn = number + 1;
    const size_t row_bytes = state->operands * state->n * fixture->facts.formats.x.block_bytes;
    unsigned char *bytes = sc_allocate(state->period, row_bytes);
    uint64_t random = state->drawn * 0xD1342543DE82EF95U;
    for (size_t row = 0; row < state->period; row++)
        draw_row(fixture, &random, bytes + row * row_bytes, state->expected + row * fixture->columns);
    const shapecut_status status =
        sc_buffers_upload(fixture->buffers, &fixture->weights, bytes, state->period * row_bytes);
    free(bytes);
    return status;
}

static double expect(const sc_fixture *fixture, size_t row, double *values) {
    const glu_state *state = fixture->state;
    memcpy(values, state->expected + row % state->period * fixture->columns,
           fixture->columns * sizeof *values);
    return 1;
}

typedef struct {
    shapecut_glu_args forward;
    shapecut_glu_backward_args backward;
} arguments;

static arguments arguments_of(const sc_fixture *fixture, size_t copy) {
    const glu_state *state = fixture->state;
    const int64_t batch = fixture->problem.batch, n = fixture->problem.n,
                  stride = (int64_t)state->operands * n;
    const size_t half = state->n * fixture->facts.formats.x.block_bytes;
    const char *in = fixture->weights.memory + copy * fixture->weights.stride;
    return (arguments){
        {sizeof(shapecut_glu_args), batch, in, in + half, fixture->y, stride, stride, n},
        {sizeof(shapecut_glu_backward_args), batch, in, in + half, in + 2 * half, fixture->y,
         fixture->y + half, stride, stride, stride, 2 * n, 2 * n},
    };
}

static shapecut_status launch(const sc_fixture *fixture, const shapecut_plan *plan, size_t copy) {
    const arguments args = arguments_of(fixture, copy);
    if (((const glu_state *)fixture->state)->backward)
        return shapecut_glu_backward(plan, &args.backward, fixture->buffers->stream);
    return shapecut_glu(plan, &args.forward, fixture->buffers->stream);
}

static shapecut_status kernel(const sc_fixture *fixture, const shapecut_plan *plan, const char **label) {
    const arguments args = arguments_of(fixture, 0);
    sc_values values;
    const sc_kernel *chosen = NULL;
    if (((const glu_state *)fixture->state)->backward)
        SC_TRY(sc_glu_backward_bind(plan, &args.backward, &values));
    else
        SC_TRY(sc_glu_bind(plan, &args.forward, &values));
    SC_TRY(sc_plan_choose(plan, &values, &chosen));
    *label = chosen->label;
    return SHAPECUT_OK;
}

const sc_fixture_op sc_glu_fixture = {"glu", prepare, release, draw, expect, launch, kernel};
const sc_fixture_op sc_glu_backward_fixture = {"glu_backward", prepare, release, draw,
                                               expect,         launch,  kernel};
