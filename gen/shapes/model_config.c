/* The weights that Transformers would make from a config.json, under the names that it would give them. */
#include "gen/shapes/model_parts.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LAYERS = 1024, MOST_EXCLUSIONS = 4096, SCALE_BLOCK = 128 };

#define USE_TENSORS "name the model's safetensors or GGUF files instead"

typedef struct builder builder;

/* What a key means when it is left out. A size of 0 follows from the others. */
typedef struct {
    int64_t vocabulary, width, inner, layers, heads, kv_heads, head_size;
} dimensions;

typedef struct {
    const char *model_type;
    void (*add_layer)(builder *);
    dimensions defaults;
} family;

/* The first fault sticks, and sizes read as 1 from then on, so that a layer can be written as a formula. */
struct builder {
    const json_t *config;
    sc_model *model;
    dimensions sizes;
    int64_t layer;
    shapecut_status status;
};

/* NULL if the key is left out. Transformers takes either name of each pair. */
static const json_t *find(const json_t *config, const char *key) {
    static const char *const others[][2] = {
        {"hidden_size", "n_embd"},
        {"num_hidden_layers", "n_layer"},
        {"num_attention_heads", "n_head"},
        {"num_local_experts", "num_experts"},
        {"dtype", "torch_dtype"},
        {"hidden_activation", "hidden_act"},
        {"modules_to_not_convert", "ignored_layers"},
    };
    const json_t *value = json_object_get(config, key);
    for (size_t i = 0; i < SC_COUNT(others); i++)
        if ((!value || json_is_null(value)) && strcmp(key, others[i][0]) == 0 &&
            json_object_get(config, others[i][1]))
            value = json_object_get(config, others[i][1]);
    return value;
}

static int64_t refuse(builder *from, const char *key, const char *cause) {
    if (from->status == SHAPECUT_OK)
        from->status = sc_invalid("%s %s", key, cause);
    return 1;
}

static int64_t count_of(builder *from, const char *key, int64_t fallback) {
    const json_t *value = find(from->config, key);
    return !value || sc_json_size(value, &fallback)
               ? fallback
               : refuse(from, key, "must be a whole number up to 2^30, without quotes");
}

static int64_t size_of(builder *from, const char *key, int64_t fallback) {
    const int64_t size = count_of(from, key, fallback);
    return size ? size : refuse(from, key, "must be at least 1");
}

/* For the keys that may be null, which means `derived`. So does leaving out one whose default is 0. */
static int64_t size_or(builder *from, const char *key, int64_t fallback, int64_t derived) {
    const json_t *value = find(from->config, key);
    return json_is_null(value) || (!value && !fallback) ? derived : size_of(from, key, fallback);
}

static bool flag_of(builder *from, const char *key, bool fallback) {
    const json_t *value = find(from->config, key);
    if (value && !json_is_boolean(value) && !json_is_null(value))
        refuse(from, key, "must be true or false");
    return value ? json_is_true(value) : fallback;
}

/* ---- The layers ---- */

static sc_weight *add(builder *to, const char *module, int64_t n, int64_t k, bool bias) {
    if (n < 1 || k < 1 || n > SC_MAX_DIMENSION || k > SC_MAX_DIMENSION)
        refuse(to, module, "would have a size that is not from 1 to 2^30");
    char *name = to->layer < to->sizes.layers ? sc_sprintf("model.layers.%" PRId64 ".%s", to->layer, module)
                                              : sc_sprintf("%s", module);
    sc_weight *weight = SC_PUSH(&to->model->weights);
    *weight = (sc_weight){.name = name, .role = sc_name_role(name), .n = n, .k = k, .count = 1, .bias = bias};
    return weight;
}

static void add_attention(builder *to, bool bias_in, bool bias_out) {
    const dimensions *s = &to->sizes;
    add(to, "self_attn.q_proj", s->heads * s->head_size, s->width, bias_in);
    add(to, "self_attn.k_proj", s->kv_heads * s->head_size, s->width, bias_in);
    add(to, "self_attn.v_proj", s->kv_heads * s->head_size, s->width, bias_in);
    add(to, "self_attn.o_proj", s->width, s->heads * s->head_size, bias_out);
}

