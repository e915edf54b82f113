#include "autotune/measure/sparse.h"

#include "autotune/measure/floats.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* An operand up to this size is read whole. Of a larger one, each variant would take seconds, so only the
     * windows that should have changed are. */
    MOST_READ_BYTES = 16 << 20,
    WHOLE_WINDOW = 1 << 20, /* elements */
    PART_WINDOW = 1 << 13,
};

typedef struct {
    const sc_sparse *sparse;
    double rms;
    size_t change; /* the next one, counting on through the repeats of what the reference saw */
    unsigned char *got, *before;
    char *fault;
    size_t room;
} checker;

static size_t next_changed(const checker *check) {
    const sc_changes *changes = check->sparse->changes;
    if (!changes->count)
        return SIZE_MAX;
    return check->change / changes->count * check->sparse->size->seen +
           changes->items[check->change % changes->count].index;
}

static void recall(const sc_sparse *sparse, size_t first, size_t count, unsigned char *to) {
    const sc_operand_size *size = sparse->size;
    const size_t width = size->format.block_bytes;
    for (size_t done = 0; done < count;) {
        const size_t within = (first + done) % size->seen, place = within % size->period;
        size_t run = size->period - place < size->seen - within ? size->period - place : size->seen - within;
        run = run < count - done ? run : count - done;
        memcpy(to + done * width, sparse->initial + place * width, run * width);
        done += run;
    }
}

static void check_change(checker *check, size_t first) {
    const sc_sparse *sparse = check->sparse;
    const sc_format *format = &sparse->size->format;
    const size_t index = next_changed(check), offset = (index - first) * format->block_bytes;
    double got = 0, expected = sparse->changes->items[check->change % sparse->changes->count].value;
    sc_floats_read(format, check->got + offset, 1, &got);
    if (sparse->slack == 0)
        sc_floats_write_nearest(format, &expected, 1, NULL);
    if (!(fabs(got - expected) <= sparse->slack * (fabs(expected) + check->rms)))
        snprintf(check->fault, check->room, "element %zu of %s is %g, not %g", index, sparse->name, got,
                 expected);
    memcpy(check->before + offset, check->got + offset, format->block_bytes);
}

static shapecut_status check_window(const sc_buffers *buffers, checker *check, size_t first, size_t count) {
    const sc_sparse *sparse = check->sparse;
    const size_t width = sparse->size->format.block_bytes;
    SC_TRY(buffers->device->driver->copy(buffers->device, check->got, sparse->memory + first * width,
                                         count * width, SC_DOWNLOAD, buffers->stream));
    recall(sparse, first, count, check->before);
    for (; !*check->fault && next_changed(check) < first + count; check->change++)
        check_change(check, first);
    if (*check->fault || memcmp(check->got, check->before, count * width) == 0)
        return SHAPECUT_OK;
    size_t byte = 0;
    while (check->got[byte] == check->before[byte])
        byte++;
    snprintf(check->fault, check->room, "it overwrote element %zu of %s, which should stay as it was",
             first + byte / width, sparse->name);
    return SHAPECUT_OK;
}

static double rms_of(const sc_changes *changes) {
    double squares = 0;
    for (size_t i = 0; i < changes->count; i++)
        squares += changes->items[i].value * changes->items[i].value;
    return changes->count ? sqrt(squares / (double)changes->count) : 0;
}

shapecut_status sc_sparse_check(const sc_buffers *buffers, const sc_sparse *sparse, char *fault,
                                size_t room) {
    const size_t length = sparse->size->length, width = sparse->size->format.block_bytes;
    const bool whole = length * width <= MOST_READ_BYTES;
    const size_t window = whole ? WHOLE_WINDOW : PART_WINDOW, most = window < length ? window : length;
    unsigned char *bytes = sc_allocate(2 * most, width);
    checker check = {sparse, rms_of(sparse->changes), 0, bytes, bytes + most * width, .room = room};
    check.fault = fault;
    shapecut_status status = SHAPECUT_OK;
    for (size_t first = 0; status == SHAPECUT_OK && !*fault && first < length; first += window)
        if (whole || next_changed(&check) < first + window)
            status = check_window(buffers, &check, first, window < length - first ? window : length - first);
    free(bytes);
    return status;
}
