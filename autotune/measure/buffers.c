#include "autotune/measure/buffers.h"

#include "autotune/measure/draw.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    NAN_BYTE = 0xFF, /* in every float type */
    PADDING = 1024,  /* the least after an input, and the alignment of its copies */
    SAMPLE_VALUES = 32768,
    SAMPLE_BLOCKS = 320, /* at least, so that rows of one block still differ */
};

shapecut_status sc_buffers_open(const char *device, const sc_strings *template_folders, sc_buffers *buffers) {
    const shapecut_options options = {sizeof options, device, .no_builtin_pack = 1};
    SC_TRY(shapecut_open(&options, &buffers->context));
    buffers->device = &buffers->context->device;
    snprintf(buffers->device_option, sizeof buffers->device_option, "%s:%d", buffers->device->driver->name,
             buffers->device->index);
    SC_TRY(buffers->device->driver->stream_create(buffers->device, &buffers->stream));
    return sc_generator_open(template_folders, &buffers->generator);
}

void sc_buffers_share(sc_buffers *owner, sc_buffers *buffers) {
    *buffers = (sc_buffers){owner, owner->generator, owner->context, owner->device, .stream = owner->stream};
}

shapecut_status sc_buffers_open_context(const sc_buffers *buffers, shapecut_context **context) {
    const shapecut_options options = {sizeof options, buffers->device_option, .no_builtin_pack = 1};
    return shapecut_open(&options, context);
}

void sc_buffers_close(sc_buffers *buffers) {
    for (size_t i = 0; i < buffers->samples.count; i++) {
        free(buffers->samples.items[i].blocks);
        free(buffers->samples.items[i].values);
    }
    free(buffers->samples.items);
    sc_draw_sets_free(buffers->draws);
    for (int area = 0; area < SC_AREA_COUNT; area++)
        if (buffers->areas[area].memory)
            buffers->device->driver->release(buffers->device, buffers->areas[area].memory);
    if (buffers->owner)
        *buffers = (sc_buffers){0};
    if (buffers->stream)
        buffers->device->driver->stream_destroy(buffers->device, buffers->stream);
    if (buffers->generator)
        sc_generator_close(buffers->generator);
    shapecut_close(buffers->context);
    *buffers = (sc_buffers){0};
}

static size_t round_up(size_t bytes, size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

shapecut_status sc_buffers_reserve(sc_buffers *buffers, sc_area area, size_t bytes, char **memory) {
    const sc_device *device = buffers->device;
    if (buffers->exact || !buffers->areas[area].memory || bytes > buffers->areas[area].bytes) {
        SC_TRY(device->driver->synchronise(device, buffers->stream));
        device->driver->release(device, buffers->areas[area].memory);
        buffers->areas[area].memory = NULL;
        /* Coarse sizes spare the next problem a new allocation. */
        const size_t size = buffers->exact ? bytes : round_up(bytes + 1, bytes >> 28 ? 1 << 28 : 1 << 21);
        void *allocated = NULL;
        const shapecut_status status = device->driver->allocate(device, size, &allocated);
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "allocating %zu MB on %s", size / 1000000, device->name);
        buffers->areas[area].memory = allocated;
        buffers->areas[area].bytes = size;
    }
    *memory = buffers->areas[area].memory;
    return SHAPECUT_OK;
}

shapecut_status sc_buffers_input(sc_buffers *buffers, sc_area area, size_t bytes, size_t copies,
                                 sc_input *input) {
    const size_t stride = buffers->exact && copies == 1 ? bytes : round_up(bytes + PADDING, PADDING);
    *input = (sc_input){.bytes = bytes, .copies = copies, .stride = stride};
    SC_TRY(sc_buffers_reserve(buffers, area, stride * copies, &input->memory));
    if (stride == bytes)
        return SHAPECUT_OK;
    return buffers->device->driver->fill(buffers->device, input->memory + bytes, NAN_BYTE, stride - bytes,
                                         buffers->stream);
}

/* Repeats the first `done` bytes until there are `total`, doubling them each time. */
static shapecut_status repeat(const sc_buffers *buffers, char *memory, size_t done, size_t total) {
    for (; done < total; done *= 2)
        SC_TRY(buffers->device->driver->copy(buffers->device, memory + done, memory,
                                             done < total - done ? done : total - done, SC_ON_DEVICE,
                                             buffers->stream));
    return SHAPECUT_OK;
}

shapecut_status sc_buffers_upload(const sc_buffers *buffers, const sc_input *input, const void *pattern,
                                  size_t bytes) {
    if (!input->bytes)
        return SHAPECUT_OK;
    if (bytes > input->bytes)
        bytes = input->bytes;
    SC_TRY(buffers->device->driver->copy(buffers->device, input->memory, pattern, bytes, SC_UPLOAD,
                                         buffers->stream));
    return sc_buffers_spread(buffers, input, bytes);
}

shapecut_status sc_buffers_spread(const sc_buffers *buffers, const sc_input *input, size_t bytes) {
    SC_TRY(repeat(buffers, input->memory, bytes, input->bytes));
    return repeat(buffers, input->memory, input->stride, input->stride * input->copies);
}

static shapecut_status draw_sample(sc_generator *generator, sc_sample *sample) {
    const sc_format *format = &sample->format;
    sample->count = SAMPLE_VALUES / format->block_elements;
    if (sample->count < SAMPLE_BLOCKS)
        sample->count = SAMPLE_BLOCKS;
    const size_t values = sample->count * format->block_elements;
    sample->blocks = sc_allocate(sample->count, format->block_bytes);
    sample->values = sc_allocate(values, sizeof(double));
    SC_TRY(sc_generator_sample(generator, format, 1, sample->count, sample->blocks, sample->values));
    double squares = 0;
    for (size_t i = 0; i < values; i++)
        squares += sample->values[i] * sample->values[i];
    sample->rms = sqrt(squares / (double)values);
    if (!isfinite(sample->rms) || sample->rms == 0)
        return sc_invalid("the random blocks of %s are all zero, or not all finite", format->name);
    return SHAPECUT_OK;
}

shapecut_status sc_buffers_sample(sc_buffers *buffers, const sc_format *format, sc_sample *sample) {
    buffers = buffers->owner ? buffers->owner : buffers;
    for (size_t i = 0; i < buffers->samples.count; i++)
        if (strcmp(buffers->samples.items[i].format.name, format->name) == 0) {
            *sample = buffers->samples.items[i];
            return SHAPECUT_OK;
        }
    *sample = (sc_sample){.format = *format};
    const shapecut_status status = draw_sample(buffers->generator, sample);
    if (status == SHAPECUT_OK) {
        *SC_PUSH(&buffers->samples) = *sample;
    } else {
        free(sample->blocks);
        free(sample->values);
    }
    return status;
}
