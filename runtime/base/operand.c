#include "runtime/base/operand.h"

#include <inttypes.h>

#define MAX_STRIDE (INT64_C(1) << 40)

shapecut_status sc_operand_check_batch(int64_t batch) {
    if (batch < 0 || batch > SC_MAX_DIMENSION)
        return sc_invalid("batch=%" PRId64 " is not between 0 and %" PRId64, batch, SC_MAX_DIMENSION);
    return SHAPECUT_OK;
}

static shapecut_status check_stride(const char *name, const sc_format *format, int64_t length,
                                    int64_t stride) {
    if (stride < length || stride > MAX_STRIDE)
        return sc_invalid("%s_stride=%" PRId64 " must be 0 or between the row's %" PRId64
                          " elements and 2^40; "
                          "rows are contiguous, so a transposed %s must be copied first",
                          name, stride, length, name);
    if (stride % format->block_elements)
        return sc_invalid("%s_stride=%" PRId64 " is not a multiple of %" PRIu32 ", which %s needs", name,
                          stride, format->block_elements, format->name);
    return SHAPECUT_OK;
}

shapecut_status sc_operand_describe(const char *name, const void *address, const sc_format *format,
                                    int64_t rows, int64_t length, int64_t stride, sc_operand *operand) {
    const uint64_t row_bytes = sc_format_bytes(format, length);
    *operand = (sc_operand){name, (uintptr_t)address, (uint64_t)rows, row_bytes, row_bytes, 0, 0};
    if (stride) {
        SC_TRY(check_stride(name, format, length, stride));
        operand->padding = sc_format_bytes(format, stride) - row_bytes;
    }
    if (rows > 1)
        operand->stride += operand->padding;
    if (!rows || !length)
        return SHAPECUT_OK;
    if (!address)
        return sc_invalid("%s is NULL", name);
    if (operand->address % format->alignment)
        return sc_invalid("%s is at %p, but %s lies at multiples of %" PRIu32 " bytes", name, address,
                          format->name, format->alignment);
    uint64_t end = 0;
    if (__builtin_mul_overflow(operand->rows - 1, operand->stride, &operand->span) ||
        __builtin_add_overflow(operand->span, row_bytes, &operand->span) || operand->span > INT64_MAX ||
        __builtin_add_overflow(operand->address, operand->span, &end))
        return sc_invalid("%s, %" PRId64 " rows %" PRIu64 " bytes apart, is larger than any memory", name,
                          rows, operand->stride);
    return SHAPECUT_OK;
}

shapecut_status sc_operand_check_size(const sc_operand *operand, const sc_format *format, size_t bytes) {
    /* The last row may or may not be followed by its padding. */
    const uint64_t padded = operand->span + operand->padding;
    if (!bytes || (bytes >= operand->span && bytes <= padded))
        return SHAPECUT_OK;
    return sc_invalid("%s has %zu bytes, but its %" PRIu64 " rows take %" PRIu64 ": %s stores each %" PRIu32
                      " elements in %" PRIu32 " bytes",
                      operand->name, bytes, operand->rows, operand->span, format->name,
                      format->block_elements, format->block_bytes);
}

/* Whether the rows of `a` fall in the gaps of `b`, given that their spans meet. */
static bool interleaves(const sc_operand *a, const sc_operand *b) {
    if (a->rows > 1 && a->stride != b->stride)
        return false;
    const uint64_t column = (a->address % b->stride + b->stride - b->address % b->stride) % b->stride;
    return column >= b->row_bytes && column + a->row_bytes <= b->stride;
}

bool sc_operand_overlaps(const sc_operand *a, const sc_operand *b) {
    return a->span && b->span && a->address + a->span > b->address && b->address + b->span > a->address &&
           !interleaves(a, b) && !interleaves(b, a);
}

shapecut_status sc_operand_check_apart(const sc_operand *output, const sc_operand *input) {
    if (sc_operand_overlaps(output, input))
        return sc_invalid("%s overlaps %s; give the output memory of its own", output->name, input->name);
    return SHAPECUT_OK;
}

shapecut_status sc_operand_check_same_or_apart(const sc_operand *output, const sc_operand *input) {
    const bool same = output->address == input->address && output->stride == input->stride &&
                      output->row_bytes == input->row_bytes;
    return same ? SHAPECUT_OK : sc_operand_check_apart(output, input);
}

void sc_operand_bind(const sc_operand *operand, sc_slot slot, sc_values *values) {
    values->slots[slot] = operand->address;
    values->slots[slot + 1] = operand->stride;
}
