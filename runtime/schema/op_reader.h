/* From the text of a schema to an op. */
#ifndef SC_OP_READER_H
#define SC_OP_READER_H

#include "runtime/schema/op.h"

/* Reads `length` bytes into an op that is all zeros. The op points into itself, so it cannot be copied. */
shapecut_status sc_op_read(const char *text, size_t length, sc_op *op);

#endif
