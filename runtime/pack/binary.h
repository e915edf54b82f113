/* A kernel's code as a pack stores it, which may be compressed. docs/pack.md has the bytes. */
#ifndef SC_BINARY_H
#define SC_BINARY_H

#include "runtime/base/error.h"

#define SC_COMPRESSED_MAGIC "SCZ1"

enum { SC_COMPRESSED_HEADER_BYTES = 8, SC_MAX_BINARY_BYTES = 256 << 20 };

typedef struct {
    const void *data; /* followed by a NUL, for PTX */
    size_t bytes;
} sc_binary;

/* The code as a driver takes it. The caller frees `*owned`, which is NULL unless the code was compressed. */
shapecut_status sc_binary_expand(const sc_binary *stored, sc_binary *code, void **owned);

#endif
