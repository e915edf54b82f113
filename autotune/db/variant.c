#include "autotune/db/variant.h"

#include <stdlib.h>
#include <string.h>

static bool parse(const char *text, sc_variant *variant) {
    const size_t length = strcspn(text, " =");
    if (!length || length >= sizeof variant->family)
        return false;
    memcpy(variant->family, text, length);
    for (text += length; *text;) {
        const size_t name = strcspn(text + 1, " =");
        if (*text != ' ' || !name || text[name + 1] != '=' || variant->count == SC_MAX_PARAMETERS)
            return false;
        const char *digits = text + name + 2;
        char *end = NULL;
        variant->values[variant->count++] = strtoll(digits, &end, 10);
        if (end == digits)
            return false;
        text = end;
    }
    return true;
}

shapecut_status sc_variant_parse(const char *text, sc_variant *variant) {
    *variant = (sc_variant){0};
    if (parse(text, variant))
        return SHAPECUT_OK;
    return sc_invalid(
        "'%.200s' is not a variant: a family and up to %d parameters, as in 'mma depth=4 warps=8'", text,
        SC_MAX_PARAMETERS);
}
