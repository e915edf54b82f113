/* What turns a tensor of the model's file into its rows of a weight. */
#ifndef SC_SOURCE_H
#define SC_SOURCE_H

#include "runtime/step/tensors.h"

/* The source is taken as a matrix. The addend is added in f32, and then come the conversion, any packing
 * without loss, and the repacking. An imported source stands for the rows that its import makes. */
typedef struct {
    const sc_format *from, *converted, *to;
    int64_t rows, length;
    uint64_t offset; /* in the weight, in bytes */
    double addend;
    bool converts, packs, repacks;
} sc_loading;

sc_loading sc_loading_of(const sc_step_tensors *tensors, size_t source);

/* Whether the rows that it repacks end in less than a tile. */
static inline bool sc_loading_has_tails(const sc_loading *loading) {
    return loading->length % loading->to->tile_length != 0;
}

/* The source as the file has it, dense and with no address. */
shapecut_tensor sc_source_tensor(const sc_step_tensors *tensors, size_t source);
uint64_t sc_source_bytes(const sc_step_tensors *tensors, size_t source);

#endif
