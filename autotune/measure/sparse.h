/* Checks a sparse operand: one like a cache, of which a launch overwrites only a few elements. */
#ifndef SC_SPARSE_H
#define SC_SPARSE_H

#include "autotune/measure/draw.h"

typedef struct {
    const char *name;
    const sc_operand_size *size;
    const char *memory;           /* on the device, after the launch */
    const unsigned char *initial; /* one period of what it held before */
    const sc_changes *changes;    /* in what the reference saw, by rising index */
    double slack; /* how far an element may be off, relative to itself plus the RMS of the changes */
} sc_sparse;

/* Leaves `fault` as it is if the changes are right, and the other elements as they were. */
shapecut_status sc_sparse_check(const sc_buffers *buffers, const sc_sparse *sparse, char *fault, size_t room);

#endif
