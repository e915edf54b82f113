#include "modelfile/json.h"

#include "modelfile/encoding.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Python writes Infinity and NaN, which are not JSON. Each becomes a number that is no size either, in as
 * many characters, so that a message still names the right column. Returns a bound on the number of values.
 */
static size_t prepare(char *text) {
    static const char *const words[][2] = {{"Infinity", "1.0e+308"}, {"NaN", "0.5"}};
    size_t values = 1;
    bool quoted = false;
    for (char *at = text; *at; at++) {
        quoted ^= *at == '"';
        at += quoted && *at == '\\' && at[1];
        if (quoted)
            continue;
        values += *at == ',' || *at == '[' || *at == '{';
        for (size_t i = 0; i < SC_COUNT(words); i++)
            if (*at == *words[i][0] && strncmp(at, words[i][0], strlen(words[i][0])) == 0)
                memcpy(at, words[i][1], strlen(words[i][0]));
    }
    return values;
}

shapecut_status sc_json_parse(char *text, size_t size, json_t **object) {
    if (prepare(text) > SC_MOST_JSON_VALUES)
        return sc_invalid("JSON may hold at most %d values", SC_MOST_JSON_VALUES);
    json_error_t error;
    *object = json_loadb(text, size, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &error);
    if (json_is_object(*object))
        return SHAPECUT_OK;
    if (*object) {
        json_decref(*object);
        *object = NULL;
        return sc_invalid("the JSON is a list, not an object");
    }
    for (char *at = error.text; *at; at++)
        if ((unsigned char)*at < ' ')
            *at = '?';
    return sc_invalid("bad JSON at line %d, column %d: %s", error.line, error.column, error.text);
}

/* Pipes work too. The caller frees `bytes`, also after a failure. */
static shapecut_status read_whole(const char *path, FILE *file, char **bytes, size_t *size) {
    for (size_t room = 1 << 16; *size <= SC_MOST_JSON_BYTES; room *= 2) {
        char *larger = realloc(*bytes, room + 1);
        if (!larger)
            return sc_no_memory();
        *bytes = larger;
        *size += fread(*bytes + *size, 1, room + 1 - *size, file);
        if (*size <= room)
            return ferror(file) ? sc_invalid("%s: %s", path, strerror(errno)) : SHAPECUT_OK;
    }
    return sc_invalid("%s: the file is larger than the limit of %d bytes", path, SC_MOST_JSON_BYTES);
}

shapecut_status sc_json_read(const char *path, json_t **object) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return sc_invalid("%s: %s", path, strerror(errno));
    char *bytes = NULL, *text = NULL;
    size_t size = 0;
    shapecut_status status = read_whole(path, file, &bytes, &size);
    fclose(file);
    if (status == SHAPECUT_OK)
        status = sc_decode_text(path, bytes, size, &text);
    free(bytes);
    if (status == SHAPECUT_OK) {
        status = *text ? sc_json_parse(text, strlen(text), object) : sc_invalid("the file is empty");
        if (status != SHAPECUT_OK)
            sc_prefix_error("%s", path);
    }
    free(text);
    return status;
}

bool sc_json_whole(const json_t *value, int64_t most, int64_t *number) {
    const double real = json_number_value(value);
    if (!json_is_number(value) || real < 0 || real > (double)most || real != (double)(int64_t)real)
        return false;
    *number = (int64_t)real;
    return true;
}
