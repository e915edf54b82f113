/* A variant as the database spells it, taken apart: "mma depth=4 warps=8". */
#ifndef SC_VARIANT_H
#define SC_VARIANT_H

#include "runtime/base/error.h"

#include <stdbool.h>

enum { SC_MAX_PARAMETERS = 24 };

typedef struct {
    char family[64];
    int count;
    int64_t values[SC_MAX_PARAMETERS];
} sc_variant;

shapecut_status sc_variant_parse(const char *text, sc_variant *variant);

enum { SC_ABSENT = -1 };

/* The value of a parameter, or SC_ABSENT. */
int64_t sc_variant_value(const char *text, const char *name);

/* The variant with this value of a parameter, or with SC_ABSENT without it. The caller frees the text. */
char *sc_variant_with(const char *text, const char *name, int64_t value);

#endif
