#include "runtime/step/transfer.h"

#include "runtime/step/import.h"

#include <stdio.h>

/* Moves on to the half of the staging buffer that the chunk is not in. */
static shapecut_tensor spare(const sc_transfer *job, const shapecut_tensor *chunk, const char *type) {
    shapecut_tensor other = *chunk;
    other.data = (char *)job->step->staging + (chunk->data == job->step->staging ? job->half : 0);
    other.type = type;
    return other;
}

static shapecut_status add_to(const sc_transfer *job, const shapecut_tensor *chunk) {
    const sc_device *device = &job->step->context->device;
    shapecut_tensor everywhere = *chunk;
    everywhere.data = (char *)job->step->staging + 2 * job->half;
    everywhere.strides[0] = everywhere.strides[1] = 0;
    SC_TRY(device->driver->copy(device, everywhere.data, &(float){(float)job->loading.addend}, sizeof(float),
                                SC_UPLOAD, job->stream));
    return shapecut_add(job->step->context, chunk, &everywhere, chunk, job->stream);
}

static shapecut_status repack(const sc_transfer *job, const shapecut_tensor *from, const shapecut_tensor *to,
                              bool inverse) {
    const shapecut_argument arguments[] = {SHAPECUT_OPERAND("from", from), SHAPECUT_OPERAND("to", to),
                                           SHAPECUT_SCALAR("inverse", inverse)};
    const char *problem = sc_loading_has_tails(&job->loading) ? "repack tails=1" : "repack";
    return sc_step_launch_once(job->step, problem, arguments, SC_COUNT(arguments), job->stream);
}

static shapecut_status convert(const sc_transfer *job, shapecut_tensor *chunk, shapecut_tensor to) {
    SC_TRY(shapecut_copy(job->step->context, chunk, &to, job->stream));
    *chunk = to;
    return SHAPECUT_OK;
}

static void *flaw_of(const sc_transfer *job) {
    return (char *)job->step->staging + 2 * job->half + sizeof(float);
}

static shapecut_status pack(const sc_transfer *job, shapecut_tensor *chunk, shapecut_tensor to) {
    const shapecut_tensor flaws = {sizeof flaws, flaw_of(job), "i32", 1, {1}, {1}};
    const shapecut_argument arguments[] = {SHAPECUT_OPERAND("from", chunk), SHAPECUT_OPERAND("to", &to),
                                           SHAPECUT_OPERAND("flaws", &flaws)};
    char op[2 * SC_WORD_BYTES];
    snprintf(op, sizeof op, "import_%s", chunk->type);
    SC_TRY(sc_step_launch_once(job->step, op, arguments, SC_COUNT(arguments), job->stream));
    *chunk = to;
    return SHAPECUT_OK;
}

static shapecut_tensor rows_of(const char *matrix, const sc_format *format, int64_t length, int64_t first,
                               int64_t rows) {
    void *data = (void *)(matrix + sc_format_bytes(format, first * length));
    return (shapecut_tensor){sizeof(shapecut_tensor), data, format->name, 2, {rows, length}, {length, 1}};
}

static shapecut_status load_chunk(const sc_transfer *job, int64_t first, int64_t rows) {
    const sc_loading *loading = &job->loading;
    const sc_device *device = &job->step->context->device;
    const int64_t length = loading->length;
    shapecut_tensor chunk = rows_of(job->from, loading->from, length, first, rows);
    const shapecut_tensor place = rows_of(job->to, loading->to, length, first, rows);
    if (job->stages_input) {
        SC_TRY(device->driver->copy(device, job->step->staging, chunk.data,
                                    sc_format_bytes(loading->from, rows * length), job->direction,
                                    job->stream));
        chunk.data = job->step->staging;
    }
    if (loading->addend != 0) {
        SC_TRY(convert(job, &chunk, spare(job, &chunk, "f32")));
        SC_TRY(add_to(job, &chunk));
    }
    if (loading->converts)
        SC_TRY(convert(job, &chunk,
                       loading->packs || loading->repacks ? spare(job, &chunk, loading->converted->name)
                                                          : place));
    if (loading->packs)
        SC_TRY(pack(job, &chunk, loading->repacks ? spare(job, &chunk, place.type) : place));
    return loading->repacks ? repack(job, &chunk, &place, false) : SHAPECUT_OK;
}

static shapecut_status restore_chunk(const sc_transfer *job, int64_t first, int64_t rows) {
    const sc_loading *loading = &job->loading;
    const shapecut_tensor packed = rows_of(job->from, loading->to, loading->length, first, rows);
    shapecut_tensor native = loading->repacks ? spare(job, &packed, packed.type) : packed;
    if (loading->repacks)
        SC_TRY(repack(job, &packed, &native, true));
    return convert(job, &native, rows_of(job->to, loading->converted, loading->length, first, rows));
}

