#include "gen/lua/heap.h"

#include "gen/lua/watchdog.h"
#include "gen/support/buffer.h"

#include <stdlib.h>

/* Lua's bytes follow it. */
struct sc_block {
    _Alignas(max_align_t) sc_block *older;
    sc_block **named_by;
};

static void unlink_block(const sc_block *block) {
    *block->named_by = block->older;
    if (block->older)
        block->older->named_by = block->named_by;
}

static void link_block(sc_heap *heap, sc_block *block) {
    *block = (sc_block){heap->newest, &heap->newest};
    if (block->older)
        block->older->named_by = &block->older;
    heap->newest = block;
}

void *sc_heap_allocate(void *state, void *memory, size_t old_size, size_t size) {
    sc_heap *heap = state;
    sc_block *block = memory ? (sc_block *)memory - 1 : NULL;
    const size_t others = heap->bytes - (block ? old_size : 0);
    if (size > (block ? old_size : 0) && (others > heap->most || size > heap->most - others))
        return NULL;
    sc_watchdog_hold(1);
    if (block)
        unlink_block(block);
    if (size) {
        block = sc_needed(realloc(block, sizeof *block + size));
        link_block(heap, block);
    } else {
        free(block);
    }
    heap->bytes = others + size;
    sc_watchdog_hold(0);
    return size ? block + 1 : NULL;
}

void sc_heap_free(sc_heap *heap) {
    while (heap->newest) {
        sc_block *block = heap->newest;
        heap->newest = block->older;
        free(block);
    }
}
