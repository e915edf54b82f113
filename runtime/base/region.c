#include "runtime/base/region.h"

#include <inttypes.h>

#define MAX_STRIDE (INT64_C(1) << 40)

static shapecut_status check_stride(const char *name, const sc_format *format, int64_t length,
                                    int64_t stride) {
    if (stride < length || stride > MAX_STRIDE)
        return sc_invalid("%s_stride=%" PRId64 " must be 0 or between the row's %" PRId64
                          " elements and 2^40; "
                          "rows are contiguous, so a transposed %s must be copied first",
                          name, stride, length, name);
    if (format->block_elements > 1 && stride % format->block_elements)
        return sc_invalid("%s_stride=%" PRId64 " is not a multiple of %" PRIu32 ", which %s needs", name,
                          stride, format->block_elements, format->name);
    return SHAPECUT_OK;
}

shapecut_status sc_region_describe(const char *name, const void *address, const sc_format *format,
                                   int64_t rows, int64_t length, int64_t stride, sc_region *region) {
    const uint64_t row_bytes = sc_format_bytes(format, length);
    *region = (sc_region){name, (uintptr_t)address, (uint64_t)rows, row_bytes, row_bytes, 0, 0};
    if (stride) {
        SC_TRY(check_stride(name, format, length, stride));
        region->padding = sc_format_bytes(format, stride) - row_bytes;
    }
    if (rows > 1)
        region->stride += region->padding;
    if (!rows || !length)
        return SHAPECUT_OK;
    if (!address)
        return sc_invalid("%s is NULL", name);
    if (!sc_divides(format->alignment, region->address))
        return sc_invalid("%s is at %p, but %s lies at multiples of %" PRIu32 " bytes", name, address,
                          format->name, format->alignment);
    uint64_t end = 0;
    if (__builtin_mul_overflow(region->rows - 1, region->stride, &region->span) ||
        __builtin_add_overflow(region->span, row_bytes, &region->span) || region->span > INT64_MAX ||
        __builtin_add_overflow(region->address, region->span, &end))
        return sc_invalid("%s, %" PRId64 " rows %" PRIu64 " bytes apart, is larger than any memory", name,
                          rows, region->stride);
    return SHAPECUT_OK;
}

shapecut_status sc_region_check_size(const sc_region *region, const sc_format *format, size_t bytes) {
    /* The last row may or may not be followed by its padding. */
    const uint64_t padded = region->span + region->padding;
    if (!bytes || (bytes >= region->span && bytes <= padded))
        return SHAPECUT_OK;
    return sc_invalid("%s has %zu bytes, but its %" PRIu64 " rows take %" PRIu64 ": %s stores each %" PRIu32
                      " elements in %" PRIu32 " bytes",
                      region->name, bytes, region->rows, region->span, format->name, format->block_elements,
                      format->block_bytes);
}

/* Whether the rows of `a` fall in the gaps of `b`, given that their spans meet. */
static bool interleaves(const sc_region *a, const sc_region *b) {
    if (a->rows > 1 && a->stride != b->stride)
        return false;
    const uint64_t column = (a->address % b->stride + b->stride - b->address % b->stride) % b->stride;
    return column >= b->row_bytes && column + a->row_bytes <= b->stride;
}

bool sc_regions_overlap(const sc_region *a, const sc_region *b) {
    return a->span && b->span && a->address + a->span > b->address && b->address + b->span > a->address &&
           !interleaves(a, b) && !interleaves(b, a);
}

shapecut_status sc_region_check_apart(const sc_region *output, const sc_region *input) {
    if (sc_regions_overlap(output, input))
        return sc_invalid("%s overlaps %s; give the output memory of its own", output->name, input->name);
    return SHAPECUT_OK;
}
