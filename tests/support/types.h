/* Storage types, written from their definitions. They share nothing with the kernels or the autotuner. */
#ifndef TEST_TYPES_H
#define TEST_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TEST_LARGEST_BLOCK = 256 };

typedef struct test_type {
    const char *name;
    size_t block_elements, block_bytes;
    void (*decode)(const struct test_type *type, const unsigned char *block, double *values);
    /* Makes a valid block whose values are of the order of `size`. */
    void (*randomise)(const struct test_type *type, double size, unsigned char *block);
    int exponent_bits, fraction_bits; /* 0 unless it is a plain floating-point type */
    double tolerance;                 /* the relative L2 error of a product whose result has this type */
} test_type;

const test_type *test_type_named(const char *name);

/* NULL if there is none of that name. */
const test_type *test_quantised_type(const char *name);

enum { TEST_GGUF_FORMATS = 8 };
extern const char *const test_gguf_formats[TEST_GGUF_FORMATS];

/* Rounds to nearest even. Only for plain floating-point types and i32. */
void test_type_encode(const test_type *type, double value, unsigned char *element);

/* "gelu", "gelu_tanh" or "silu", and the derivative. */
double test_activation(const char *act, double x);
double test_activation_slope(const char *act, double x);

/* The same sequence in every test, unless it is given another seed than 0. */
uint64_t test_random(void);
int64_t test_random_below(int64_t limit);
void test_seed(uint64_t seed);

bool test_is_float(const char *type); /* bf16, f16 or f32 */

#endif
