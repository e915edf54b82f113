#include "gen/pack/pack_writer.h"

#include "gen/support/pack_fields.h"

#include <lzma.h>
#include <stdlib.h>
#include <string.h>

static void put_format(sc_buffer *out, const sc_format *format) {
    sc_put_string(out, format->name);
    sc_put_u32(out, format->block_elements);
    sc_put_u32(out, format->block_bytes);
    sc_put_u32(out, format->alignment);
    sc_put_u32(out, format->tile_rows);
    sc_put_u32(out, format->tile_length);
    sc_put_u32(out, format->scaled);
}

/* Leaves `compressed` empty unless it would be the smaller. */
static void compress_binary(const sc_buffer *binary, sc_buffer *compressed) {
    if (binary->size <= SC_COMPRESSED_HEADER_BYTES || binary->size > SC_MAX_BINARY_BYTES)
        return;
    enum { PRESET = 1 }; /* higher ones are much slower, and gain little on so few bytes */
    size_t bytes = 0;
    uint8_t *stream = sc_allocate(binary->size, 1);
    if (lzma_easy_buffer_encode(PRESET, LZMA_CHECK_CRC32, NULL, (const uint8_t *)binary->data, binary->size,
                                stream, &bytes, binary->size - SC_COMPRESSED_HEADER_BYTES) == LZMA_OK) {
        sc_buffer_append(compressed, SC_COMPRESSED_MAGIC, strlen(SC_COMPRESSED_MAGIC));
        sc_put_u32(compressed, (uint32_t)binary->size);
        sc_buffer_append(compressed, stream, bytes);
    }
    free(stream);
}

static void put_binary(sc_buffer *out, const sc_buffer *binary, bool compresses) {
    static const char zeros[SC_PACK_ALIGNMENT];
    sc_buffer compressed = {0};
    if (compresses)
        compress_binary(binary, &compressed);
    const sc_buffer *stored = compressed.size ? &compressed : binary;
    sc_put_u32(out, (uint32_t)stored->size);
    sc_buffer_append(out, zeros, -out->size % SC_PACK_ALIGNMENT);
    sc_buffer_append(out, stored->data, stored->size + 1);
    sc_buffer_free(&compressed);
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

static void note_op(sc_pack_writer *writer, const sc_op *op) {
    for (size_t i = 0; i < writer->ops.count; i++)
        if (writer->ops.items[i] == op)
            return;
    *SC_PUSH(&writer->ops) = op;
}

static void put_kernel(sc_buffer *out, const sc_rule *rule, uint32_t binary) {
    sc_put_string(out, sc_problem_spell(&rule->problem).text);
    sc_put_string(out, rule->arch);
    sc_put_string(out, rule->variant);
    sc_put_string(out, rule->entry);
    sc_put_string(out, rule->tags ? rule->tags : "");
    sc_put_u32(out, rule->origin);
    sc_put_string(out, rule->device ? rule->device : "");
    sc_put_u32(out, rule->sm_count);
    sc_put_u32(out, rule->bandwidth_gbs);
    sc_put_u64(out, rule->nanoseconds);
    sc_put_u32(out, binary);
    sc_put_launch(out, &rule->launch);
    sc_put_u32(out, rule->launch.has_carveout); /* the number of attributes */
    if (rule->launch.has_carveout) {
        sc_put_string(out, SC_CARVEOUT);
        sc_put_u64(out, rule->launch.carveout);
    }
}

static void put_rule(sc_pack_writer *writer, sc_rule_kind kind, sc_buffer *body) {
    sc_put_u32(&writer->rules, kind);
    sc_put_u32(&writer->rules, (uint32_t)body->size);
    sc_buffer_append(&writer->rules, body->data, body->size);
    writer->rule_count++;
    sc_buffer_free(body);
}

void sc_pack_writer_add(sc_pack_writer *writer, const sc_rule *rule, const sc_buffer *binary) {
    sc_buffer body = {0};
    note_op(writer, rule->problem.op);
    put_kernel(&body, rule, store_binary(writer, binary));
    put_rule(writer, SC_KERNEL_RULE, &body);
}

void sc_pack_writer_add_program(sc_pack_writer *writer, const char *program) {
    sc_buffer body = {0};
    sc_put_string(&body, program);
    put_rule(writer, SC_PROGRAM_RULE, &body);
}

void sc_pack_writer_finish(const sc_pack_writer *writer, const sc_formats *formats, sc_buffer *pack) {
    sc_buffer_append(pack, SC_PACK_MAGIC, strlen(SC_PACK_MAGIC));
    sc_put_u64(pack, SC_PACK_VERSION);
    sc_put_u64(pack, 0);
    sc_put_u64(pack, 0);
    sc_put_u32(pack, (uint32_t)writer->ops.count);
    for (size_t i = 0; i < writer->ops.count; i++)
        sc_put_string(pack, writer->ops.items[i]->text);
    sc_put_u32(pack, (uint32_t)formats->count);
    for (size_t i = 0; i < formats->count; i++)
        put_format(pack, &formats->items[i]);
    sc_put_u32(pack, (uint32_t)writer->binaries.count);
    for (size_t i = 0; i < writer->binaries.count; i++)
        put_binary(pack, &writer->binaries.items[i], writer->compresses);
    sc_put_u32(pack, writer->rule_count);
    sc_buffer_append(pack, writer->rules.data, writer->rules.size);
    const uint64_t size_and_checksum[] = {pack->size, sc_pack_checksum(pack->data, pack->size)};
    memcpy(pack->data + SC_PACK_HEADER_BYTES - sizeof size_and_checksum, size_and_checksum,
           sizeof size_and_checksum);
}

void sc_pack_writer_free(sc_pack_writer *writer) {
    for (size_t i = 0; i < writer->binaries.count; i++)
        sc_buffer_free(&writer->binaries.items[i]);
    free((void *)writer->ops.items);
    free(writer->binaries.items);
    sc_buffer_free(&writer->rules);
    *writer = (sc_pack_writer){0};
}
