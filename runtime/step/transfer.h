/* A source goes to its weight a chunk of rows at a time, back and forth between the two halves of a staging
 * buffer. So loading never needs a second copy of a large tensor. */
#ifndef SC_TRANSFER_H
#define SC_TRANSFER_H

#include "runtime/step/source.h"
#include "runtime/step/step.h"

typedef struct {
    shapecut_step *step;
    sc_loading loading;
    const char *from;
    char *to;
    sc_direction direction;
    bool stages_input; /* kernels cannot read it where it is */
    size_t half;       /* of the staging buffer, after which lie the addend and the flaw of packing */
    void *stream;
} sc_transfer;

/* Sets `loading` and `to`, for the source's weight as it now is. */
void sc_transfer_aim(sc_transfer *job, size_t source);

shapecut_status sc_transfer_run(sc_transfer *job);

/* After a run that packs, waits and says whether every block fitted. */
shapecut_status sc_transfer_fitted(const sc_transfer *job, bool *fitted);

/* The other way: undoes the repacking and the packing of the rows at `to`, and writes them to `plain`. */
shapecut_status sc_transfer_restore(sc_transfer *job, char *plain);

void sc_transfer_release_staging(shapecut_step *step);

#endif