static void add_gated_mlp(builder *to, const char *block, int64_t inner, bool bias, int64_t count) {
    static const char *const parts[] = {"gate_proj", "up_proj", "down_proj"};
    const int64_t width = to->sizes.width;
    for (size_t i = 0; i < SC_COUNT(parts); i++) {
        char *module = sc_sprintf("%s.%s", block, parts[i]);
        add(to, module, i < 2 ? inner : width, i < 2 ? width : inner, bias)->count = count;
        free(module);
    }
}

static void add_llama(builder *to) {
    const bool bias = flag_of(to, "attention_bias", false);
    add_attention(to, bias, bias);
    add_gated_mlp(to, "mlp", to->sizes.inner, flag_of(to, "mlp_bias", false), 1);
}

static void add_mistral(builder *to) {
    add_attention(to, false, false);
    add_gated_mlp(to, "mlp", to->sizes.inner, false, 1);
}

static void add_qwen2(builder *to) {
    add_attention(to, true, false);
    add_gated_mlp(to, "mlp", to->sizes.inner, false, 1);
}

static void add_qwen3_or_gemma(builder *to) {
    const bool bias = flag_of(to, "attention_bias", false);
    add_attention(to, bias, bias);
    add_gated_mlp(to, "mlp", to->sizes.inner, false, 1);
}

static void add_phi3(builder *to) {
    const dimensions *s = &to->sizes;
    add(to, "self_attn.qkv_proj", (s->heads + 2 * s->kv_heads) * s->head_size, s->width, false);
    add(to, "self_attn.o_proj", s->width, s->heads * s->head_size, false);
    add(to, "mlp.gate_up_proj", 2 * s->inner, s->width, false);
    add(to, "mlp.down_proj", s->width, s->inner, false);
}

static void add_gpt2(builder *to) {
    const int64_t width = to->sizes.width, inner = size_or(to, "n_inner", 0, 4 * width);
    if (flag_of(to, "add_cross_attention", false))
        refuse(to, "add_cross_attention", "is not known here; " USE_TENSORS);
    add(to, "attn.c_attn", 3 * width, width, true);
    add(to, "attn.c_proj", width, width, true);
    add(to, "mlp.c_fc", inner, width, true);
    add(to, "mlp.c_proj", width, inner, true);
}

static void add_latent_attention(builder *to) {
    const int64_t width = to->sizes.width, heads = to->sizes.heads;
    const int64_t q_rank = size_or(to, "q_lora_rank", 1536, 0), kv_rank = size_of(to, "kv_lora_rank", 512);
    const int64_t plain = size_of(to, "qk_nope_head_dim", 128), rotary = size_of(to, "qk_rope_head_dim", 64);
    const int64_t value = size_of(to, "v_head_dim", 128);
    const bool bias = flag_of(to, "attention_bias", false);
    if (q_rank) {
        add(to, "self_attn.q_a_proj", q_rank, width, bias);
        add(to, "self_attn.q_b_proj", heads * (plain + rotary), q_rank, false);
    } else {
        add(to, "self_attn.q_proj", heads * (plain + rotary), width, false);
    }
    add(to, "self_attn.kv_a_proj_with_mqa", kv_rank + rotary, width, bias);
    add(to, "self_attn.kv_b_proj", heads * (plain + value), kv_rank, false);
    add(to, "self_attn.o_proj", width, heads * value, bias);
}

static void add_deepseek_v3(builder *to) {
    add_latent_attention(to);
    if (count_of(to, "moe_layer_freq", 1) != 1)
        refuse(to, "moe_layer_freq", "is known here only as 1; " USE_TENSORS);
    if (to->layer < count_of(to, "first_k_dense_replace", 3)) {
        add_gated_mlp(to, "mlp", to->sizes.inner, false, 1);
        return;
    }
    const int64_t experts = size_of(to, "n_routed_experts", 256),
                  shared = count_of(to, "n_shared_experts", 1);
    const int64_t inner = size_of(to, "moe_intermediate_size", 2048);
    add(to, "mlp.gate", experts, to->sizes.width, false);
    add_gated_mlp(to, "mlp.experts", inner, false, experts);
    if (shared)
        add_gated_mlp(to, "mlp.shared_experts", shared * inner, false, 1);
}

