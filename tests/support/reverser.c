#include "tests/support/reverser.h"

#include "gen/support/buffer.h"
#include "shapecut_model.h"
#include "tests/support/types.h"

#include <math.h>
#include <stdlib.h>

enum { HEAD_SIZE = 16, LAYERS = 2, ALIGNMENT = 32, Q8_0_BLOCK = 32 };

const char *test_reverser_with(const char *name, const char *members) {
    size_t size = 0;
    const char *weights = test_read(test_text("%s/model.safetensors", REVERSER), &size);
    test_write_bytes(test_text("%s/model.safetensors", name), weights, size);
    char *config = test_read(test_text("%s/config.json", REVERSER), NULL);
    *strrchr(config, '}') = '\0'; /* of two members with one name, the later counts */
    test_write(test_text("%s/config.json", name),
               test_text("%s%s%s}", config, *members ? ", " : "", members));
    return test_scratch(name);
}

void test_gguf_set(test_gguf_model *model, const char *key, const char *value) {
    size_t at = 0;
    while (at < model->key_count && strcmp(model->keys[at], key) != 0)
        at++;
    cr_assert_lt(at, SC_COUNT(model->keys));
    model->key_count += at == model->key_count;
    model->keys[at] = key;
    model->values[at] = value;
}

test_gguf_tensor *test_gguf_find(test_gguf_model *model, const char *name) {
    size_t at = 0;
    while (at < model->tensor_count && strcmp(model->tensors[at].name, name) != 0)
        at++;
    cr_assert_lt(at, model->tensor_count, "%s", name);
    return &model->tensors[at];
}

static float *add_tensor(test_gguf_model *model, const char *name, size_t rows, size_t length) {
    cr_assert_lt(model->tensor_count, SC_COUNT(model->tensors));
    float *values = test_allocate((rows ? rows : 1) * length, sizeof *values);
    model->tensors[model->tensor_count++] =
        (test_gguf_tensor){name, rows ? GGUF_BF16 : GGUF_F32, rows, length, values};
    return values;
}

void test_gguf_add(test_gguf_model *model, const char *name, size_t length, float value) {
    float *values = add_tensor(model, name, 0, length);
    for (size_t i = 0; i < length; i++)
        values[i] = value;
}

/* Permuting makes neighbours of row i of a head's first half and row i of its second. */
static void copy_tensor(const shapecut_model *from, const char *module, const char *name, bool permuted,
                        test_gguf_model *model) {
    shapecut_model_tensor about = {.size = sizeof about};
    ASSERT_OK(shapecut_model_tensor_named(from, test_text("%s.weight", module), &about));
    uint16_t *bits = test_allocate(about.bytes, 1);
    ASSERT_OK(shapecut_model_read(from, about.name, 0, bits, about.bytes));
    const size_t length = (size_t)about.shape[about.dims - 1], rows = about.bytes / sizeof *bits / length;
    float *values = add_tensor(model, test_text("%s.weight", name), about.dims > 1 ? rows : 0, length);
    for (size_t row = 0; row < rows; row++) {
        const size_t within = row % HEAD_SIZE;
        const size_t source = permuted ? row - within + within / 2 + within % 2 * (HEAD_SIZE / 2) : row;
        for (size_t i = 0; i < length; i++)
            memcpy(&values[row * length + i], &(uint32_t){(uint32_t)bits[source * length + i] << 16}, 4);
    }
}

