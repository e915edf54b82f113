#include "runtime/step/import.h"

#include "runtime/step/source.h"

static shapecut_status allocate(const sc_device *device, size_t bytes, void **memory) {
    const shapecut_status status = device->driver->allocate(device, bytes, memory);
    if (status == SHAPECUT_ERROR_NO_MEMORY)
        return sc_fail(status, "%s has no room for the %zu bytes that an import holds", device->name, bytes);
    return status;
}

shapecut_status sc_import_hold(shapecut_step *step, size_t source, const void *data, sc_direction direction,
                               void *stream, bool *complete) {
    const sc_device *device = &step->context->device;
    const sc_program_import *import = sc_program_import_of(&step->program, source);
    const size_t bytes = sc_source_bytes(&step->tensors, source);
    void *copy = NULL;
    SC_TRY(allocate(device, bytes, &copy));
    shapecut_status status = device->driver->copy(device, copy, data, bytes, direction, stream);
    if (status == SHAPECUT_OK)
        status = device->driver->synchronise(device, stream);
    if (status != SHAPECUT_OK) {
        device->driver->release(device, copy);
        return status;
    }
    sc_import_release(step, source, 1);
    step->held[source] = copy;
    *complete = true;
    for (size_t i = import->first_source; i < import->first_source + import->source_count; i++) {
        sc_step_await(step, i, !step->held[i]);
        *complete &= step->held[i] != NULL;
    }
    return SHAPECUT_OK;
}

void sc_import_release(shapecut_step *step, size_t first_source, size_t count) {
    const sc_device *device = &step->context->device;
    for (size_t i = first_source; step->held && i < first_source + count; i++) {
        if (step->held[i])
            device->driver->release(device, step->held[i]);
        step->held[i] = NULL;
    }
}

shapecut_status sc_step_launch_once(const shapecut_step *step, const char *problem,
                                    const shapecut_argument *arguments, size_t count, void *stream) {
    shapecut_plan *plan = NULL;
    SC_TRY(shapecut_plan_op(step->context, problem, arguments, count, NULL, &plan));
    const shapecut_status status = shapecut_run(plan, arguments, count, stream);
    shapecut_plan_destroy(plan);
    return status;
}

static shapecut_status launch(const shapecut_step *step, const sc_program_import *import,
                              const shapecut_tensor *rows, void *flags, void *stream) {
    const shapecut_tensor flaws = {sizeof flaws, flags, "i32", 1, {(int64_t)import->flaw_count}, {1}};
    shapecut_tensor tensors[SC_MAX_OPERANDS];
    shapecut_argument arguments[SC_MAX_OPERANDS + 2];
    size_t count = 0;
    for (; count < import->source_count; count++) {
        const size_t index = import->first_source + count;
        const sc_program_source *source = &step->program.sources[index];
        tensors[count] = sc_source_tensor(&step->tensors, index);
        tensors[count].data = step->held[index];
        arguments[count] = (shapecut_argument)SHAPECUT_OPERAND(source->operand, &tensors[count]);
    }
    arguments[count++] = (shapecut_argument)SHAPECUT_OPERAND("to", rows);
    if (import->flaw_count)
        arguments[count++] = (shapecut_argument)SHAPECUT_OPERAND("flaws", &flaws);
    return sc_step_launch_once(step, import->problem, arguments, count, stream);
}

static shapecut_status launch_and_check(const shapecut_step *step, const sc_program_import *import,
                                        const shapecut_tensor *rows, void *flags, void *stream) {
    const sc_device *device = &step->context->device;
    int32_t found[SC_PROGRAM_MAX_FLAWS] = {0};
    SC_TRY(device->driver->copy(device, flags, found, sizeof found, SC_UPLOAD, stream));
    SC_TRY(launch(step, import, rows, flags, stream));
    SC_TRY(device->driver->copy(device, found, flags, sizeof found, SC_DOWNLOAD, stream));
    SC_TRY(device->driver->synchronise(device, stream));
    for (size_t i = 0; i < import->flaw_count; i++)
        if (found[i])
            return sc_invalid("%.200s", import->flaws[i]);
    return SHAPECUT_OK;
}

shapecut_status sc_import_run(shapecut_step *step, const sc_program_import *import,
                              const shapecut_tensor *rows, void *stream) {
    const sc_device *device = &step->context->device;
    void *flags = NULL;
    shapecut_status status = allocate(device, SC_PROGRAM_MAX_FLAWS * sizeof(int32_t), &flags);
    if (status == SHAPECUT_OK) {
        status = launch_and_check(step, import, rows, flags, stream);
        device->driver->release(device, flags);
    }
    sc_import_release(step, import->first_source, import->source_count);
    return status;
}
