/* A short random pattern is repeated through each tensor on the device, so even a large model is ready in a
 * moment. */
#include "autotune/measure/step_memory.h"

#include "autotune/measure/fixture.h"
#include "autotune/measure/floats.h"
#include "gen/pack/pack_writer.h"
#include "runtime/step/step.h"

#include <stdlib.h>
#include <string.h>

/* Primes, so that the rows of a matrix differ. */
enum { PATTERN_VALUES = 16381, PATTERN_BLOCKS = 1021, PATTERN_TILES = 61, PATTERN_STRIPS = 13 };

/* Gains this small keep the activations finite even in f16, though quantised weights are near 1. What stays
 * in f32, such as the divisors of RoPE's frequencies, is near 1 in a real model too. Biases are smaller
 * still, or they would send most tokens to the same experts. */
static void draw_values(const sc_format *format, bool is_bias, uint64_t *seed, sc_buffer *pattern) {
    const double size = format->block_bytes == sizeof(float) ? 1 : is_bias ? 1.0 / 4096 : 1.0 / 64;
    for (size_t i = 0; i < PATTERN_VALUES; i++) {
        unsigned char value[sizeof(double)] = {0};
        const double sign = sc_random_bits(seed) & 1 ? -1 : 1;
        if (!sc_format_is_integer(format))
            sc_float_write(format, sign * sc_random_between(seed, size, 2 * size), value);
        sc_buffer_append(pattern, value, format->block_bytes);
    }
}

/* Repacked tiles lie one after another, so whole ones may be repeated too, or whole rows if they have tails.
 * `repacked` is the length of the rows, or 0 in the native layout. */
static shapecut_status draw_blocks(sc_buffers *buffers, const sc_format *format, size_t repacked,
                                   uint64_t *seed, sc_buffer *pattern) {
    const bool has_tails = repacked && repacked % format->tile_length;
    const size_t length = has_tails ? repacked : (size_t)PATTERN_TILES * format->tile_length;
    const size_t rows = (size_t)(has_tails ? PATTERN_STRIPS : 1) * format->tile_rows;
    const size_t row_blocks = length / format->block_elements;
    const size_t count = repacked ? rows * row_blocks : PATTERN_BLOCKS;
    sc_sample sample;
    SC_TRY(sc_buffers_sample(buffers, format, &sample));
    for (size_t i = 0; i < count; i++)
        sc_buffer_append(pattern, sample.blocks + sc_random_bits(seed) % sample.count * format->block_bytes,
                         format->block_bytes);
    if (!repacked)
        return SHAPECUT_OK;
    sc_buffer native = {0};
    sc_buffer_append(&native, pattern->data, pattern->size);
    const shapecut_status status =
        sc_repack_on_host(buffers, format, rows, row_blocks * format->block_bytes,
                          (unsigned char *)native.data, (unsigned char *)pattern->data);
    sc_buffer_free(&native);
    return status;
}

static shapecut_status fill(sc_buffers *buffers, const sc_program_tensor *declared,
                            const sc_step_tensor *tensor, uint64_t *seed) {
    const size_t repacked = declared->repacked ? (size_t)tensor->shape[declared->dims - 1] : 0;
    sc_buffer pattern = {0};
    shapecut_status status = SHAPECUT_OK;
    if (sc_format_is_plain(&tensor->format) && !repacked)
        draw_values(&tensor->format, strstr(declared->name, "_bias") != NULL, seed, &pattern);
    else
        status = draw_blocks(buffers, &tensor->format, repacked, seed, &pattern);
    if (status == SHAPECUT_OK)
        status = sc_buffers_upload(buffers, &(sc_input){tensor->data, tensor->bytes, 1, tensor->bytes},
                                   pattern.data, pattern.size);
    sc_buffer_free(&pattern);
    return status;
}

static shapecut_status open_context(sc_buffers *buffers, sc_step_memory *memory) {
    sc_formats formats = {0};
    sc_pack_writer writer = {0};
    const shapecut_status status = sc_generator_formats(buffers->generator, &formats);
    if (status == SHAPECUT_OK)
        sc_pack_writer_finish(&writer, &formats, &memory->formats);
    sc_pack_writer_free(&writer);
    free(formats.items);
    SC_TRY(status);
    SC_TRY(sc_buffers_open_context(buffers, &memory->context));
    return shapecut_add_pack(memory->context, memory->formats.data, memory->formats.size);
}

static shapecut_status create(shapecut_context *context, const char *program, int64_t rows, int64_t length,
                              shapecut_step **step) {
    const shapecut_step_options options = {sizeof options, .program = program, .sequences = rows,
                                           .context = length, .rows = rows};
    return shapecut_step_create(context, &options, step);
}