static void add_gpt_oss(builder *to) {
    const dimensions *s = &to->sizes;
    const int64_t experts = size_of(to, "num_local_experts", 128);
    const bool bias = flag_of(to, "attention_bias", true);
    add_attention(to, bias, bias);
    add(to, "mlp.router", experts, s->width, true);
    add(to, "mlp.experts.gate_up_proj", 2 * s->inner, s->width, true)->count = experts;
    add(to, "mlp.experts.down_proj", s->width, s->inner, true)->count = experts;
}

/* The defaults are those of the configuration classes of Transformers 5. */
static const family families[] = {
    {"llama", add_llama, {32000, 4096, 11008, 32, 32, 0, 0}},
    {"mistral", add_mistral, {32000, 4096, 14336, 32, 32, 8, 0}},
    {"qwen2", add_qwen2, {151936, 4096, 22016, 32, 32, 32, 0}},
    {"qwen3", add_qwen3_or_gemma, {151936, 4096, 22016, 32, 32, 32, 128}},
    {"gemma2", add_qwen3_or_gemma, {256000, 2304, 9216, 26, 8, 4, 256}},
    {"gemma3", add_qwen3_or_gemma, {262208, 2304, 9216, 26, 8, 4, 256}},
    {"gemma3_text", add_qwen3_or_gemma, {262208, 2304, 9216, 26, 8, 4, 256}},
    {"phi3", add_phi3, {32064, 3072, 8192, 32, 32, 0, 0}},
    {"gpt2", add_gpt2, {50257, 768, 0, 12, 12, 0, 0}},
    {"deepseek_v3", add_deepseek_v3, {129280, 7168, 18432, 61, 128, 128, 0}},
    {"gpt_oss", add_gpt_oss, {201088, 2880, 2880, 36, 64, 8, 64}},
};

/* ---- Quantisation ---- */

/* An entry names whole parts of a module's name, and may have a * in it. */
static bool is_excluded(const json_t *exclusions, const char *name) {
    char *dotted = sc_sprintf(".%s.", name);
    bool found = false;
    for (size_t i = 0; !found && i < json_array_size(exclusions); i++) {
        const char *entry = json_string_value(json_array_get(exclusions, i));
        const char *inner = entry ? strstr(entry, "language_model.") : NULL;
        char pattern[SC_LONGEST_TENSOR_NAME];
        snprintf(pattern, sizeof pattern, "*.%s.*", inner ? strchr(inner, '.') + 1 : entry ? entry : "");
        found = fnmatch(pattern, dotted, 0) == 0;
    }
    free(dotted);
    return found;
}

/* NULL unless the method is fp8 with scales that a problem can name. */
static const char *fp8_scaling(const char *method, const json_t *quantisation) {
    const json_t *block = json_object_get(quantisation, "weight_block_size");
    if (strcmp(method, "fp8") != 0)
        return strcmp(method, "fbgemm_fp8") == 0 ? "row" : NULL;
    if (!block || json_is_null(block))
        return "tensor";
    const bool usual = json_number_value(json_array_get(block, 0)) == SCALE_BLOCK &&
                       json_number_value(json_array_get(block, 1)) == SCALE_BLOCK;
    return usual ? "block" : NULL;
}

static shapecut_status quantise(const json_t *quantisation, sc_model *model) {
    const char *method = json_string_value(json_object_get(quantisation, "quant_method"));
    const json_t *exclusions = find(quantisation, "modules_to_not_convert");
    if (!method)
        return sc_invalid("quantization_config has no quant_method; " USE_TENSORS);
    if (json_array_size(exclusions) > MOST_EXCLUSIONS)
        return sc_invalid("modules_to_not_convert has more than %d entries; " USE_TENSORS, MOST_EXCLUSIONS);
    const char *scales = fp8_scaling(method, quantisation);
    const bool mxfp4 = strcmp(method, "mxfp4") == 0;
    char *unsupported = sc_sprintf("skipped, as this kind of %.40s quantisation is not supported", method);
    for (size_t i = 0; i < model->weights.count; i++) {
        sc_weight *weight = &model->weights.items[i];
        if (weight->role == SC_ROLE_HEAD || weight->role == SC_ROLE_ROUTER ||
            (mxfp4 && !sc_name_is_expert(weight->name)) || is_excluded(exclusions, weight->name))
            continue;
        snprintf(weight->weights, sizeof weight->weights, "%s", mxfp4 ? "mxfp4" : "fp8");
        weight->scales = scales;
        if (!scales && !mxfp4) {
            sc_model_remark(model, weight->name, unsupported);
            weight->count = 0;
        }
    }
    free(unsupported);
    return SHAPECUT_OK;
}

