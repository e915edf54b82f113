/* The weights of a config.json: templates/models/ lists the matrices, and the quantisation gives their
 * formats.
 */
#include "gen/lua/architectures.h"
#include "gen/shapes/model_parts.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_EXCLUSIONS = 4096, SCALE_BLOCK = 128 };

#define USE_TENSORS "name the model's safetensors or GGUF files instead"

/* NULL if the key is left out. Transformers takes either name of each pair. */
static const json_t *find(const json_t *config, const char *key) {
    static const char *const others[][2] = {
        {"num_attention_heads", "n_head"},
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

static shapecut_status add_weights(sc_generator *generator, sc_model *model) {
    sc_matrices matrices = {0};
    const shapecut_status status = sc_architecture_matrices(generator, model->file, &matrices);
    for (size_t i = 0; status == SHAPECUT_OK && i < matrices.list.count; i++) {
        const sc_matrix *matrix = &matrices.list.items[i];
        *SC_PUSH(&model->weights) = (sc_weight){sc_sprintf("%s", matrix->name),
                                                sc_name_role(matrix->name),
                                                matrix->n,
                                                matrix->k,
                                                matrix->count,
                                                .bias = matrix->bias};
    }
    model->heads = matrices.heads;
    model->kv_heads = matrices.kv_heads;
    free(matrices.list.items);
    return status;
}

shapecut_status sc_config_read(sc_generator *generator, sc_model *model) {
    const json_t *config = model->file->settings;
    sc_config_read_hints(config, model);
    SC_TRY(add_weights(generator, model));
    const json_t *quantisation = find_inner_or_outer(config, "quantization_config");
    return quantisation && !json_is_null(quantisation) ? quantise(quantisation, model) : SHAPECUT_OK;
}
