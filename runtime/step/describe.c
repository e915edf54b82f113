/* The public calls that say what a step holds. */
#include "runtime/base/sized.h"
#include "runtime/step/source.h"
#include "runtime/step/step.h"

#include <string.h>

static shapecut_status check_index(size_t index, size_t count, const char *what) {
    return index < count ? SHAPECUT_OK
                         : sc_invalid("the step has %zu %s, so none has the index %zu", count, what, index);
}

/* Both of a call's pointers, of which the second is to a struct that was first released with this last field.
 */
#define CHECK(step, type, last, info) \
    ((step) ? sc_check_sized(#type, info, SC_SIZE_THROUGH(type, last)) : sc_invalid("the step is NULL"))

shapecut_status shapecut_step_describe(const shapecut_step *step, shapecut_step_info *info) {
    SC_TRY(CHECK(step, shapecut_step_info, unbound_bytes, info));
    const sc_program *program = &step->program;
    const shapecut_step_info own = {
        .name = program->name,
        .program = program->text,
        .sequences = step->sequences,
        .context = step->sizes[SC_HISTORY],
        .rows = step->sizes[SC_ROWS_SIZE],
        .page_size = step->sizes[SC_CAPACITY],
        .pages = step->sizes[SC_POOLS],
        .vocabulary = program->vocabulary,
        .positions = program->positions,
        .stop = program->stop.items,
        .stop_count = program->stop.count,
        .tensor_count = program->tensor_count,
        .source_count = program->source_count,
        .setting_count = program->setting_count,
        .unbound_bytes = sc_step_tensors_all_unbound(&step->tensors),
    };
    sc_write_sized(&own, sizeof own, info);
    return SHAPECUT_OK;
}

shapecut_status shapecut_step_describe_tensor(const shapecut_step *step, size_t index,
                                              shapecut_tensor_info *info) {
    SC_TRY(CHECK(step, shapecut_tensor_info, source_count, info));
    SC_TRY(check_index(index, step->program.tensor_count, "tensors"));
    const sc_program_tensor *tensor = &step->program.tensors[index];
    const shapecut_tensor_info own = {
        .name = tensor->name,
        .role = tensor->role,
        .layout = step->tensors.items[index].repacked ? "repacked" : "native",
        .first_source = tensor->first_source,
        .source_count = tensor->source_count,
    };
    sc_write_sized(&own, sizeof own, info);
    return SHAPECUT_OK;
}

shapecut_status shapecut_step_describe_source(const shapecut_step *step, size_t index,
                                              shapecut_source_info *info) {
    SC_TRY(CHECK(step, shapecut_source_info, bytes, info));
    SC_TRY(check_index(index, step->program.source_count, "sources"));
    const sc_program_source *source = &step->program.sources[index];
    const sc_program_tensor *weight = &step->program.tensors[source->weight];
    const shapecut_tensor stored = sc_source_tensor(&step->tensors, index);
    const sc_program_import *import = sc_program_import_of(&step->program, index);
    shapecut_source_info own = {
        .name = source->name,
        .type = stored.type,
        .dims = stored.dims,
        .weight = weight->name,
        .first_row = source->first_row,
        .addend = weight->addend,
        .bytes = sc_source_bytes(&step->tensors, index),
        .imported_by = import ? import->problem : NULL,
    };
    memcpy(own.shape, stored.shape, sizeof own.shape);
    sc_write_sized(&own, sizeof own, info);
    return SHAPECUT_OK;
}

shapecut_status shapecut_step_describe_setting(const shapecut_step *step, size_t index,
                                               shapecut_setting_info *info) {
    SC_TRY(CHECK(step, shapecut_setting_info, value, info));
    SC_TRY(check_index(index, step->program.setting_count, "settings"));
    const sc_program_setting *setting = &step->program.settings[index];
    const shapecut_setting_info own = {.name = setting->name, .value = setting->value};
    sc_write_sized(&own, sizeof own, info);
    return SHAPECUT_OK;
}
