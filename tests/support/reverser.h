/* The toy Llama of examples/reverser, in forms that a test may change before it writes them. */
#ifndef TEST_REVERSER_H
#define TEST_REVERSER_H

#include "tests/support/harness.h"

#define REVERSER test_source_path("examples/reverser")
#define REVERSER_PROMPT "3,1,4,1,5,9,10"
#define REVERSER_ANSWER "9,5,1,4,1,3,11\n"

/* A copy in the scratch folder `name`, whose config has these members too, as in "\"head_dim\": 8". */
const char *test_reverser_with(const char *name, const char *members);

enum { GGUF_F32 = 0, GGUF_Q8_0 = 8, GGUF_Q8_1 = 9, GGUF_BF16 = 30 };

typedef struct {
    const char *name;
    int type;
    size_t rows, length; /* a vector has 0 rows */
    float *values;
} test_gguf_tensor;

/* A value of the metadata is a u32 if it is digits, an f32 if it has a point too, and otherwise a string. */
typedef struct {
    const char *keys[32], *values[32];
    test_gguf_tensor tensors[40];
    size_t key_count, tensor_count;
} test_gguf_model;

/* As llama.cpp's converter gives it. Without `permuted`, q and k keep the order of their rows. */
test_gguf_model test_reverser_as_gguf(const char *architecture, bool permuted);

void test_gguf_set(test_gguf_model *model, const char *key, const char *value);
test_gguf_tensor *test_gguf_find(test_gguf_model *model, const char *name);

/* Each of its values is `value`. */
void test_gguf_add(test_gguf_model *model, const char *name, size_t length, float value);

/* A tensor of another type than f32, bf16 or q8_0 gets no bytes. */
const char *test_gguf_write(const char *name, const test_gguf_model *model);

#endif
