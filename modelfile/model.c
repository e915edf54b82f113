#include "modelfile/model.h"

#include <stdarg.h>
#include <stdlib.h>

const char *sc_model_keep_path(shapecut_model *model, const char *format, ...) {
    char *path = NULL;
    va_list args;
    va_start(args, format);
    const int length = vasprintf(&path, format, args);
    va_end(args);
    json_t *kept = length < 0 ? NULL : json_string_nocheck(path);
    if (length >= 0)
        free(path);
    if (json_array_append_new(model->paths, kept) == 0)
        return json_string_value(kept);
    (void)sc_no_memory();
    return NULL;
}

shapecut_status sc_model_create(const char *path, shapecut_model **model) {
    shapecut_model *made = calloc(1, sizeof *made);
    if (!made)
        return sc_no_memory();
    made->settings = json_object();
    made->paths = json_array();
    made->path = sc_model_keep_path(made, "%s", path);
    if (!made->settings || !made->path) {
        shapecut_model_close(made);
        return sc_no_memory();
    }
    *model = made;
    return SHAPECUT_OK;
}

void shapecut_model_close(shapecut_model *model) {
    if (!model)
        return;
    for (size_t i = 0; i < model->tensors.count; i++)
        free(model->tensors.items[i].name);
    free(model->tensors.items);
    json_decref(model->settings);
    json_decref(model->paths);
    free(model);
}

const char *shapecut_model_format(const shapecut_model *model) {
    static const char *const names[] = {
        [SC_MODEL_CONFIG] = "config", [SC_MODEL_GGUF] = "gguf", [SC_MODEL_SAFETENSORS] = "safetensors"};
    return model ? names[model->format] : "";
}
