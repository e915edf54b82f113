#include "autotune/measure/buffers.h"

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

shapecut_status sc_lab_open(const char *device, const sc_strings *template_folders, sc_lab *lab) {
    const shapecut_options options = {sizeof options, device, .no_builtin_pack = 1};
    SC_TRY(shapecut_open(&options, &lab->context));
    lab->device = &lab->context->device;
    snprintf(lab->device_option, sizeof lab->device_option, "%s:%d", lab->device->driver->name,
             lab->device->index);
    SC_TRY(lab->device->driver->stream_create(lab->device, &lab->stream));
    return sc_generator_open(template_folders, &lab->generator);
}

void sc_lab_close(sc_lab *lab) {
    for (size_t i = 0; i < lab->samples.count; i++) {
        free(lab->samples.items[i].blocks);
        free(lab->samples.items[i].values);
    }
    free(lab->samples.items);
    for (sc_area area = 0; area < SC_AREA_COUNT; area++)
        if (lab->areas[area].memory)
            lab->device->driver->release(lab->device, lab->areas[area].memory);
    if (lab->stream)
        lab->device->driver->stream_destroy(lab->device, lab->stream);
    if (lab->generator)
        sc_generator_close(lab->generator);
    shapecut_close(lab->context);
    *lab = (sc_lab){0};
}

static size_t round_up(size_t bytes, size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

shapecut_status sc_lab_reserve(sc_lab *lab, sc_area area, size_t bytes, char **memory) {
    const sc_device *device = lab->device;
    if (lab->exact || !lab->areas[area].memory || bytes > lab->areas[area].bytes) {
        SC_TRY(device->driver->synchronise(device, lab->stream));
        device->driver->release(device, lab->areas[area].memory);
        lab->areas[area].memory = NULL;
        /* Coarse sizes spare the next problem a new allocation. */
        const size_t size = lab->exact ? bytes : round_up(bytes + 1, bytes >> 28 ? 1 << 28 : 1 << 21);
        void *allocated = NULL;
        const shapecut_status status = device->driver->allocate(device, size, &allocated);
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "allocating %zu MB on %s", size / 1000000, device->name);
        lab->areas[area].memory = allocated;
        lab->areas[area].bytes = size;
    }
    *memory = lab->areas[area].memory;
    return SHAPECUT_OK;
}

shapecut_status sc_lab_input(sc_lab *lab, sc_area area, size_t bytes, size_t copies, sc_input *input) {
    const size_t stride = lab->exact && copies == 1 ? bytes : round_up(bytes + PADDING, PADDING);
    *input = (sc_input){.bytes = bytes, .copies = copies, .stride = stride};
    SC_TRY(sc_lab_reserve(lab, area, stride * copies, &input->memory));
    if (stride == bytes)
        return SHAPECUT_OK;
    return lab->device->driver->fill(lab->device, input->memory + bytes, NAN_BYTE, stride - bytes,
                                     lab->stream);
}

/* Repeats the first `done` bytes until there are `total`, doubling them each time. */
static shapecut_status repeat(const sc_lab *lab, char *memory, size_t done, size_t total) {
    for (; done < total; done *= 2)
        SC_TRY(lab->device->driver->copy(lab->device, memory + done, memory,
                                         done < total - done ? done : total - done, SC_ON_DEVICE,
                                         lab->stream));
    return SHAPECUT_OK;
}

shapecut_status sc_lab_upload(const sc_lab *lab, const sc_input *input, const void *pattern, size_t bytes) {
    if (!input->bytes)
        return SHAPECUT_OK;
    if (bytes > input->bytes)
        bytes = input->bytes;
    SC_TRY(lab->device->driver->copy(lab->device, input->memory, pattern, bytes, SC_UPLOAD, lab->stream));
    SC_TRY(repeat(lab, input->memory, bytes, input->bytes));
    return repeat(lab, input->memory, input->stride, input->stride * input->copies);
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

shapecut_status sc_lab_sample(sc_lab *lab, const sc_format *format, sc_sample *sample) {
    for (size_t i = 0; i < lab->samples.count; i++)
        if (strcmp(lab->samples.items[i].format.name, format->name) == 0) {
            *sample = lab->samples.items[i];
            return SHAPECUT_OK;
        }
    *sample = (sc_sample){.format = *format};
    const shapecut_status status = draw_sample(lab->generator, sample);
    if (status == SHAPECUT_OK) {
        *SC_PUSH(&lab->samples) = *sample;
    } else {
        free(sample->blocks);
        free(sample->values);
    }
    return status;
}
