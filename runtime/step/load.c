/* A source goes to its weight a chunk of rows at a time, back and forth between the two halves of a staging
 * buffer. So loading never needs a second copy of a large tensor. */
#include "runtime/step/import.h"
#include "runtime/step/source.h"

#include <inttypes.h>

typedef struct {
    shapecut_step *step;
    sc_loading loading;
    const char *from;
    char *to;
    sc_direction direction;
    bool stages_input; /* kernels cannot read it where it is */
    size_t half;       /* of the staging buffer, after which lies the addend */
    void *stream;
} transfer;

/* Moves on to the half of the staging buffer that the chunk is not in. */
static shapecut_tensor spare(const transfer *job, const shapecut_tensor *chunk, const char *type) {
    shapecut_tensor other = *chunk;
    other.data = (char *)job->step->staging + (chunk->data == job->step->staging ? job->half : 0);
    other.type = type;
    return other;
}

static shapecut_status add_to(const transfer *job, const shapecut_tensor *chunk) {
    const sc_device *device = &job->step->context->device;
    shapecut_tensor everywhere = *chunk;
    everywhere.data = (char *)job->step->staging + 2 * job->half;
    everywhere.strides[0] = everywhere.strides[1] = 0;
    SC_TRY(device->driver->copy(device, everywhere.data, &(float){(float)job->loading.addend}, sizeof(float),
                                SC_UPLOAD, job->stream));
    return shapecut_add(job->step->context, chunk, &everywhere, chunk, job->stream);
}

static shapecut_status repack(const transfer *job, const shapecut_tensor *from, const shapecut_tensor *to) {
    const shapecut_argument arguments[] = {SHAPECUT_OPERAND("from", from), SHAPECUT_OPERAND("to", to)};
    const char *problem = sc_loading_has_tails(&job->loading) ? "repack tails=1" : "repack";
    return sc_step_launch_once(job->step, problem, arguments, SC_COUNT(arguments), job->stream);
}

static shapecut_status convert(const transfer *job, shapecut_tensor *chunk, shapecut_tensor to) {
    SC_TRY(shapecut_copy(job->step->context, chunk, &to, job->stream));
    *chunk = to;
    return SHAPECUT_OK;
}

static shapecut_status load_chunk(const transfer *job, int64_t first, int64_t rows) {
    const sc_loading *loading = &job->loading;
    const sc_device *device = &job->step->context->device;
    const int64_t length = loading->length;
    shapecut_tensor chunk = {
        sizeof chunk,        (void *)(job->from + sc_format_bytes(loading->from, first * length)),
        loading->from->name, 2,
        {rows, length},      {length, 1}};
    const shapecut_tensor place = {sizeof place,      job->to + sc_format_bytes(loading->to, first * length),
                                   loading->to->name, 2,
                                   {rows, length},    {length, 1}};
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
        SC_TRY(convert(job, &chunk, loading->repacks ? spare(job, &chunk, place.type) : place));
    return loading->repacks ? repack(job, &chunk, &place) : SHAPECUT_OK;
}

