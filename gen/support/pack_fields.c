#include "gen/support/pack_fields.h"

#include <string.h>

void sc_put_u32(sc_buffer *out, uint32_t value) {
    sc_buffer_append(out, &value, sizeof value);
}

void sc_put_u64(sc_buffer *out, uint64_t value) {
    sc_buffer_append(out, &value, sizeof value);
}

void sc_put_string(sc_buffer *out, const char *text) {
    sc_put_u32(out, (uint32_t)strlen(text));
    sc_buffer_append(out, text, strlen(text) + 1);
}

static void put_axis(sc_buffer *out, const sc_op *op, const sc_axis *axis) {
    sc_put_string(out, op->slots[axis->slot].name);
    sc_put_u32(out, axis->per);
    sc_put_u32(out, axis->most);
}

static void put_map(sc_buffer *out, const sc_op *op, const sc_map *map) {
    sc_put_string(out, op->slots[map->address].name);
    sc_put_u32(out, map->element_bytes);
    sc_put_u32(out, map->swizzle_bytes);
    sc_put_u32(out, map->rank);
    for (uint32_t i = 0; i < map->rank; i++) {
        put_axis(out, op, &map->dimensions[i].extent);
        sc_put_string(out, op->slots[map->dimensions[i].stride].name);
        sc_put_u32(out, map->dimensions[i].times);
        sc_put_u32(out, map->dimensions[i].box);
    }
}

void sc_put_launch(sc_buffer *out, const sc_launch *launch) {
    const sc_op *op = launch->op;
    sc_put_u32(out, launch->threads);
    sc_put_u32(out, launch->shared_bytes);
    sc_put_u32(out, launch->cluster);
    sc_put_u32(out, launch->waits);
    for (int i = 0; i < 3; i++)
        put_axis(out, op, &launch->grid[i]);
    sc_put_u32(out, launch->argument_count);
    for (uint32_t i = 0; i < launch->argument_count; i++)
        sc_put_string(out, op->slots[launch->arguments[i]].name);
    sc_put_u32(out, launch->guard_count);
    for (uint32_t i = 0; i < launch->guard_count; i++) {
        sc_put_string(out, op->slots[launch->guards[i].slot].name);
        sc_put_u64(out, launch->guards[i].least);
        sc_put_u64(out, launch->guards[i].most);
        sc_put_u64(out, launch->guards[i].multiple);
    }
    sc_put_u32(out, launch->map_count);
    for (uint32_t i = 0; i < launch->map_count; i++)
        put_map(out, op, &launch->maps[i]);
}
