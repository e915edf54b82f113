/* A matrix on a device, with a copy on the host. All bytes around and between its rows are 0xFF, which is NaN
 * in every floating-point type. Under AddressSanitizer those after the last row cannot be read at all. */
#ifndef TEST_MATRIX_H
#define TEST_MATRIX_H

#include "tests/support/device.h"
#include "tests/support/types.h"

typedef struct {
    size_t shift;    /* bytes from a multiple of 256 to the first element */
    int64_t padding; /* elements between the rows */
} test_layout;

typedef struct {
    const test_device *device;
    const test_type *type;
    int64_t rows, length, stride;
    size_t start, bytes;          /* of the first element in the buffers, and of the buffers */
    unsigned char *host, *memory; /* the whole buffers */
    void *data;                   /* the first element on the device */
} test_matrix;

/* Its elements start as 0xFF too. */
test_matrix test_matrix_make(const test_device *device, const char *type, int64_t rows, int64_t length,
                             test_layout layout);
void test_matrix_free(test_matrix *matrix); /* {0} is allowed */

/* These change the host's copy and the device's. */
void test_matrix_randomise(test_matrix *matrix, double size);
void test_matrix_set(test_matrix *matrix, double (*value)(int64_t row, int64_t column));
void test_matrix_fill(test_matrix *matrix, double value);
void test_matrix_poison(test_matrix *matrix);

void test_matrix_upload(test_matrix *matrix);

/* A new matrix, made by shapecut_repack or shapecut_restore. */
typedef shapecut_status (*test_repacker)(const shapecut_plan *, const shapecut_repack_args *, void *);
test_matrix test_matrix_repack(const test_matrix *from, test_repacker repacker, size_t shift);

/* A view of the device's copy, with two dimensions. */
shapecut_tensor *test_matrix_tensor(const test_matrix *matrix);

/* The same for a matrix of one column, with one dimension. */
shapecut_tensor *test_matrix_column(const test_matrix *matrix);

/* Waits, and brings the device's copy to the host. Fails the test if a byte outside the rows has changed. */
void test_matrix_download(test_matrix *matrix);

/* These read the host's copy. */
unsigned char *test_matrix_row(const test_matrix *matrix, int64_t row);
size_t test_matrix_row_bytes(const test_matrix *matrix);
double test_matrix_at(const test_matrix *matrix, int64_t row, int64_t column); /* not for blocks */
void test_matrix_decode_row(const test_matrix *matrix, int64_t row, double *values);
double *test_matrix_values(const test_matrix *matrix); /* [rows][length] */
void test_matrix_assert_row(const test_matrix *matrix, int64_t row, double wanted);

#endif
