/* What a model's files say about its products. */
#include "gen/shapes/model_parts.h"
#include "gen/support/overwrite.h"

#include <stdlib.h>
#include <string.h>

shapecut_status sc_model_open(const char *path, shapecut_model **file) {
    SC_TRY(shapecut_model_open(path, file));
    for (size_t i = 0; i < json_array_size((*file)->paths); i++)
        sc_protect_input(json_string_value(json_array_get((*file)->paths, i)));
    return SHAPECUT_OK;
}

static shapecut_status read_gguf_hints(json_t *settings, sc_model *model) {
    for (void *at = json_object_iter(settings); at; at = json_object_iter_next(settings, at)) {
        const char *key = json_object_iter_key(at),
                   *rest = key + strcspn(key, "."); /* after the architecture */
        const json_t *value = json_object_iter_value(at);
        int64_t *wanted = strcmp(rest, ".attention.head_count") == 0      ? &model->heads
                          : strcmp(rest, ".attention.head_count_kv") == 0 ? &model->kv_heads
                                                                          : NULL;
        if (wanted && json_is_number(value) && !sc_json_size(value, wanted))
            return sc_invalid("%s must be a whole number up to 2^30", key);
    }
    const char *architecture = json_string_value(json_object_get(settings, "general.architecture"));
    model->activation = sc_name_activation(architecture, NULL);
    model->tying = SC_TIED;                              /* leaving the head out is how GGUF says so */
    snprintf(model->dtype, sizeof model->dtype, "bf16"); /* GGUF names no type for x */
    return SHAPECUT_OK;
}

shapecut_status sc_model_read(sc_generator *generator, const char *path, sc_model *model) {
    SC_TRY(sc_model_open(path, &model->file));
    const shapecut_model *file = model->file;
    model->tensors = file->tensors;
    shapecut_status status = SHAPECUT_OK;
    if (file->format == SC_MODEL_CONFIG)
        status = sc_config_read(generator, model);
    else if (file->format == SC_MODEL_GGUF)
        status = read_gguf_hints(file->settings, model);
    else
        sc_config_read_hints(file->settings, model);
    if (status != SHAPECUT_OK)
        return sc_fail_at(status, "%s", file->settings_path);
    return file->format == SC_MODEL_CONFIG ? SHAPECUT_OK : sc_model_find_weights(generator, model);
}

void sc_model_free(sc_model *model) {
    for (size_t i = 0; i < model->weights.count; i++)
        free(model->weights.items[i].name);
    for (size_t i = 0; i < model->remarks.count; i++) {
        free(model->remarks.items[i].text);
        free(model->remarks.items[i].first);
    }
    shapecut_model_close(model->file);
    free(model->weights.items);
    free(model->remarks.items);
    *model = (sc_model){0};
}
