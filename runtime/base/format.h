/* What the runtime knows of a storage format: enough to size and check a buffer. */
#ifndef SC_FORMAT_H
#define SC_FORMAT_H

#include "runtime/base/word.h"

typedef struct {
    char name[SC_WORD_BYTES];
    uint32_t block_elements, block_bytes;
    uint32_t alignment;              /* of an address, in bytes */
    uint32_t tile_rows, tile_length; /* of the repacked layout; 0 if it has none */
    bool scaled;                     /* its scales lie in a buffer of their own */
} sc_format;

/* A length must be a whole number of blocks. `key` names the dimension for the message. */
shapecut_status sc_format_refuse_length(const sc_format *format, const char *key, int64_t length);

static inline shapecut_status sc_format_check_length(const sc_format *format, const char *key,
                                                     int64_t length) {
    const bool whole = format->block_elements == 1 || length % format->block_elements == 0;
    return whole ? SHAPECUT_OK : sc_format_refuse_length(format, key, length);
}

/* Nearly all divisors here are powers of two, and a launch may try a hundred. */
static inline bool sc_divides(uint64_t divisor, uint64_t value) {
    return (divisor & (divisor - 1) ? value % divisor : value & (divisor - 1)) == 0;
}

/* `length` is a whole number of blocks. */
static inline uint64_t sc_format_bytes(const sc_format *format, int64_t length) {
    return (uint64_t)(format->block_elements == 1 ? length : length / format->block_elements) *
           format->block_bytes;
}

#endif
