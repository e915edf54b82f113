#include "autotune/db/variant.h"

#include "gen/support/buffer.h"

#include <inttypes.h>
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

/* The space before the parameter, or before the first whose name sorts after it, or the end of the text. */
static const char *place_of(const char *text, const char *name, bool *found) {
    const size_t length = strlen(name);
    const char *at = strchrnul(text, ' ');
    for (; *at; at = strchrnul(at + 1, ' ')) {
        const size_t other = strcspn(at + 1, "=");
        const int order = strncmp(at + 1, name, other < length ? other : length);
        if (order > 0 || (order == 0 && other >= length))
            break;
    }
    *found = *at && strncmp(at + 1, name, length) == 0 && at[1 + length] == '=';
    return at;
}

int64_t sc_variant_value(const char *text, const char *name) {
    bool found = false;
    const char *at = place_of(text, name, &found);
    return found ? strtoll(strchr(at, '=') + 1, NULL, 10) : SC_ABSENT;
}

char *sc_variant_with(const char *text, const char *name, int64_t value) {
    bool found = false;
    const char *at = place_of(text, name, &found), *rest = found ? strchrnul(at + 1, ' ') : at;
    if (value == SC_ABSENT)
        return sc_sprintf("%.*s%s", (int)(at - text), text, rest);
    return sc_sprintf("%.*s %s=%" PRId64 "%s", (int)(at - text), text, name, value, rest);
}
