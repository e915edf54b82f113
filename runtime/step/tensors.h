/* A program's tensors once the step's sizes are known: their formats, shapes and addresses. */
#ifndef SC_STEP_TENSORS_H
#define SC_STEP_TENSORS_H

#include "runtime/schema/signature.h"
#include "runtime/schema/view.h"
#include "runtime/step/program.h"

enum { SC_STEP_ALIGNMENT = 256 };

static inline uint64_t sc_step_align(uint64_t bytes) {
    return bytes + -bytes % SC_STEP_ALIGNMENT;
}

typedef struct {
    sc_format format;
    int64_t shape[SC_MAX_RANK], strides[SC_MAX_RANK];
    uint64_t bytes; /* if dense; 0 for a view */
    void *data;     /* NULL until it has memory, and always for a view */
    bool bound;     /* the memory is the caller's */
    bool repacked;
    /* A weight that loading packs without loss is made of numbers in `plain`. If they do not fit, it keeps
     * that format. */
    bool packs;
    sc_format plain;
} sc_step_tensor;

typedef struct {
    const sc_program *program;
    sc_step_tensor *items;     /* one for each of the program's */
    sc_format *source_formats; /* likewise */
} sc_step_tensors;

/* The program must outlive them. Call sc_step_tensors_free whatever this returns. */
shapecut_status sc_step_tensors_make(const sc_program *program, const int64_t sizes[SC_STEP_SIZE_COUNT],
                                     sc_format_finder find, const void *state, sc_step_tensors *tensors);
void sc_step_tensors_free(sc_step_tensors *tensors);

/* The aligned size of those that have no memory. */
uint64_t sc_step_tensors_unbound(const sc_step_tensors *tensors, shapecut_role role);
uint64_t sc_step_tensors_all_unbound(const sc_step_tensors *tensors);

/* Gives those their memory, in the order of the roles, and returns the address after the last. */
uintptr_t sc_step_tensors_place(sc_step_tensors *tensors, uintptr_t address);

/* Gives a weight that `packs` its plain format, in the native layout. */
void sc_step_tensor_make_plain(sc_step_tensor *weight);

shapecut_tensor sc_step_tensors_get(const sc_step_tensors *tensors, size_t index);

/* Reads a caller's tensor, which must have memory, and the type and shape of `wanted`. */
shapecut_status sc_tensor_match(const shapecut_tensor *given, const shapecut_tensor *wanted,
                                const sc_format *format, shapecut_tensor *tensor, sc_view *view);

/* What an op is passed. It points into itself, and so cannot be copied. */
typedef struct {
    char problem[SC_PROBLEM_BYTES];
    shapecut_argument arguments[SC_PROGRAM_MAX_ARGUMENTS];
    shapecut_tensor tensors[SC_PROGRAM_MAX_ARGUMENTS];
    size_t count;
} sc_step_call;

/* For the first `rows` rows, and sequences of about `context` tokens. Fails if a tensor has no memory. */
shapecut_status sc_step_call_make(const sc_step_tensors *tensors, const sc_program_op *op, int64_t rows,
                                  int64_t context, sc_step_call *call);

#define sc_fail_at_op(status, program, op) \
    sc_fail_at(status, "line %zu of the step %s, op %.80s", (op)->line, (program)->name, (op)->problem)

#endif
