/* A JSON object as Python writes it, with every number a real. */
#ifndef SC_MODELFILE_JSON_H
#define SC_MODELFILE_JSON_H

#include "runtime/base/word.h"

#include <jansson.h>

/* A value takes up to a hundred times its text in memory, so the limit on bytes is not enough. */
enum { SC_MOST_JSON_BYTES = 32 << 20, SC_MOST_JSON_VALUES = 1000000 };

shapecut_status sc_json_parse(char *text, size_t size, json_t **object); /* changes `text` */
shapecut_status sc_json_read(const char *path, json_t **object);

/* False unless `value` is a whole number from 0 to `most`. */
bool sc_json_whole(const json_t *value, int64_t most, int64_t *number);

static inline bool sc_json_size(const json_t *value, int64_t *size) {
    return sc_json_whole(value, SC_MAX_DIMENSION, size);
}

#endif
