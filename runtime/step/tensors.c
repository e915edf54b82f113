#include "runtime/step/tensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_BYTES (UINT64_C(1) << 56)

/* A source's last dimension is its own only in a weight that has no other. */
static shapecut_status check_source(const sc_program_tensor *declared, const sc_step_tensor *weight,
                                    const sc_program_source *source, const sc_format *format) {
    const int64_t length = declared->dims > 1 ? weight->shape[declared->dims - 1] : source->rows;
    const int64_t own_length = source->operand ? source->shape[source->dims - 1] : length;
    if (source->operand)
        SC_TRY(sc_shape_check(source->dims, source->shape, &(uint64_t){0}));
    SC_TRY(sc_format_check_length(format, "the last dimension", own_length));
    SC_TRY(sc_format_check_length(&weight->format, "the last dimension", length));
    if (declared->repacked && declared->dims == 2 && source->rows % weight->format.tile_rows)
        return sc_invalid("it has %" PRId64 " rows, but repacked %s needs a multiple of %" PRIu32,
                          source->rows, weight->format.name, weight->format.tile_rows);
    return SHAPECUT_OK;
}

static shapecut_status check_tiles(const sc_program_tensor *declared, const sc_step_tensor *weight) {
    const sc_format *format = &weight->format;
    if (!format->tile_rows || !format->tile_length)
        return sc_invalid("%s has no repacked layout", format->name);
    if (declared->dims < 2 || weight->shape[declared->dims - 2] % format->tile_rows)
        return sc_invalid("repacked %s needs a multiple of %" PRIu32 " rows", format->name,
                          format->tile_rows);
    return SHAPECUT_OK;
}

static shapecut_status size_view(const sc_step_tensors *tensors, const sc_program_tensor *declared,
                                 sc_step_tensor *view) {
    const int64_t row = tensors->items[declared->parent].strides[0],
                  end = declared->offset + view->strides[0];
    if (end > row)
        return sc_invalid("it ends at element %" PRId64 ", but a row of %s has %" PRId64, end,
                          tensors->program->tensors[declared->parent].name, row);
    view->strides[0] = row;
    view->bytes = 0;
    return sc_format_check_length(&view->format, "offset", declared->offset);
}

static shapecut_status size_tensor(const sc_step_tensors *tensors, const sc_program_tensor *declared,
                                   const int64_t *sizes, sc_step_tensor *tensor) {
    uint64_t elements = 0;
    int64_t last = 0;
    for (int i = 0; i < declared->dims; i++) {
        const sc_extent *extent = &declared->shape[i];
        last = tensor->shape[i] = extent->size == SC_NONE ? extent->number : sizes[extent->size];
    }
    SC_TRY(sc_shape_check(declared->dims, tensor->shape, &elements));
    SC_TRY(sc_format_check_length(&tensor->format, "the last dimension", last));
    int64_t stride = (int64_t)elements;
    for (int i = 0; i < declared->dims; i++)
        tensor->strides[i] = stride /= tensor->shape[i];
    tensor->bytes = sc_format_bytes(&tensor->format, (int64_t)elements);
    if (declared->role == SHAPECUT_CONSTANT && tensor->bytes != elements * sizeof(sc_constant))
        return sc_invalid("a pack gives %s another size than 4 bytes", declared->type);
    if (declared->role == SHAPECUT_VIEW)
        return size_view(tensors, declared, tensor);
    return declared->repacked ? check_tiles(declared, tensor) : SHAPECUT_OK;
}

static shapecut_status make_one(sc_step_tensors *tensors, size_t index, const int64_t *sizes,
                                sc_format_finder find, const void *state) {
    const sc_program_tensor *declared = &tensors->program->tensors[index];
    sc_step_tensor *tensor = &tensors->items[index];
    SC_TRY(find(state, "type", declared->type, &tensor->format));
    tensor->repacked = declared->repacked;
    tensor->packs = declared->lossless;
    if (tensor->packs)
        SC_TRY(find(state, "lossless", declared->lossless, &tensor->plain));
    if (tensor->packs && tensor->plain.block_elements != 1)
        return sc_invalid("lossless=%s is a format of blocks", declared->lossless);
    SC_TRY(size_tensor(tensors, declared, sizes, tensor));
    for (size_t i = declared->first_source; i < declared->first_source + declared->source_count; i++) {
        const sc_program_source *source = &tensors->program->sources[i];
        shapecut_status status = find(state, "type", source->type, &tensors->source_formats[i]);
        if (status == SHAPECUT_OK)
            status = check_source(declared, tensor, source, &tensors->source_formats[i]);
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "from %s", source->name);
    }
    return SHAPECUT_OK;
}

shapecut_status sc_step_tensors_make(const sc_program *program, const int64_t sizes[SC_STEP_SIZE_COUNT],
                                     sc_format_finder find, const void *state, sc_step_tensors *tensors) {
    *tensors = (sc_step_tensors){program, calloc(program->tensor_count + 1, sizeof *tensors->items),
                                 calloc(program->source_count + 1, sizeof *tensors->source_formats)};
    if (!tensors->items || !tensors->source_formats)
        return sc_no_memory();
    uint64_t total = 0;
    for (size_t i = 0; i < program->tensor_count; i++) {
        const sc_program_tensor *declared = &program->tensors[i];
        const shapecut_status status = make_one(tensors, i, sizes, find, state);
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "the step %s, %s %s", program->name, sc_role_names[declared->role],
                              declared->name);
        total += tensors->items[i].bytes;
        if (total > MOST_BYTES)
            return sc_invalid("the step %s is larger than any memory", program->name);
    }
    return SHAPECUT_OK;
}

