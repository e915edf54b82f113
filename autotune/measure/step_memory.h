/* In the measuring process: the memory of a step, with random weights and full caches. It outlasts the
 * contexts in which the kernels are tried. */
#ifndef SC_STEP_MEMORY_H
#define SC_STEP_MEMORY_H

#include "autotune/measure/buffers.h"

/* Starts as {0}. */
typedef struct {
    sc_buffer formats; /* a pack with no kernels */
    shapecut_context *context;
    shapecut_step *owner;
} sc_step_memory;

/* Each of `rows` rows has a sequence of its own, with room for `length` tokens if the model allows so many.
 * Call sc_step_memory_free whatever this returns. */
shapecut_status sc_step_memory_make(sc_buffers *buffers, const char *program, int64_t rows, int64_t length,
                                    sc_step_memory *memory);
void sc_step_memory_free(sc_step_memory *memory);

/* Makes a step on that memory, in another context. Destroy it whatever this returns. */
shapecut_status sc_step_memory_lend(const sc_step_memory *memory, shapecut_context *context,
                                    shapecut_step **step);

/* Clears the caches that have no positions. They are recurrent states, which cannot go back to an earlier
 * token. */
shapecut_status sc_step_memory_rewind(const sc_buffers *buffers, const sc_step_memory *memory);

/* How many different values an activation of ids holds after a run, on average. That is how many experts a
 * layer touched. */
shapecut_status sc_step_memory_count_ids(const sc_buffers *buffers, const sc_step_memory *memory,
                                         double *mean);

#endif
