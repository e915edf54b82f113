/* A problem's operands on the device, and the outputs that they should give. */
#ifndef SC_FIXTURE_H
#define SC_FIXTURE_H

#include "autotune/measure/buffers.h"

typedef struct sc_fixture sc_fixture;

/* A way to make operands and know the right answer. */
typedef struct {
    /* Sets `state`, `draws` and `copies`, adds the outputs, and uploads the inputs that all draws share. */
    shapecut_status (*prepare)(sc_fixture *fixture);
    void (*release)(sc_fixture *fixture);
    /* Uploads one of `draws` sets of inputs, which are ordinary, or the fixture's hard case. */
    shapecut_status (*draw)(sc_fixture *fixture, size_t number, bool hard);
    /* One row of an output for the latest draw. Returns the size that its values have before they cancel. */
    double (*expect)(const sc_fixture *fixture, size_t output, size_t row, double *values);
    /* Launches through the runtime, on one copy of the inputs. */
    shapecut_status (*launch)(const sc_fixture *fixture, const shapecut_plan *plan, size_t copy);
    /* The kernel that `launch` runs. */
    shapecut_status (*kernel)(const sc_fixture *fixture, const shapecut_plan *plan, const char **label);
    const char *hard_case; /* for messages */
    bool times_hard_case;  /* launches may be captured after such a draw */
    /* May be NULL. Describes the first fault in an operand that is written but is none of the outputs. An
     * element may be off by `tolerances` times its tolerance. */
    shapecut_status (*check_sparse)(const sc_fixture *fixture, double tolerances, char *fault, size_t room);
} sc_fixture_op;

/* The first serves any op, from its schema and its reference in Lua. The product has its own, because Lua
 * would take minutes to multiply a real layer. */
extern const sc_fixture_op sc_schema_fixture, sc_linear_fixture;

enum {
    SC_LEAST_OUTPUTS = 256, /* over which an error is taken */
    SC_GUARD_BYTES = 16384, /* before and after each output */
};

/* An operand that kernels write, as dense rows. */
typedef struct {
    const char *name;
    shapecut_access access;
    sc_format format;
    double tolerance; /* the largest relative L2 error; 0 if each value must be the nearest of the format */
    size_t rows, columns;
    size_t period; /* of the rows, which is needed only in a quantised format */
    /* For an operand that is updated: the bytes that it starts with, over and over. */
    const unsigned char *initial;
    size_t initial_bytes;
    /* Set by sc_fixture_add_output. */
    char *memory;
    size_t bytes;
    unsigned char *seen, *seen_again; /* on the host, with the guard bands */
} sc_output;

struct sc_fixture {
    sc_buffers *buffers;
    const sc_fixture_op *op;
    void *state; /* the op's own */
    sc_problem problem;
    sc_facts facts;
    size_t copies, most_copies, draws;
    sc_input weights, x; /* of a product, for its peers */
    sc_output outputs[SC_MAX_OPERANDS];
    size_t output_count, guard_bytes;
};

/* Fails with SHAPECUT_ERROR_INVALID if there is no reference for the problem's op. */
shapecut_status sc_fixture_can_verify(sc_generator *generator, const sc_problem *problem);

/* The fixture gets enough copies of its inputs to push each other out of the caches, but at most
 * `most_copies`. The buffers hold one fixture at a time. Call sc_fixture_free whatever this returns. */
shapecut_status sc_fixture_prepare(sc_buffers *buffers, const sc_problem *problem, size_t most_copies,
                                   sc_fixture *fixture);
void sc_fixture_free(sc_fixture *fixture);

/* Whether an output has no elements, so that there is nothing to time. */
bool sc_fixture_is_empty(const sc_fixture *fixture);

/* How many bytes a timed graph must read for none of them to be in a cache at its next replay. */
size_t sc_rotated_bytes(const sc_device *device);

/* For the two kinds of fixture. */
size_t sc_fixture_copies(const sc_fixture *fixture, size_t bytes); /* of inputs of this size */
shapecut_status sc_fixture_add_output(sc_fixture *fixture, sc_area area, sc_output output);
/* `native` and `repacked` are dense matrices of whole tiles. */
shapecut_status sc_repack_on_host(const sc_buffers *buffers, const sc_format *format, size_t rows,
                                  size_t row_bytes, const unsigned char *native, unsigned char *repacked);

/* Something that computes the fixture's outputs: a plan of ours, or a peer. */
typedef struct {
    shapecut_status (*launch)(const void *state, const sc_fixture *fixture, size_t copy);
    const void *state;
} sc_launcher;

/* The launcher whose state is a plan. */
shapecut_status sc_launch_plan(const void *plan, const sc_fixture *fixture, size_t copy);

#endif