static shapecut_status limit_length(const char *text, int64_t *length) {
    sc_program program;
    const shapecut_status status = sc_program_read(text, &program);
    *length = *length < program.positions ? *length : program.positions;
    sc_program_free(&program);
    return status;
}

shapecut_status sc_step_memory_make(sc_buffers *buffers, const char *program, int64_t rows, int64_t length,
                                    sc_step_memory *memory) {
    SC_TRY(open_context(buffers, memory));
    SC_TRY(limit_length(program, &length));
    SC_TRY(create(memory->context, program, rows, length, &memory->owner));
    SC_TRY(shapecut_step_allocate(memory->owner));
    const shapecut_step *step = memory->owner;
    uint64_t seed = 1;
    for (size_t i = 0; i < step->program.tensor_count; i++) {
        const sc_program_tensor *declared = &step->program.tensors[i];
        const sc_step_tensor *tensor = &step->tensors.items[i];
        if (declared->role == SHAPECUT_WEIGHT || declared->role == SHAPECUT_CACHE)
            SC_TRY(fill(buffers, declared, tensor, &seed));
    }
    return buffers->device->driver->synchronise(buffers->device, buffers->stream);
}

static bool has_positions(const sc_program_tensor *declared) {
    for (int i = 0; i < declared->dims; i++)
        if (declared->shape[i].size == SC_CAPACITY)
            return true;
    return false;
}

shapecut_status sc_step_memory_rewind(const sc_buffers *buffers, const sc_step_memory *memory) {
    const shapecut_step *step = memory->owner;
    for (size_t i = 0; i < step->program.tensor_count; i++) {
        const sc_step_tensor *tensor = &step->tensors.items[i];
        if (step->program.tensors[i].role == SHAPECUT_CACHE && !has_positions(&step->program.tensors[i]))
            SC_TRY(buffers->device->driver->fill(buffers->device, tensor->data, 0, tensor->bytes,
                                                 buffers->stream));
    }
    return SHAPECUT_OK;
}

void sc_step_memory_free(sc_step_memory *memory) {
    shapecut_step_destroy(memory->owner);
    shapecut_close(memory->context);
    sc_buffer_free(&memory->formats);
    *memory = (sc_step_memory){0};
}

shapecut_status sc_step_memory_lend(const sc_step_memory *memory, shapecut_context *context,
                                    shapecut_step **step) {
    const shapecut_step *owner = memory->owner;
    SC_TRY(create(context, owner->program.text, owner->sequences, owner->sizes[SC_HISTORY], step));
    for (size_t i = 0; i < owner->program.tensor_count; i++) {
        const sc_program_tensor *declared = &owner->program.tensors[i];
        const shapecut_tensor tensor = sc_step_tensors_get(&owner->tensors, i);
        if (declared->role != SHAPECUT_CONSTANT && declared->role != SHAPECUT_VIEW)
            SC_TRY(shapecut_step_bind(*step, declared->name, &tensor));
    }
    return shapecut_step_allocate(*step);
}

static int ascending(const void *first, const void *second) {
    const int32_t a = *(const int32_t *)first, b = *(const int32_t *)second;
    return (a > b) - (a < b);
}

static shapecut_status add_distinct(const sc_buffers *buffers, const sc_step_tensor *tensor,
                                    size_t *distinct) {
    const size_t count = tensor->bytes / sizeof(int32_t);
    int32_t *ids = sc_allocate(count, sizeof *ids);
    const shapecut_status status = buffers->device->driver->copy(buffers->device, ids, tensor->data,
                                                                 tensor->bytes, SC_DOWNLOAD, buffers->stream);
    qsort(ids, count, sizeof *ids, ascending);
    for (size_t i = 0; i < count; i++)
        *distinct += i == 0 || ids[i] != ids[i - 1];
    free(ids);
    return status;
}

shapecut_status sc_step_memory_count_ids(const sc_buffers *buffers, const sc_step_memory *memory,
                                         double *mean) {
    const shapecut_step *step = memory->owner;
    size_t tensors = 0, distinct = 0;
    for (size_t i = 0; i < step->program.tensor_count; i++) {
        const sc_step_tensor *tensor = &step->tensors.items[i];
        if (step->program.tensors[i].role != SHAPECUT_ACTIVATION || !sc_format_is_integer(&tensor->format))
            continue;
        SC_TRY(add_distinct(buffers, tensor, &distinct));
        tensors++;
    }
    *mean = tensors ? (double)distinct / (double)tensors : 0;
    return SHAPECUT_OK;
}
