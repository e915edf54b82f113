#include "gen/pack/pack_writer.h"

#include <stdlib.h>
#include <string.h>

static void put_u32(sc_buffer *out, uint32_t value) {
    sc_buffer_append(out, &value, sizeof value);
}

static void put_u64(sc_buffer *out, uint64_t value) {
    sc_buffer_append(out, &value, sizeof value);
}

static void put_string(sc_buffer *out, const char *text) {
    put_u32(out, (uint32_t)strlen(text));
    sc_buffer_append(out, text, strlen(text) + 1);
}

static void put_format(sc_buffer *out, const sc_format *format) {
    put_string(out, format->name);
    put_u32(out, format->block_elements);
    put_u32(out, format->block_bytes);
    put_u32(out, format->alignment);
    put_u32(out, format->tile_rows);
    put_u32(out, format->tile_length);
    put_u32(out, format->scaled);
}

static void put_binary(sc_buffer *out, const sc_buffer *binary) {
    static const char zeros[SC_PACK_ALIGNMENT];
    put_u32(out, (uint32_t)binary->size);
    sc_buffer_append(out, zeros, -out->size % SC_PACK_ALIGNMENT);
    sc_buffer_append(out, binary->data, binary->size + 1);
}

static void put_axis(sc_buffer *out, const sc_axis *axis) {
    put_string(out, sc_slot_name(axis->slot));
    put_u32(out, axis->per);
    put_u32(out, axis->most);
}

static void put_map(sc_buffer *out, const sc_map *map) {
    put_string(out, sc_slot_name(map->address));
    put_u32(out, map->element_bytes);
    put_u32(out, map->swizzle_bytes);
    put_u32(out, map->rank);
    for (uint32_t i = 0; i < map->rank; i++) {
        put_axis(out, &map->dimensions[i].extent);
        put_string(out, sc_slot_name(map->dimensions[i].stride));
        put_u32(out, map->dimensions[i].times);
        put_u32(out, map->dimensions[i].box);
    }
}

void sc_pack_put_launch(sc_buffer *out, const sc_launch *launch) {
    put_u32(out, launch->threads);
    put_u32(out, launch->shared_bytes);
    put_u32(out, launch->cluster);
    put_u32(out, launch->waits);
    for (int i = 0; i < 3; i++)
        put_axis(out, &launch->grid[i]);
    put_u32(out, launch->argument_count);
    for (uint32_t i = 0; i < launch->argument_count; i++)
        put_string(out, sc_slot_name(launch->arguments[i]));
    put_u32(out, launch->guard_count);
    for (uint32_t i = 0; i < launch->guard_count; i++) {
        put_string(out, sc_slot_name(launch->guards[i].slot));
        put_u64(out, launch->guards[i].least);
        put_u64(out, launch->guards[i].most);
        put_u64(out, launch->guards[i].multiple);
    }
    put_u32(out, launch->map_count);
    for (uint32_t i = 0; i < launch->map_count; i++)
        put_map(out, &launch->maps[i]);
}

static uint32_t store_binary(sc_pack_writer *writer, const sc_buffer *binary) {
    for (size_t i = 0; i < writer->binaries.count; i++) {
        const sc_buffer *stored = &writer->binaries.items[i];
        if (stored->size == binary->size && memcmp(stored->data, binary->data, binary->size) == 0)
            return (uint32_t)i;
    }
    sc_buffer_append(SC_PUSH(&writer->binaries), binary->data, binary->size);
    return (uint32_t)writer->binaries.count - 1;
}

void sc_pack_writer_add(sc_pack_writer *writer, const sc_rule *rule, const sc_buffer *binary) {
    sc_buffer *out = &writer->rules;
    put_string(out, sc_problem_spell(&rule->problem).text);
    put_string(out, rule->arch);
    put_string(out, rule->variant);
    put_string(out, rule->entry);
    put_string(out, rule->tags ? rule->tags : "");
    put_u32(out, rule->origin);
    put_string(out, rule->device ? rule->device : "");
    put_u32(out, rule->sm_count);
    put_u32(out, rule->bandwidth_gbs);
    put_u64(out, rule->nanoseconds);
    put_u32(out, store_binary(writer, binary));
    sc_pack_put_launch(out, &rule->launch);
    writer->rule_count++;
}

void sc_pack_writer_finish(const sc_pack_writer *writer, const sc_formats *formats, sc_buffer *pack) {
    sc_buffer_append(pack, SC_PACK_MAGIC, strlen(SC_PACK_MAGIC));
    put_u64(pack, SC_PACK_VERSION);
    put_u64(pack, 0);
    put_u64(pack, 0);
    put_u32(pack, (uint32_t)formats->count);
    for (size_t i = 0; i < formats->count; i++)
        put_format(pack, &formats->items[i]);
    put_u32(pack, (uint32_t)writer->binaries.count);
    for (size_t i = 0; i < writer->binaries.count; i++)
        put_binary(pack, &writer->binaries.items[i]);
    put_u32(pack, writer->rule_count);
    sc_buffer_append(pack, writer->rules.data, writer->rules.size);
    const uint64_t size_and_checksum[] = {pack->size, sc_pack_checksum(pack->data, pack->size)};
    memcpy(pack->data + SC_PACK_HEADER_BYTES - sizeof size_and_checksum, size_and_checksum,
           sizeof size_and_checksum);
}

void sc_pack_writer_free(sc_pack_writer *writer) {
    for (size_t i = 0; i < writer->binaries.count; i++)
        sc_buffer_free(&writer->binaries.items[i]);
    free(writer->binaries.items);
    sc_buffer_free(&writer->rules);
    *writer = (sc_pack_writer){0};
}
