#include "runtime/base/format.h"

#include <inttypes.h>

shapecut_status sc_format_check_length(const sc_format *format, const char *key, int64_t length) {
    if (length % format->block_elements)
        return sc_invalid("%s=%" PRId64 " is not a multiple of %" PRIu32 ", which %s needs", key, length,
                          format->block_elements, format->name);
    return SHAPECUT_OK;
}

shapecut_status sc_format_check_repack(const sc_format *format, int64_t n, int64_t k) {
    if (!format->tile_rows || !format->tile_length)
        return sc_invalid("%s has no repacked layout; use it as it is", format->name);
    if (n % format->tile_rows || k % format->tile_length)
        return sc_invalid("repacked %s needs n to be a multiple of %" PRIu32 " and k of %" PRIu32
                          ", but the matrix is %" PRId64 " x %" PRId64 "; use the native layout",
                          format->name, format->tile_rows, format->tile_length, n, k);
    return SHAPECUT_OK;
}

uint64_t sc_format_bytes(const sc_format *format, int64_t length) {
    return (uint64_t)(length / format->block_elements) * format->block_bytes;
}
