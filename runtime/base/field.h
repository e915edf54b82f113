/* The lines of schemas and step programs: "operand x; read; type dtype; dim batch; dim k". */
#ifndef SC_FIELD_H
#define SC_FIELD_H

#include "runtime/base/error.h"

#include <stdbool.h>
#include <string.h>

/* One part of a line: its first word, and the rest. */
typedef struct {
    const char *name;
    char *value;
} sc_field;

/* Cuts the next field off a line, whose `rest` is NULL after the last. A field that starts with `last`, such
 * as "say ", runs to the end of the line. */
bool sc_field_next(char **rest, const char *last, sc_field *field);

static inline bool sc_field_is(const sc_field *field, const char *name) {
    return strcmp(field->name, name) == 0;
}

/* A word's place in a list that ends with NULL, or -1. */
int sc_place_in(const char *word, const char *const *names);

/* Reads the value whatever the locale. */
shapecut_status sc_field_number(const sc_field *field, double least, double most, double *number);

#define sc_field_refuse(field) sc_invalid("'%.40s' means nothing here to this version", (field)->name)

#endif
