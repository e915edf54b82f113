#include "modelfile/encoding.h"

#include <iconv.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_GROWTH = 3 }; /* of a byte, in UTF-8 */

/* Converts as much as it can, and says whether that was all. */
static bool convert(const char *encoding, const char *bytes, size_t size, char *text, size_t *length) {
    *length = 0;
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return false;
    size_t room = MOST_GROWTH * size;
    char *out = text, *in = (char *)bytes;
    const bool whole = iconv(converter, &in, &size, &out, &room) != (size_t)-1;
    *length = (size_t)(out - text);
    iconv_close(converter);
    return whole;
}

static bool starts_with(const char *bytes, size_t size, const char *mark) {
    return size >= strlen(mark) && memcmp(bytes, mark, strlen(mark)) == 0;
}

size_t sc_text_line(const char *text, const char *at) {
    size_t line = 1;
    for (; text < at; text++)
        line += *text == '\n';
    return line;
}

/* Stops at a NUL, and says whether there was none. */
static bool tidy(char *text, size_t length) {
    char *out = text;
    const char *at = text;
    text[length] = '\0';
    for (; *at; at++)
        if (at[0] == '\xef' && at[1] == '\xbb' && at[2] == '\xbf')
            at += 2; /* files that were joined have a BOM each */
        else if (at[0] != '\r' || at[1] != '\n')
            *out++ = (char)(*at == '\r' ? '\n' : *at);
    *out = '\0';
    return at == text + length;
}

shapecut_status sc_decode_text(const char *file_name, const char *bytes, size_t size, char **text) {
    *text = calloc(size + 1, MOST_GROWTH);
    if (!*text)
        return sc_no_memory();
    const bool utf16 = starts_with(bytes, size, "\xff\xfe") || starts_with(bytes, size, "\xfe\xff");
    size_t length = 0;
    const bool whole = convert(utf16 ? "UTF-16" : "UTF-8", bytes, size, *text, &length) ||
                       (!utf16 && convert("WINDOWS-1252", bytes, size, *text, &length));
    if (tidy(*text, length) && whole)
        return SHAPECUT_OK;
    return sc_invalid("%s:%zu: this is not text; save the file as plain text in UTF-8", file_name,
                      sc_text_line(*text, *text + strlen(*text)));
}
