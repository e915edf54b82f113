#include "runtime/step/misfit.h"

#include "runtime/step/transfer.h"

#include <inttypes.h>

static shapecut_status restore_loaded(shapecut_step *step, size_t index, char *plain, void *stream) {
    const sc_program_tensor *declared = &step->program.tensors[index];
    const sc_step_tensor *weight = &step->tensors.items[index];
    for (size_t i = declared->first_source; i < declared->first_source + declared->source_count; i++) {
        const int64_t first = step->program.sources[i].first_row * weight->strides[0];
        sc_transfer job = {step, .stream = stream};
        sc_transfer_aim(&job, i);
        if (!step->awaited[i])
            SC_TRY(sc_transfer_restore(&job, plain + sc_format_bytes(&weight->plain, first)));
    }
    return step->context->device.driver->synchronise(&step->context->device, stream);
}

static shapecut_status move(shapecut_step *step, size_t index, void *stream) {
    const sc_device *device = &step->context->device;
    const char *name = step->program.tensors[index].name;
    sc_step_tensor *weight = &step->tensors.items[index], plain = *weight;
    if (weight->bound || !weight->data)
        return sc_invalid("its values do not fit in %s, so %s must stay in %s; leave that weight's memory to "
                          "shapecut_step_allocate",
                          weight->format.name, name, weight->plain.name);
    sc_step_tensor_make_plain(&plain);
    shapecut_status status = device->driver->allocate(device, plain.bytes, &plain.data);
    if (status != SHAPECUT_OK)
        return sc_fail_at(status, "%s does not fit in %s, and needs %" PRIu64 " bytes more", name,
                          weight->format.name, plain.bytes);
    status = restore_loaded(step, index, plain.data, stream);
    if (status != SHAPECUT_OK) {
        device->driver->release(device, plain.data);
        return status;
    }
    sc_step_forget_graphs(step);
    step->apart[step->apart_count++] = plain.data;
    *weight = plain;
    return SHAPECUT_OK;
}

/* The matrices of one op must have one format. Gives a packed one that is read with a plain one, if there is
 * any. */
static const sc_program_argument *find_stranded(const shapecut_step *step) {
    const sc_program *program = &step->program;
    for (const sc_program_op *op = program->ops; op < program->ops + program->op_count; op++) {
        const sc_program_argument *packed = NULL;
        bool has_plain = false;
        for (size_t i = op->first_argument; i < op->first_argument + op->argument_count; i++) {
            const sc_program_argument *argument = &program->arguments[i];
            if (argument->kind != SC_TENSOR_ARGUMENT || !program->tensors[argument->tensor].lossless)
                continue;
            if (step->tensors.items[argument->tensor].packs)
                packed = argument;
            else
                has_plain = true;
        }
        if (packed && has_plain)
            return packed;
    }
    return NULL;
}

shapecut_status sc_misfit_keep_plain(shapecut_step *step, size_t weight, void *stream) {
    SC_TRY(move(step, weight, stream));
    for (const sc_program_argument *other; (other = find_stranded(step));)
        SC_TRY(move(step, other->tensor, stream));
    return SHAPECUT_OK;
}