/* ---- The whole config ---- */

/* A model that also sees or hears keeps its language model in text_config. */
static const json_t *text_of(const json_t *config) {
    const json_t *text = json_object_get(config, "text_config");
    return json_is_object(text) ? text : config;
}

static const json_t *find_inner_or_outer(const json_t *config, const char *key) {
    const json_t *value = find(text_of(config), key);
    return value && !json_is_null(value) ? value : find(config, key);
}

void sc_config_read_hints(const json_t *config, sc_model *model) {
    const json_t *tied = find_inner_or_outer(config, "tie_word_embeddings");
    model->tying = json_is_true(tied) ? SC_TIED : json_is_false(tied) ? SC_UNTIED : SC_MAYBE_TIED;
    sc_json_size(find(text_of(config), "num_attention_heads"), &model->heads);
    sc_json_size(find(text_of(config), "num_key_value_heads"), &model->kv_heads);
    model->activation = sc_name_activation(json_string_value(find_inner_or_outer(config, "model_type")),
                                           json_string_value(find(text_of(config), "hidden_activation")));
    const char *dtype = json_string_value(find_inner_or_outer(config, "dtype"));
    char spelt[SC_WORD_BYTES];
    if (dtype && sc_word_of_type("dtype", dtype, spelt) == SHAPECUT_OK && sc_type_is_dense(spelt))
        memcpy(model->dtype, spelt, sizeof model->dtype);
}

static shapecut_status find_family(const json_t *config, const family **found) {
    const char *type = json_string_value(find_inner_or_outer(config, "model_type"));
    if (!type)
        return sc_invalid("there is no model_type, so this is no config.json of Transformers; " USE_TENSORS);
    for (*found = families; *found < families + SC_COUNT(families); ++*found)
        if (strcmp((*found)->model_type, type) == 0)
            return SHAPECUT_OK;
    return sc_invalid("the layers of model_type '%.*s' are not known; " USE_TENSORS,
                      (int)strcspn(type, "\033\r\n"), type);
}

static void read_dimensions(builder *from, const dimensions *defaults) {
    dimensions *s = &from->sizes;
    s->vocabulary = size_of(from, "vocab_size", defaults->vocabulary);
    s->width = size_of(from, "hidden_size", defaults->width);
    s->inner = defaults->inner ? size_of(from, "intermediate_size", defaults->inner) : 0;
    s->layers = size_of(from, "num_hidden_layers", defaults->layers);
    s->heads = size_of(from, "num_attention_heads", defaults->heads);
    s->kv_heads = size_or(from, "num_key_value_heads", defaults->kv_heads, s->heads);
    s->head_size = size_or(from, "head_dim", defaults->head_size, s->width / s->heads);
    if (s->layers > MOST_LAYERS)
        refuse(from, "num_hidden_layers", "is beyond the limit of 1024");
}

shapecut_status sc_config_read(const json_t *config, sc_model *model) {
    const family *kind = NULL;
    SC_TRY(find_family(config, &kind));
    builder from = {.config = text_of(config), .model = model};
    read_dimensions(&from, &kind->defaults);
    for (; from.status == SHAPECUT_OK && from.layer < from.sizes.layers; from.layer++)
        kind->add_layer(&from);
    SC_TRY(from.status);
    add(&from, "lm_head", from.sizes.vocabulary, from.sizes.width, false);
    sc_config_read_hints(config, model);
    model->heads = from.sizes.heads;
    model->kv_heads = from.sizes.kv_heads;
    const json_t *quantisation = find_inner_or_outer(config, "quantization_config");
    return quantisation && !json_is_null(quantisation) ? quantise(quantisation, model) : SHAPECUT_OK;
}
