/* The checks that every op makes on the caller's buffers. */
#ifndef SC_OPERAND_H
#define SC_OPERAND_H

#include "runtime/base/format.h"
#include "runtime/base/launch.h"

/* Rows of bytes at an address. */
typedef struct {
    const char *name;
    uint64_t address, rows, row_bytes, stride;
    uint64_t span;    /* from the first byte to just past the last */
    uint64_t padding; /* after each row; a single row has it too, though its `stride` is dense */
} sc_operand;

shapecut_status sc_operand_check_batch(int64_t batch);

/* `stride` counts elements, and 0 means dense. An operand with no elements may be NULL. */
shapecut_status sc_operand_describe(const char *name, const void *address, const sc_format *format,
                                    int64_t rows, int64_t length, int64_t stride, sc_operand *operand);

/* `bytes` is what the caller says the buffer holds; 0 is not checked. */
shapecut_status sc_operand_check_size(const sc_operand *operand, const sc_format *format, size_t bytes);

/* Column slices of one buffer interleave without sharing a byte, and do not overlap. */
bool sc_operand_overlaps(const sc_operand *a, const sc_operand *b);
shapecut_status sc_operand_check_apart(const sc_operand *output, const sc_operand *input);

/* As above, but the very same rows are allowed too. */
shapecut_status sc_operand_check_same_or_apart(const sc_operand *output, const sc_operand *input);

/* Puts the address in `slot`, and the stride in the slot after it. */
void sc_operand_bind(const sc_operand *operand, sc_slot slot, sc_values *values);

#endif
