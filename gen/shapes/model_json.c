#include "gen/shapes/model_parts.h"
#include "gen/support/text.h"

#include <string.h>

/* A value takes up to a hundred times its text in memory, so the limit on bytes is not enough. */
enum { MOST_VALUES = 1000000 };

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
    if (prepare(text) > MOST_VALUES)
        return sc_invalid("JSON may hold at most %d values", MOST_VALUES);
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

shapecut_status sc_json_read(const char *path, json_t **object) {
    sc_buffer text = {0};
    shapecut_status status = sc_text_read(path, SC_MOST_JSON_BYTES, &text);
    if (status == SHAPECUT_OK) {
        status = text.size ? sc_json_parse(text.data, text.size, object) : sc_invalid("the file is empty");
        if (status != SHAPECUT_OK)
            sc_prefix_error("%s", path);
    }
    sc_buffer_free(&text);
    return status;
}

bool sc_json_size(const json_t *value, int64_t *size) {
    const double number = json_number_value(value);
    if (!json_is_number(value) || number < 0 || number > SC_MAX_DIMENSION ||
        number != (double)(int64_t)number)
        return false;
    *size = (int64_t)number;
    return true;
}
