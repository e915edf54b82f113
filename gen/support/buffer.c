#include "gen/support/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *sc_needed(void *memory) {
    if (memory)
        return memory;
    fputs("shapecut: out of memory\n", stderr);
    _Exit(1);
}

void *sc_allocate(size_t count, size_t size) {
    return sc_needed(calloc(count ? count : 1, size ? size : 1));
}

static SC_PRINTF(1, 0) char *print(const char *format, va_list args) {
    char *text = NULL;
    return sc_needed(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *sc_sprintf(const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *text = print(format, args);
    va_end(args);
    return text;
}

void sc_buffer_append(sc_buffer *buffer, const void *data, size_t size) {
    if (size >= buffer->capacity - buffer->size) {
        buffer->capacity = 2 * buffer->size + size + 64;
        buffer->data = sc_needed(realloc(buffer->data, buffer->capacity));
    }
    if (size)
        memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void sc_buffer_printf(sc_buffer *buffer, const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *text = print(format, args);
    va_end(args);
    sc_buffer_append(buffer, text, strlen(text));
    free(text);
}

void sc_buffer_free(sc_buffer *buffer) {
    free(buffer->data);
    *buffer = (sc_buffer){0};
}

void *sc_grow(void *items, size_t count, size_t *capacity, size_t size) {
    if (count == *capacity) {
        *capacity = 2 * count + 8;
        items = sc_needed(reallocarray(items, *capacity, size));
    }
    memset((char *)items + count * size, 0, size);
    return items;
}

void sc_strings_add(sc_strings *strings, const char *text) {
    *SC_PUSH(strings) = sc_needed(strdup(text));
}

void sc_strings_free(sc_strings *strings) {
    for (size_t i = 0; i < strings->count; i++)
        free(strings->items[i]);
    free((void *)strings->items);
    *strings = (sc_strings){0};
}
