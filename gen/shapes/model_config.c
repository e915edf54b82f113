/* The weights of a config.json: templates/models/ lists the matrices and their formats. */
#include "gen/shapes/model_parts.h"

#include <stdlib.h>
#include <string.h>

/* NULL if the key is left out. Transformers takes either name of each pair. */
static const json_t *find(const json_t *config, const char *key) {
    static const char *const others[][2] = {
        {"num_attention_heads", "n_head"},
        {"dtype", "torch_dtype"},
        {"hidden_activation", "hidden_act"},
    };
    const json_t *value = json_object_get(config, key);
    for (size_t i = 0; i < SC_COUNT(others); i++)
        if ((!value || json_is_null(value)) && strcmp(key, others[i][0]) == 0 &&
            json_object_get(config, others[i][1]))
            value = json_object_get(config, others[i][1]);
    return value;
}

const json_t *sc_config_text(const json_t *config) {
    const json_t *text = json_object_get(config, "text_config");
    return json_is_object(text) ? text : config;
}

static const json_t *find_inner_or_outer(const json_t *config, const char *key) {
    const json_t *value = find(sc_config_text(config), key);
    return value && !json_is_null(value) ? value : find(config, key);
}

void sc_config_read_hints(const json_t *config, sc_model *model) {
    const json_t *tied = find_inner_or_outer(config, "tie_word_embeddings");
    model->tying = json_is_true(tied) ? SC_TIED : json_is_false(tied) ? SC_UNTIED : SC_MAYBE_TIED;
    sc_json_size(find(sc_config_text(config), "num_attention_heads"), &model->heads);
    sc_json_size(find(sc_config_text(config), "num_key_value_heads"), &model->kv_heads);
    model->activation =
        sc_name_activation(json_string_value(find_inner_or_outer(config, "model_type")),
                           json_string_value(find(sc_config_text(config), "hidden_activation")));
    const char *dtype = json_string_value(find_inner_or_outer(config, "dtype"));
    char spelt[SC_WORD_BYTES];
    if (dtype && sc_word_of_type("dtype", dtype, spelt) == SHAPECUT_OK && sc_type_is_dense(spelt))
        memcpy(model->dtype, spelt, sizeof model->dtype);
}

static shapecut_status add_weights(sc_generator *generator, sc_model *model) {
    sc_matrices matrices = {0};
    const shapecut_status status = sc_architecture_matrices(generator, model->file, &matrices);
    for (size_t i = 0; status == SHAPECUT_OK && i < matrices.list.count; i++)
        sc_model_add_matrix(model, &matrices.list.items[i]);
    model->heads = matrices.heads;
    model->kv_heads = matrices.kv_heads;
    free(matrices.list.items);
    return status;
}

shapecut_status sc_config_read(sc_generator *generator, sc_model *model) {
    sc_config_read_hints(model->file->settings, model);
    return add_weights(generator, model);
}
