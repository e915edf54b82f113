/* Arrays that grow, where running out of memory is an error to report. */
#ifndef SC_ROOM_H
#define SC_ROOM_H

#include "runtime/base/error.h"

#include <stdlib.h>

/* Makes room for `count` items. The room doubles, so that filling takes time in proportion to the items. */
static inline shapecut_status sc_make_room(void **items, size_t *room, size_t count, size_t size) {
    void *larger = count > *room ? reallocarray(*items, 2 * count, size) : *items;
    if (!larger)
        return sc_no_memory();
    *room = count > *room ? 2 * count : *room;
    *items = larger;
    return SHAPECUT_OK;
}

#endif
