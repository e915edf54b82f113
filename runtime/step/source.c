#include "runtime/step/source.h"

#include <string.h>

sc_loading sc_loading_of(const sc_step_tensors *tensors, size_t index) {
    const sc_program_source *source = &tensors->program->sources[index];
    const sc_program_tensor *declared = &tensors->program->tensors[source->weight];
    const sc_step_tensor *weight = &tensors->items[source->weight];
    const sc_format *from = source->operand ? &weight->format : &tensors->source_formats[index];
    const sc_format *converted = weight->packs ? &weight->plain : &weight->format;
    int64_t inner = 1;
    for (int i = 1; i < declared->dims; i++)
        inner *= weight->shape[i];
    const int64_t length = declared->dims > 1 ? weight->shape[declared->dims - 1] : source->rows;
    return (sc_loading){
        .from = from,
        .converted = converted,
        .to = &weight->format,
        .rows = source->rows * inner / length,
        .length = length,
        .offset = sc_format_bytes(&weight->format, source->first_row * inner),
        .addend = declared->addend,
        .converts = declared->addend != 0 || strcmp(from->name, converted->name) != 0,
        .packs = weight->packs,
        .repacks = weight->repacked,
    };
}

shapecut_tensor sc_source_tensor(const sc_step_tensors *tensors, size_t index) {
    const sc_program_source *source = &tensors->program->sources[index];
    shapecut_tensor tensor = {sizeof tensor, NULL, tensors->source_formats[index].name, .dims = source->dims};
    const int64_t *shape = source->operand ? source->shape : tensors->items[source->weight].shape;
    if (!source->operand)
        tensor.dims = tensors->program->tensors[source->weight].dims;
    for (int64_t i = tensor.dims - 1, stride = 1; i >= 0; stride *= tensor.shape[i--]) {
        tensor.shape[i] = i || source->operand ? shape[i] : source->rows;
        tensor.strides[i] = stride;
    }
    return tensor;
}

uint64_t sc_source_bytes(const sc_step_tensors *tensors, size_t index) {
    const shapecut_tensor tensor = sc_source_tensor(tensors, index);
    return sc_format_bytes(&tensors->source_formats[index], tensor.shape[0] * tensor.strides[0]);
}
