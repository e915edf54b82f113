#include "runtime/base/sized.h"

#include <string.h>

enum { LARGEST_STRUCT = 4096 };

static size_t size_of(const void *given) {
    size_t size = 0;
    memcpy(&size, given, sizeof size);
    return size;
}

shapecut_status sc_check_sized(const char *name, const void *given, size_t least) {
    if (!given)
        return sc_invalid("the %s is NULL", name);
    if (size_of(given) < least || size_of(given) > LARGEST_STRUCT)
        return sc_invalid("%s.size is %zu; set it to sizeof(%s)", name, size_of(given), name);
    return SHAPECUT_OK;
}

shapecut_status sc_read_sized(const char *name, const void *given, size_t least, void *copy, size_t size) {
    SC_TRY(sc_check_sized(name, given, least));
    const size_t given_size = size_of(given);
    for (size_t i = size; i < given_size; i++)
        if (((const unsigned char *)given)[i])
            return sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "the %s sets a field that is newer than shapecut %s",
                           name, shapecut_version());
    memset(copy, 0, size);
    memcpy(copy, given, given_size < size ? given_size : size);
    return SHAPECUT_OK;
}

void sc_write_sized(const void *own, size_t size, void *given) {
    const size_t given_size = size_of(given), skipped = sizeof given_size;
    memset((char *)given + skipped, 0, given_size - skipped);
    memcpy((char *)given + skipped, (const char *)own + skipped,
           (given_size < size ? given_size : size) - skipped);
}