void sc_transfer_release_staging(shapecut_step *step) {
    const sc_device *device = &step->context->device;
    if (step->staging)
        device->driver->release(device, step->staging);
    step->staging = NULL;
    step->staging_bytes = 0;
}

static shapecut_status reserve_staging(shapecut_step *step, size_t bytes) {
    const sc_device *device = &step->context->device;
    void *memory = NULL;
    if (bytes <= step->staging_bytes)
        return SHAPECUT_OK;
    sc_transfer_release_staging(step);
    const shapecut_status status = device->driver->allocate(device, bytes, &memory);
    if (status == SHAPECUT_ERROR_NO_MEMORY)
        return sc_fail(status, "%s has no room for a staging buffer of %zu bytes", device->name, bytes);
    SC_TRY(status);
    step->staging = memory;
    step->staging_bytes = bytes;
    return SHAPECUT_OK;
}

static uint64_t larger(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static shapecut_status in_chunks(sc_transfer *job,
                                 shapecut_status (*move)(const sc_transfer *, int64_t, int64_t)) {
    const sc_loading *loading = &job->loading;
    const sc_device *device = &job->step->context->device;
    const sc_format *const formats[] = {loading->from, loading->converted, loading->to};
    const uint64_t unit = loading->repacks ? loading->to->tile_rows : 1;
    uint64_t row_bytes = loading->addend != 0 ? (uint64_t)loading->length * sizeof(float) : 1;
    for (size_t i = 0; i < SC_COUNT(formats); i++)
        row_bytes = larger(row_bytes, sc_format_bytes(formats[i], loading->length));
    const int64_t most = (int64_t)larger(job->step->chunk_bytes / row_bytes / unit * unit, unit);
    job->half = sc_step_align((uint64_t)(loading->rows < most ? loading->rows : most) * row_bytes);
    SC_TRY(reserve_staging(job->step, 2 * job->half + sizeof(float) + sizeof(int32_t)));
    if (loading->packs)
        SC_TRY(device->driver->copy(device, flaw_of(job), &(int32_t){0}, sizeof(int32_t), SC_UPLOAD,
                                    job->stream));
    for (int64_t first = 0; first < loading->rows; first += most)
        SC_TRY(move(job, first, loading->rows - first < most ? loading->rows - first : most));
    return SHAPECUT_OK;
}

void sc_transfer_aim(sc_transfer *job, size_t source) {
    const sc_step_tensors *tensors = &job->step->tensors;
    job->loading = sc_loading_of(tensors, source);
    job->to = (char *)tensors->items[tensors->program->sources[source].weight].data + job->loading.offset;
}

/* A source that lies exactly where its rows belong, in as many bytes, is changed in place. */
shapecut_status sc_transfer_run(sc_transfer *job) {
    const sc_loading *loading = &job->loading;
    const sc_device *device = &job->step->context->device;
    const uint64_t from_bytes = sc_format_bytes(loading->from, loading->rows * loading->length);
    const uint64_t to_bytes = sc_format_bytes(loading->to, loading->rows * loading->length);
    const uintptr_t from = (uintptr_t)job->from, to = (uintptr_t)job->to;
    const bool overlaps = job->direction == SC_ON_DEVICE && from < to + to_bytes && to < from + from_bytes;
    if (overlaps && (from != to || from_bytes != to_bytes))
        return sc_invalid("the tensor overlaps its weight, but is not the very same bytes");
    job->stages_input = overlaps || job->direction == SC_UPLOAD;
    if (loading->converts || loading->packs || loading->repacks)
        return in_chunks(job, load_chunk);
    return overlaps ? SHAPECUT_OK
                    : device->driver->copy(device, job->to, job->from, to_bytes, job->direction, job->stream);
}

shapecut_status sc_transfer_fitted(const sc_transfer *job, bool *fitted) {
    const sc_device *device = &job->step->context->device;
    int32_t flawed = 0;
    SC_TRY(device->driver->copy(device, &flawed, flaw_of(job), sizeof flawed, SC_DOWNLOAD, job->stream));
    SC_TRY(device->driver->synchronise(device, job->stream));
    *fitted = !flawed;
    return SHAPECUT_OK;
}

shapecut_status sc_transfer_restore(sc_transfer *job, char *plain) {
    job->from = job->to;
    job->to = plain;
    return in_chunks(job, restore_chunk);
}
