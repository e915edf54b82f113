#include "runtime/base/format.h"

#include <inttypes.h>

shapecut_status sc_format_refuse_length(const sc_format *format, const char *key, int64_t length) {
    return sc_invalid("%s=%" PRId64 " is not a multiple of %" PRIu32 ", which %s needs", key, length,
                      format->block_elements, format->name);
}
