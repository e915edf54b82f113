/* Small model files, headers only. Tensors are given as "name TYPE 4096x1024", outermost size first. */
#ifndef TEST_MODEL_H
#define TEST_MODEL_H

#include "tests/support/harness.h"

#include "gen/support/buffer.h"

/* TYPE is GGUF's number. The metadata says 8 heads, 2 of them for keys and values, and `parts` files. */
sc_buffer test_gguf(int parts, const char *const *tensors);
/* The same with these heads, and a count of those for keys and values in each layer, which ends with 0. */
sc_buffer test_gguf_with_heads(uint32_t heads, const uint32_t *kv_heads, const char *const *tensors);
const char *test_write_gguf(const char *name, int parts, const char *const *tensors);
const char *test_write_safetensors(const char *name, const char *const *tensors);
const char *test_write_safetensors_header(const char *name, const char *json);

#define TENSORS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The rows that `shapecut shapes` prints, without their header. */
#define SHAPES(...) (strchr(TOOL_OK("shapes", __VA_ARGS__).out, '\n') + 1)

#endif
