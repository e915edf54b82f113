#include "gen/support/text.h"

#include "gen/support/files.h"

#include <string.h>

shapecut_status sc_text_decode(const char *file_name, const char *bytes, size_t size, sc_buffer *text) {
    const shapecut_status status = sc_decode_text(file_name, bytes, size, &text->data);
    text->size = strlen(sc_needed(text->data));
    text->capacity = text->size + 1;
    return status;
}

shapecut_status sc_text_read(const char *path, size_t most_bytes, sc_buffer *text) {
    sc_buffer bytes = {0};
    shapecut_status status = SHAPECUT_ERROR_INVALID;
    if (sc_file_read(path, most_bytes, &bytes) == SHAPECUT_OK)
        status = sc_text_decode(path, bytes.data, bytes.size, text);
    sc_buffer_free(&bytes);
    return status;
}