test_gguf_model test_reverser_as_gguf(const char *architecture, bool permuted) {
    static const char *const metadata[][2] = {
        {"block_count", "2"},           {"context_length", "64"},
        {"embedding_length", "32"},     {"feed_forward_length", "32"},
        {"attention.head_count", "4"},  {"attention.head_count_kv", "2"},
        {"attention.key_length", "16"}, {"attention.value_length", "16"},
        {"rope.freq_base", "100.0"},    {"attention.layer_norm_rms_epsilon", "0.000001"},
    };
    static const char *const names[][2] = {
        {"self_attn.q_proj", "attn_q"},
        {"self_attn.k_proj", "attn_k"},
        {"self_attn.v_proj", "attn_v"},
        {"self_attn.o_proj", "attn_output"},
        {"mlp.gate_proj", "ffn_gate"},
        {"mlp.up_proj", "ffn_up"},
        {"mlp.down_proj", "ffn_down"},
        {"input_layernorm", "attn_norm"},
        {"post_attention_layernorm", "ffn_norm"},
    };
    test_gguf_model model = {0};
    test_gguf_set(&model, "general.architecture", architecture);
    test_gguf_set(&model, "tokenizer.ggml.eos_token_id", "11");
    for (size_t i = 0; i < SC_COUNT(metadata); i++)
        test_gguf_set(&model, test_text("%s.%s", architecture, metadata[i][0]), metadata[i][1]);
    shapecut_model *from = NULL;
    ASSERT_OK(shapecut_model_open(REVERSER, &from));
    copy_tensor(from, "model.embed_tokens", "token_embd", false, &model);
    copy_tensor(from, "model.norm", "output_norm", false, &model);
    for (int layer = 0; layer < LAYERS; layer++)
        for (size_t i = 0; i < SC_COUNT(names); i++)
            copy_tensor(from, test_text("model.layers.%d.%s", layer, names[i][0]),
                        test_text("blk.%d.%s", layer, names[i][1]), permuted && i < 2, &model);
    copy_tensor(from, "lm_head", "output", false, &model);
    shapecut_model_close(from);
    return model;
}

/* ---- Writing. The machine is little-endian, as the runtime needs. ---- */

static void put(sc_buffer *file, uint64_t number, size_t bytes) {
    sc_buffer_append(file, &number, bytes);
}

static void put_string(sc_buffer *file, const char *text) {
    put(file, strlen(text), 8);
    sc_buffer_printf(file, "%s", text);
}

static void put_float(sc_buffer *file, const char *type_name, double value) {
    const test_type *type = test_type_named(type_name);
    unsigned char bytes[4];
    test_type_encode(type, value, bytes);
    sc_buffer_append(file, bytes, type->block_bytes);
}

static void pad(sc_buffer *file) {
    sc_buffer_append(file, (char[ALIGNMENT]){0}, -file->size % ALIGNMENT);
}

static void put_metadatum(sc_buffer *file, const char *key, const char *value) {
    enum { U32 = 4, F32 = 6, STRING = 8 };
    const int type = value[strspn(value, "0123456789.")] ? STRING : strchr(value, '.') ? F32 : U32;
    put_string(file, key);
    put(file, (uint64_t)type, 4);
    if (type == STRING)
        put_string(file, value);
    else if (type == F32)
        put_float(file, "f32", strtod(value, NULL));
    else
        put(file, strtoull(value, NULL, 10), 4);
}

static void put_q8_0(sc_buffer *data, const float *values) {
    float largest = 1e-3F;
    for (size_t i = 0; i < Q8_0_BLOCK; i++)
        largest = fmaxf(largest, fabsf(values[i]));
    put_float(data, "f16", largest / 127);
    for (size_t i = 0; i < Q8_0_BLOCK; i++)
        put(data, (uint64_t)lroundf(values[i] * 127 / largest), 1);
}

static void put_tensor(sc_buffer *file, sc_buffer *data, const test_gguf_tensor *tensor) {
    put_string(file, tensor->name);
    put(file, tensor->rows ? 2 : 1, 4);
    put(file, tensor->length, 8);
    put(file, tensor->rows, tensor->rows ? 8 : 0);
    put(file, (uint64_t)tensor->type, 4);
    pad(data);
    put(file, data->size, 8);
    for (size_t i = 0; i < (tensor->rows ? tensor->rows : 1) * tensor->length; i++)
        if (tensor->type == GGUF_F32 || tensor->type == GGUF_BF16)
            put_float(data, tensor->type == GGUF_F32 ? "f32" : "bf16", tensor->values[i]);
        else if (tensor->type == GGUF_Q8_0 && i % Q8_0_BLOCK == 0)
            put_q8_0(data, &tensor->values[i]);
}

const char *test_gguf_write(const char *name, const test_gguf_model *model) {
    sc_buffer file = {0}, data = {0};
    sc_buffer_printf(&file, "GGUF");
    put(&file, 3, 4);
    put(&file, model->tensor_count, 8);
    put(&file, model->key_count, 8);
    for (size_t i = 0; i < model->key_count; i++)
        put_metadatum(&file, model->keys[i], model->values[i]);
    for (size_t i = 0; i < model->tensor_count; i++)
        put_tensor(&file, &data, &model->tensors[i]);
    pad(&file);
    sc_buffer_append(&file, test_keep(data.data), data.size);
    return test_write_bytes(name, test_keep(file.data), file.size);
}
