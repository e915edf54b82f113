/* The memory of a Lua state: limited, and freed without the state's help, which a stopped one cannot give. */
#ifndef SC_HEAP_H
#define SC_HEAP_H

#include <stddef.h>

typedef struct sc_block sc_block;

/* Starts as {0}, but for `most`. */
typedef struct {
    size_t bytes, most;
    sc_block *newest;
} sc_heap;

/* A lua_Alloc, whose state is the heap. */
void *sc_heap_allocate(void *state, void *memory, size_t old_size, size_t size);
void sc_heap_free(sc_heap *heap);

#endif
