/* A problem's operands on the device, and the outputs that they should give. */
#ifndef SC_FIXTURE_H
#define SC_FIXTURE_H

#include "autotune/measure/buffers.h"

typedef struct sc_fixture sc_fixture;

/* All that the tuner knows of an op. */
typedef struct {
    const char *name;
    /* Sets `state`, `weights` and the shape of the output, and uploads the inputs that all draws share. */
    shapecut_status (*prepare)(sc_fixture *fixture);
    void (*release)(sc_fixture *fixture);
    /* Uploads one of `draws` sets of activations. With `expect`, NULL for an op that has no output. */
    shapecut_status (*draw)(sc_fixture *fixture, size_t number, bool outliers);
    /* One row of the output for the latest draw. Returns the size that its values have before they cancel. */
    double (*expect)(const sc_fixture *fixture, size_t row, double *values);
    /* Launches through the runtime, on one copy of the weights. */
    shapecut_status (*launch)(const sc_fixture *fixture, const shapecut_plan *plan, size_t copy);
    /* The kernel that `launch` runs. */
    shapecut_status (*kernel)(const sc_fixture *fixture, const shapecut_plan *plan, const char **label);
} sc_fixture_op;

extern const sc_fixture_op sc_linear_fixture, sc_glu_fixture, sc_glu_backward_fixture, sc_read_fixture;

enum {
    SC_LEAST_OUTPUTS = 256, /* over which an error is taken */
    SC_GUARD_BYTES = 16384, /* before and after the output */
};

struct sc_fixture {
    sc_buffers *buffers;
    const sc_fixture_op *op;
    void *state; /* the op's own */
    sc_problem problem;
    sc_facts facts;
    bool rotates; /* there are enough copies of the weights to push each other out of the caches */
    sc_input weights, x;
    size_t rows, columns, draws; /* of the output, in facts.formats.y */
    char *y;
    size_t y_bytes, guard_bytes;
    unsigned char *seen, *seen_again; /* on the host: the output between its guard bands */
};

/* Fails with SHAPECUT_ERROR_INVALID if there is no reference for the problem's op. */
shapecut_status sc_fixture_can_verify(const sc_problem *problem);

/* A buffers has one fixture at a time. Call sc_fixture_free whatever this returns. */
shapecut_status sc_fixture_prepare(sc_buffers *buffers, const sc_problem *problem, bool timed,
                                   sc_fixture *fixture);
void sc_fixture_free(sc_fixture *fixture);

/* For ops: how many copies of weights of this size the fixture needs. */
size_t sc_fixture_copies(const sc_fixture *fixture, size_t bytes);

/* Something that computes the fixture's output: a plan of ours, or a peer. */
typedef struct {
    shapecut_status (*launch)(const void *state, const sc_fixture *fixture, size_t copy);
    const void *state;
} sc_launcher;

#endif
