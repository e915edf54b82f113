/* Memory for the tool. Unlike the runtime, the tool ends with a message when memory runs out. */
#ifndef SC_BUFFER_H
#define SC_BUFFER_H

#include "runtime/base/error.h"

/* Returns what another allocator returned, unless that is NULL. */
void *sc_needed(void *memory) __attribute__((returns_nonnull));

void *sc_allocate(size_t count, size_t size); /* zeroed */
char *sc_sprintf(const char *format, ...) SC_PRINTF(1, 2);

/* Growable bytes, kept followed by a NUL once anything has been appended. Starts as {0}. */
typedef struct {
    char *data;
    size_t size, capacity;
} sc_buffer;

void sc_buffer_append(sc_buffer *buffer, const void *data, size_t size);
void sc_buffer_printf(sc_buffer *buffer, const char *format, ...) SC_PRINTF(2, 3);
void sc_buffer_free(sc_buffer *buffer);

/* A growable array: `typedef SC_LIST(int) ints; ints list = {0}; *SC_PUSH(&list) = 7; free(list.items);` */
#define SC_LIST(type)                                         \
    struct {                                                  \
        type *items; /* NOLINT(bugprone-macro-parentheses) */ \
        size_t count, capacity;                               \
    }

/* The address of a new, zeroed last element. Earlier addresses are no longer valid. */
#define SC_PUSH(list)                                                                              \
    ((list)->items = (__typeof__((list)->items))sc_grow((void *)(list)->items, (list)->count,      \
                                                        &(list)->capacity, sizeof *(list)->items), \
     &(list)->items[(list)->count++])

void *sc_grow(void *items, size_t count, size_t *capacity, size_t size) __attribute__((returns_nonnull));

/* Owns its strings. */
typedef SC_LIST(char *) sc_strings;

void sc_strings_add(sc_strings *strings, const char *text);
void sc_strings_free(sc_strings *strings);

#endif
