#include "gen/support/text.h"

#include "gen/support/files.h"

#include <iconv.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Appends as much as can be converted, and says whether that was all. */
static bool convert(const char *encoding, const char *bytes, size_t size, sc_buffer *text) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return false;
    size_t room = 3 * size + 1;
    char *start = sc_allocate(room, 1), *out = start, *in = (char *)bytes;
    const bool whole = iconv(converter, &in, &size, &out, &room) != (size_t)-1;
    sc_buffer_append(text, start, (size_t)(out - start));
    free(start);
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
static bool tidy(sc_buffer *text) {
    char *out = text->data;
    const char *at = text->data, *end = at + text->size;
    for (; *at; at++)
        if (at[0] == '\xef' && at[1] == '\xbb' && at[2] == '\xbf')
            at += 2; /* files that were joined have a BOM each */
        else if (at[0] != '\r' || at[1] != '\n')
            *out++ = (char)(*at == '\r' ? '\n' : *at);
    *out = '\0';
    text->size = (size_t)(out - text->data);
    return at == end;
}

shapecut_status sc_text_decode(const char *file_name, const char *bytes, size_t size, sc_buffer *text) {
    const bool utf16 = starts_with(bytes, size, "\xff\xfe") || starts_with(bytes, size, "\xfe\xff");
    sc_buffer_append(text, "", 0);
    bool whole = convert(utf16 ? "UTF-16" : "UTF-8", bytes, size, text);
    if (!whole && !utf16) {
        text->size = 0;
        text->data[0] = '\0';
        whole = convert("WINDOWS-1252", bytes, size, text);
    }
    if (tidy(text) && whole)
        return SHAPECUT_OK;
    return sc_invalid("%s:%zu: this is not text; save the file as plain text in UTF-8", file_name,
                      sc_text_line(text->data, text->data + text->size));
}

shapecut_status sc_text_read(const char *path, size_t most_bytes, sc_buffer *text) {
    sc_buffer bytes = {0};
    shapecut_status status = SHAPECUT_ERROR_INVALID;
    if (sc_file_read(path, most_bytes, &bytes) == SHAPECUT_OK)
        status = sc_text_decode(path, bytes.data, bytes.size, text);
    sc_buffer_free(&bytes);
    return status;
}
