/* Checks a source, and has it put in its weight. */
#include "runtime/step/import.h"
#include "runtime/step/misfit.h"
#include "runtime/step/transfer.h"

#include <inttypes.h>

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

/* The op writes the rows where they belong, and any repacking is then done in place. */
static shapecut_status run_import(sc_transfer *job, const sc_program_import *import) {
    shapecut_tensor rows = sc_step_tensors_get(&job->step->tensors, import->weight);
    rows.data = job->to;
    rows.shape[0] = import->rows;
    job->from = job->to;
    job->direction = SC_ON_DEVICE;
    SC_TRY(sc_import_run(job->step, import, &rows, job->stream));
    return sc_transfer_run(job);
}

static shapecut_status pack_or_keep_plain(sc_transfer *job, size_t source) {
    bool fitted = false;
    SC_TRY(sc_transfer_run(job));
    SC_TRY(sc_transfer_fitted(job, &fitted));
    if (fitted)
        return SHAPECUT_OK;
    SC_TRY(sc_misfit_keep_plain(job->step, job->step->program.sources[source].weight, job->stream));
    sc_transfer_aim(job, source);
    return sc_transfer_run(job);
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
    sc_transfer job = {step, .from = from.data, .direction = on_device ? SC_ON_DEVICE : SC_UPLOAD,
                       .stream = stream};
    sc_transfer_aim(&job, index);
    const sc_program_import *import = sc_program_import_of(&step->program, index);
    bool complete = true;
    if (import)
        SC_TRY(sc_import_hold(step, index, from.data, job.direction, stream, &complete));
    if (!complete)
        return SHAPECUT_OK;
    await_all(step, index, true);
    if (import)
        SC_TRY(run_import(&job, import));
    else
        SC_TRY(job.loading.packs ? pack_or_keep_plain(&job, index) : sc_transfer_run(&job));
    SC_TRY(device->driver->synchronise(device, stream));
    await_all(step, index, false);
    if (!step->awaited_count)
        sc_transfer_release_staging(step);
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
