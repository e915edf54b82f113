#include "tests/support/matrix.h"

#include "gen/support/buffer.h"

#include <inttypes.h>
#include <stdlib.h>

#ifdef SC_SANITIZING_COMPILER
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#endif

enum { MARGIN = 4096, POISON = 0xff };

static size_t bytes_of(const test_matrix *matrix, int64_t elements) {
    return (size_t)elements / matrix->type->block_elements * matrix->type->block_bytes;
}

unsigned char *test_matrix_row(const test_matrix *matrix, int64_t row) {
    return matrix->host + matrix->start + bytes_of(matrix, row * matrix->stride);
}

size_t test_matrix_row_bytes(const test_matrix *matrix) {
    return bytes_of(matrix, matrix->length);
}

static void transfer(test_matrix *matrix, void *to, const void *from) {
    const bool on_host = !matrix->device->is_gpu;
    if (on_host)
        ASAN_UNPOISON_MEMORY_REGION(matrix->memory, matrix->bytes);
    test_device_copy(matrix->device, to, from, matrix->bytes);
    if (on_host) {
        ASAN_POISON_MEMORY_REGION(matrix->memory, matrix->start);
        ASAN_POISON_MEMORY_REGION(matrix->memory + matrix->bytes - MARGIN, MARGIN);
    }
}

void test_matrix_upload(test_matrix *matrix) {
    transfer(matrix, matrix->memory, matrix->host);
}

void test_matrix_poison(test_matrix *matrix) {
    memset(matrix->host, POISON, matrix->bytes);
    test_matrix_upload(matrix);
}

test_matrix test_matrix_make(const test_device *device, const char *type, int64_t rows, int64_t length,
                             test_layout layout) {
    test_matrix matrix = {device, test_type_named(type),   rows,
                          length, length + layout.padding, .start = MARGIN + layout.shift};
    matrix.bytes =
        matrix.start + (rows ? bytes_of(&matrix, (rows - 1) * matrix.stride + length) : 0) + MARGIN;
    matrix.host = sc_allocate(matrix.bytes, 1);
    matrix.memory = test_device_allocate(device, matrix.bytes);
    matrix.data = matrix.memory + matrix.start;
    test_matrix_poison(&matrix);
    return matrix;
}

void test_matrix_free(test_matrix *matrix) {
    if (matrix->memory)
        test_device_free(matrix->device, matrix->memory);
    free(matrix->host);
    *matrix = (test_matrix){0};
}

void test_matrix_randomise(test_matrix *matrix, double size) {
    const test_type *type = matrix->type;
    const size_t row_bytes = bytes_of(matrix, matrix->length);
    for (int64_t row = 0; row < matrix->rows; row++) {
        unsigned char *blocks = test_matrix_row(matrix, row);
        for (size_t at = 0; at < row_bytes; at += type->block_bytes)
            type->randomise(type, size, blocks + at);
    }
    test_matrix_upload(matrix);
}

void test_matrix_set(test_matrix *matrix, double (*value)(int64_t row, int64_t column)) {
    for (int64_t row = 0; row < matrix->rows; row++)
        for (int64_t column = 0; column < matrix->length; column++)
            test_type_encode(matrix->type, value(row, column),
                             test_matrix_row(matrix, row) + bytes_of(matrix, column));
    test_matrix_upload(matrix);
}

void test_matrix_fill(test_matrix *matrix, double value) {
    for (int64_t column = 0; matrix->rows && column < matrix->length; column++)
        test_type_encode(matrix->type, value, test_matrix_row(matrix, 0) + bytes_of(matrix, column));
    for (int64_t row = 1; row < matrix->rows; row++)
        memcpy(test_matrix_row(matrix, row), test_matrix_row(matrix, 0), bytes_of(matrix, matrix->length));
    test_matrix_upload(matrix);
}

void test_matrix_download(test_matrix *matrix) {
    transfer(matrix, matrix->host, matrix->memory);
    const unsigned char *at = matrix->host;
    for (int64_t row = 0; row <= matrix->rows; row++) {
        const bool last = row == matrix->rows;
        for (const unsigned char *end = last ? matrix->host + matrix->bytes : test_matrix_row(matrix, row);
             at < end; at++)
            if (*at != POISON)
                cr_assert_fail("byte %td from the start of a %" PRId64 " x %" PRId64
                               " matrix is outside its rows, and was written",
                               at - test_matrix_row(matrix, 0), matrix->rows, matrix->length);
        at += last ? 0 : bytes_of(matrix, matrix->length);
    }
}

double test_matrix_at(const test_matrix *matrix, int64_t row, int64_t column) {
    double value = 0;
    matrix->type->decode(matrix->type,
                         test_matrix_row(matrix, row) + (size_t)column * matrix->type->block_bytes, &value);
    return value;
}

void test_matrix_decode_row(const test_matrix *matrix, int64_t row, double *values) {
    const test_type *type = matrix->type;
    const unsigned char *block = test_matrix_row(matrix, row);
    for (size_t i = 0; i < (size_t)matrix->length; i += type->block_elements, block += type->block_bytes)
        type->decode(type, block, values + i);
}

void test_matrix_assert_row(const test_matrix *matrix, int64_t row, double wanted) {
    double *values = test_allocate((size_t)matrix->length, sizeof *values);
    test_matrix_decode_row(matrix, row, values);
    for (int64_t column = 0; column < matrix->length; column++)
        if (values[column] != wanted)
            cr_assert_fail("[%" PRId64 "][%" PRId64 "] is %g, not %g", row, column, values[column], wanted);
}

test_matrix test_matrix_repack(const test_matrix *from, test_repacker repacker, size_t shift) {
    test_matrix to = test_matrix_make(from->device, from->type->name, from->rows, from->length,
                                      (test_layout){.shift = shift});
    const shapecut_repack_problem problem = {sizeof problem, from->rows, from->length, from->type->name};
    const size_t bytes = bytes_of(from, from->rows * from->length);
    const shapecut_repack_args args = {sizeof args, from->data, to.data, bytes, bytes};
    shapecut_plan *plan = NULL;
    ASSERT_OK(shapecut_plan_repack(from->device->context, &problem, &plan));
    ASSERT_OK(repacker(plan, &args, NULL));
    shapecut_plan_destroy(plan);
    test_matrix_download(&to);
    return to;
}

double *test_matrix_values(const test_matrix *matrix) {
    double *values = test_allocate((size_t)(matrix->rows * matrix->length), sizeof *values);
    for (int64_t row = 0; row < matrix->rows; row++)
        test_matrix_decode_row(matrix, row, values + row * matrix->length);
    return values;
}

shapecut_tensor *test_matrix_tensor(const test_matrix *matrix) {
    shapecut_tensor *tensor = test_allocate(1, sizeof *tensor);
    *tensor = (shapecut_tensor){
        sizeof *tensor,     matrix->data, matrix->type->name, 2, {matrix->rows, matrix->length},
        {matrix->stride, 1}};
    return tensor;
}

shapecut_tensor *test_matrix_column(const test_matrix *matrix) {
    shapecut_tensor *tensor = test_matrix_tensor(matrix);
    tensor->dims = 1;
    return tensor;
}
