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

/* `key` names the dimension for the message. */
shapecut_status sc_format_check_length(const sc_format *format, const char *key, int64_t length);

/* `length` is a whole number of blocks. */
static inline uint64_t sc_format_bytes(const sc_format *format, int64_t length) {
    return (uint64_t)(format->block_elements == 1 ? length : length / format->block_elements) *
           format->block_bytes;
}

#endif
