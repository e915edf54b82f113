#include "tests/support/model.h"

#include <stdlib.h>

typedef struct {
    const char *name, *type;
    uint64_t sizes[16];
    size_t axes;
} tensor;

static tensor parse(const char *text) {
    char *rest = test_text("%s", text);
    tensor parsed = {.name = strsep(&rest, " ")};
    parsed.type = strsep(&rest, " ");
    while (rest)
        parsed.sizes[parsed.axes++] = strtoull(strsep(&rest, "x"), NULL, 10);
    return parsed;
}

static void put(sc_buffer *file, uint64_t number, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        sc_buffer_append(file, &(uint8_t){(uint8_t)(number >> 8 * i)}, 1);
}

/* A string, followed by a number of 4 bytes: a key and its type, or a tensor's name and its axes. */
static void put_named(sc_buffer *file, const char *name, uint64_t number) {
    put(file, strlen(name), 8);
    sc_buffer_printf(file, "%s", name);
    put(file, number, 4);
}

static void put_metadata(sc_buffer *file, int parts, uint32_t heads, const uint32_t *kv_heads) {
    enum { U16 = 2, U32 = 4, STRING = 8, ARRAY = 9, U64 = 10 };
    put_named(file, "nested", ARRAY); /* [["word"], []] */
    put(file, ARRAY, 4);
    put(file, 2, 8);
    put(file, STRING, 4);
    put(file, 1, 8);
    put_named(file, "word", U16);
    put(file, 0, 8);
    put_named(file, "llama.attention.head_count", U32);
    put(file, heads, 4);
    put_named(file, "llama.attention.head_count_kv", kv_heads ? ARRAY : U64);
    size_t layers = 0;
    while (kv_heads && kv_heads[layers])
        layers++;
    put(file, U32, kv_heads ? 4 : 0);
    put(file, kv_heads ? layers : 2, 8);
    for (size_t i = 0; i < layers; i++)
        put(file, kv_heads[i], 4);
    put_named(file, "split.count", U16);
    put(file, (uint64_t)parts, 2);
}

static sc_buffer make_gguf(int parts, uint32_t heads, const uint32_t *kv_heads, const char *const *tensors) {
    size_t count = 0;
    while (tensors[count])
        count++;
    sc_buffer file = {0};
    sc_buffer_printf(&file, "GGUF");
    put(&file, 3, 4);
    put(&file, count, 8);
    put(&file, 4, 8);
    put_metadata(&file, parts, heads, kv_heads);
    for (size_t i = 0; i < count; i++) {
        const tensor next = parse(tensors[i]);
        put_named(&file, next.name, next.axes);
        for (size_t axis = next.axes; axis--;)
            put(&file, next.sizes[axis], 8);
        put(&file, strtoull(next.type, NULL, 10), 4);
        put(&file, 0, 8);
    }
    test_keep(file.data);
    return file;
}

sc_buffer test_gguf(int parts, const char *const *tensors) {
    return make_gguf(parts, 8, NULL, tensors);
}

sc_buffer test_gguf_with_heads(uint32_t heads, const uint32_t *kv_heads, const char *const *tensors) {
    return make_gguf(0, heads, kv_heads, tensors);
}

const char *test_write_gguf(const char *name, int parts, const char *const *tensors) {
    const sc_buffer file = test_gguf(parts, tensors);
    return test_write_bytes(name, file.data, file.size);
}

const char *test_write_safetensors_header(const char *name, const char *json) {
    sc_buffer file = {0};
    put(&file, strlen(json), 8);
    sc_buffer_printf(&file, "%s", json);
    return test_write_bytes(name, test_keep(file.data), file.size);
}

const char *test_write_safetensors(const char *name, const char *const *tensors) {
    const char *json = "{\"__metadata__\":{\"format\":\"pt\"}";
    for (; *tensors; tensors++) {
        const tensor next = parse(*tensors);
        json = test_text("%s,\"%s\":{\"dtype\":\"%s\",\"shape\":[", json, next.name, next.type);
        for (size_t i = 0; i < next.axes; i++)
            json = test_text("%s%s%llu", json, i ? "," : "", (unsigned long long)next.sizes[i]);
        json = test_text("%s],\"data_offsets\":[0,0]}", json);
    }
    return test_write_safetensors_header(name, test_text("%s}   ", json));
}
