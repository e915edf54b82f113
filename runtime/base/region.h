/* The memory that an operand covers, and the checks on it. */
#ifndef SC_REGION_H
#define SC_REGION_H

#include "runtime/base/format.h"

/* Rows of bytes at an address. */
typedef struct {
    const char *name;
    uint64_t address, rows, row_bytes, stride;
    uint64_t span;    /* from the first byte to just past the last */
    uint64_t padding; /* after each row; a single row has it too, though its `stride` is dense */
} sc_region;

/* `stride` counts elements, and 0 means dense. An operand with no elements may be NULL. */
shapecut_status sc_region_describe(const char *name, const void *address, const sc_format *format,
                                   int64_t rows, int64_t length, int64_t stride, sc_region *region);

/* `bytes` is what the caller says the buffer holds; 0 is not checked. */
shapecut_status sc_region_check_size(const sc_region *region, const sc_format *format, size_t bytes);

/* Column slices of one buffer interleave without sharing a byte, and do not overlap. */
bool sc_regions_overlap(const sc_region *a, const sc_region *b);
shapecut_status sc_region_check_apart(const sc_region *output, const sc_region *input);

#endif