void sc_step_tensors_free(sc_step_tensors *tensors) {
    free(tensors->items);
    free(tensors->source_formats);
}

static uint64_t room_to_give(const sc_step_tensors *tensors, size_t index, shapecut_role role) {
    const sc_step_tensor *tensor = &tensors->items[index];
    if (tensor->data || tensors->program->tensors[index].role != role)
        return 0;
    return sc_step_align(tensor->bytes);
}

uint64_t sc_step_tensors_unbound(const sc_step_tensors *tensors, shapecut_role role) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < tensors->program->tensor_count; i++)
        bytes += room_to_give(tensors, i, role);
    return bytes;
}

uint64_t sc_step_tensors_all_unbound(const sc_step_tensors *tensors) {
    uint64_t bytes = 0;
    for (shapecut_role role = SHAPECUT_WEIGHT; role < SHAPECUT_VIEW; role++)
        bytes += sc_step_tensors_unbound(tensors, role);
    return bytes;
}

uintptr_t sc_step_tensors_place(sc_step_tensors *tensors, uintptr_t address) {
    for (shapecut_role role = SHAPECUT_WEIGHT; role < SHAPECUT_VIEW; role++)
        for (size_t i = 0; i < tensors->program->tensor_count; i++) {
            const uint64_t room = room_to_give(tensors, i, role);
            if (room)
                tensors->items[i].data = (void *)address;
            address += room;
        }
    return address;
}

void sc_step_tensor_make_plain(sc_step_tensor *weight) {
    const uint64_t elements = weight->bytes / weight->format.block_bytes * weight->format.block_elements;
    weight->format = weight->plain;
    weight->bytes = sc_format_bytes(&weight->format, (int64_t)elements);
    weight->packs = weight->repacked = false;
}

shapecut_tensor sc_step_tensors_get(const sc_step_tensors *tensors, size_t index) {
    const sc_program_tensor *declared = &tensors->program->tensors[index];
    const sc_step_tensor *own = &tensors->items[index];
    shapecut_tensor tensor = {sizeof tensor, own->data, own->format.name, .dims = declared->dims};
    for (int i = 0; i < declared->dims; i++) {
        tensor.shape[i] = own->shape[i];
        tensor.strides[i] = own->strides[i];
    }
    const void *parent = declared->role == SHAPECUT_VIEW ? tensors->items[declared->parent].data : NULL;
    if (parent)
        tensor.data = (void *)((uintptr_t)parent + sc_format_bytes(&own->format, declared->offset));
    return tensor;
}

static sc_shape_text spell_shape(const shapecut_tensor *tensor) {
    int64_t extents[SC_VIEW_DIMS] = {0};
    for (int64_t i = 0; i < tensor->dims; i++)
        extents[i] = tensor->shape[tensor->dims - 1 - i];
    return sc_shape_spell((int)tensor->dims, extents);
}

shapecut_status sc_tensor_match(const shapecut_tensor *given, const shapecut_tensor *wanted,
                                const sc_format *format, shapecut_tensor *tensor, sc_view *view) {
    char type[SC_WORD_BYTES];
    SC_TRY(sc_tensor_read(given, tensor));
    SC_TRY(sc_word_of_type("type", tensor->type, type));
    const sc_shape_text shape = spell_shape(tensor), wanted_shape = spell_shape(wanted);
    if (strcmp(type, format->name) != 0 || strcmp(shape.text, wanted_shape.text) != 0)
        return sc_invalid("the tensor is %s [%s], but the step needs %s [%s]", type, shape.text, format->name,
                          wanted_shape.text);
    if (!tensor->data)
        return sc_invalid("the tensor's data is NULL");
    return sc_view_of("the tensor", tensor, format, view);
}

static void drop_layout(char *problem) {
    static const char layout[] = " layout=repacked";
    char *found = strstr(problem, layout);
    if (found)
        memset(found, ' ', strlen(layout));
}

shapecut_status sc_step_call_make(const sc_step_tensors *tensors, const sc_program_op *op, int64_t rows,
                                  int64_t context, sc_step_call *call) {
    const sc_program *program = tensors->program;
    if (snprintf(call->problem, sizeof call->problem, "%s", op->problem) >= (int)sizeof call->problem)
        return sc_invalid("a problem has at most %zu characters", sizeof call->problem - 1);
    call->count = op->argument_count;
    for (size_t i = 0; i < call->count; i++) {
        const sc_program_argument *argument = &program->arguments[op->first_argument + i];
        if (argument->kind != SC_TENSOR_ARGUMENT) {
            const bool hint = argument->kind == SC_CONTEXT_ARGUMENT;
            const double number = hint ? (double)sc_program_context(program, context) : argument->number;
            call->arguments[i] = (shapecut_argument)SHAPECUT_SCALAR(argument->name, number);
            continue;
        }
        const sc_program_tensor *declared = &program->tensors[argument->tensor];
        call->tensors[i] = sc_step_tensors_get(tensors, argument->tensor);
        if (!call->tensors[i].data)
            return sc_invalid("the %s %s has no memory; bind it, or call shapecut_step_allocate",
                              sc_role_names[declared->role], declared->name);
        if (declared->repacked && !tensors->items[argument->tensor].repacked)
            drop_layout(call->problem);
        if (declared->shape[0].size == SC_ROWS_SIZE)
            call->tensors[i].shape[0] = rows;
        call->arguments[i] = (shapecut_argument)SHAPECUT_OPERAND(argument->name, &call->tensors[i]);
    }
    return SHAPECUT_OK;
}