static void release_staging(shapecut_step *step) {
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
    release_staging(step);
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

static shapecut_status load_chunks(transfer *job) {
    const sc_loading *loading = &job->loading;
    const uint64_t unit = loading->repacks ? loading->to->tile_rows : 1;
    const uint64_t row_bytes = larger(larger(sc_format_bytes(loading->from, loading->length),
                                             sc_format_bytes(loading->to, loading->length)),
                                      loading->addend != 0 ? (uint64_t)loading->length * sizeof(float) : 1);
    const int64_t most = (int64_t)larger(job->step->chunk_bytes / row_bytes / unit * unit, unit);
    job->half = sc_step_align((uint64_t)(loading->rows < most ? loading->rows : most) * row_bytes);
    SC_TRY(reserve_staging(job->step, 2 * job->half + sizeof(float)));
    for (int64_t first = 0; first < loading->rows; first += most)
        SC_TRY(load_chunk(job, first, loading->rows - first < most ? loading->rows - first : most));
    return SHAPECUT_OK;
}

/* Checks the source against the program, and that the weight can take it. */
static shapecut_status check(const shapecut_step *step, size_t index, const shapecut_tensor *given,
                             shapecut_tensor *from) {
    const sc_program_source *source = &step->program.sources[index];
    const shapecut_tensor weight = sc_step_tensors_get(&step->tensors, source->weight);
    const shapecut_tensor wanted = sc_source_tensor(&step->tensors, index);
    sc_view view;
    SC_TRY(sc_tensor_match(given, &wanted, &step->tensors.source_formats[index], from, &view));
    if (!sc_view_rows(&view, SC_VIEW_DIMS, &(int64_t){0}))
        return sc_invalid("the tensor must be dense");
    SC_TRY(sc_view_of("the weight", &weight, &step->tensors.items[source->weight].format, &view));
    if (!weight.data || !sc_view_rows(&view, SC_VIEW_DIMS, &(int64_t){0}))
        return sc_invalid("the weight %s has no dense memory; bind some, or call shapecut_step_allocate",
                          step->program.tensors[source->weight].name);
    return SHAPECUT_OK;
}

/* A source that lies exactly where its rows belong, in as many bytes, is changed in place. */
static shapecut_status run(transfer *job) {
    const sc_loading *loading = &job->loading;
    const sc_device *device = &job->step->context->device;
    const uint64_t from_bytes = sc_format_bytes(loading->from, loading->rows * loading->length);
    const uint64_t to_bytes = sc_format_bytes(loading->to, loading->rows * loading->length);
    const uintptr_t from = (uintptr_t)job->from, to = (uintptr_t)job->to;
    const bool overlaps = job->direction == SC_ON_DEVICE && from < to + to_bytes && to < from + from_bytes;
    if (overlaps && (from != to || from_bytes != to_bytes))
        return sc_invalid("the tensor overlaps its weight, but is not the very same bytes");
    job->stages_input = overlaps || job->direction == SC_UPLOAD;
    if (loading->converts || loading->repacks)
        return load_chunks(job);
    return overlaps ? SHAPECUT_OK
                    : device->driver->copy(device, job->to, job->from, to_bytes, job->direction, job->stream);
}

/* The op writes the rows where they belong, and any repacking is then done in place. */
static shapecut_status run_import(transfer *job, const sc_program_import *import) {
    shapecut_tensor rows = sc_step_tensors_get(&job->step->tensors, import->weight);
    rows.data = job->to;
    rows.shape[0] = import->rows;
    job->from = job->to;
    job->direction = SC_ON_DEVICE;
    SC_TRY(sc_import_run(job->step, import, &rows, job->stream));
    return run(job);
}

static void await_all(shapecut_step *step, size_t index, bool awaited) {
    const sc_program_import *import = sc_program_import_of(&step->program, index);
    for (size_t i = 0; i < (import ? import->source_count : 1); i++)
        sc_step_await(step, import ? import->first_source + i : index, awaited);
}

static shapecut_status load(shapecut_step *step, size_t index, const shapecut_tensor *given, bool on_device,
                            void *stream) {
    const sc_device *device = &step->context->device;
    shapecut_tensor from;
    SC_TRY(check(step, index, given, &from));
    SC_TRY(sc_device_check_waitable(device, stream, "loading"));
    transfer job = {step, sc_loading_of(&step->tensors, index), from.data,
                    .direction = on_device ? SC_ON_DEVICE : SC_UPLOAD, .stream = stream};
    job.to = (char *)step->tensors.items[step->program.sources[index].weight].data + job.loading.offset;
    const sc_program_import *import = sc_program_import_of(&step->program, index);
    bool complete = true;
    if (import)
        SC_TRY(sc_import_hold(step, index, from.data, job.direction, stream, &complete));
    if (!complete)
        return SHAPECUT_OK;
    await_all(step, index, true);
    SC_TRY(import ? run_import(&job, import) : run(&job));
    SC_TRY(device->driver->synchronise(device, stream));
    await_all(step, index, false);
    if (!step->awaited_count)
        release_staging(step);
    return SHAPECUT_OK;
}

shapecut_status shapecut_step_load(shapecut_step *step, size_t index, const shapecut_tensor *from,
                                   int64_t memory, void *stream) {
    if (!step)
        return sc_invalid("the step is NULL");
    if (index >= step->program.source_count)
        return sc_invalid("the step has %zu sources, so none has the index %zu", step->program.source_count,
                          index);
    if (memory != SHAPECUT_HOST_MEMORY && memory != SHAPECUT_DEVICE_MEMORY)
        return sc_invalid("memory=%" PRId64 " is not a shapecut_memory", memory);
    const shapecut_status status = load(step, index, from, memory == SHAPECUT_DEVICE_MEMORY, stream);
    return status == SHAPECUT_OK ? status
                                 : sc_fail_at(status, "loading %s", step->program.sources[index].name);
}
