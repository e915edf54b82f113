/* Loads a model into a step, through the runtime's public calls alone. */
#include "modelfile/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ADVICE "; build the step from this model"

/* A tensor can change what a model computes just as a setting can, so a program may rule out either. */
static shapecut_status check_setting(const shapecut_model *model, const shapecut_setting_info *wanted) {
    const json_t *value = sc_model_setting(model, wanted->name);
    const char *path = model->settings_path ? model->settings_path : model->path;
    char found[SC_SETTING_BYTES] = "absent";
    if (!wanted->value && sc_model_tensor(model, wanted->name))
        return sc_invalid("%s has the tensor %s, but the step was made for a model without it" ADVICE,
                          model->path, wanted->name);
    if (wanted->value && !model->settings_path)
        return sc_invalid("%s has no config.json beside it, so the step's %s cannot be checked", path,
                          wanted->name);
    if (value)
        SC_TRY(sc_setting_spell(value, found));
    if (wanted->value ? value && strcmp(found, wanted->value) == 0 : !value)
        return SHAPECUT_OK;
    if (sc_setting_is_hashed(found) || (wanted->value && sc_setting_is_hashed(wanted->value)))
        return sc_invalid("%s: %s is not as in the model that the step was made for" ADVICE, path,
                          wanted->name);
    return sc_invalid("%s: %s is %s, but the step was made for a model in which it is %.80s" ADVICE, path,
                      wanted->name, found, wanted->value ? wanted->value : "absent");
}

typedef struct {
    char text[SC_WORD_BYTES + 24 * SHAPECUT_MAX_DIMS];
} description;

/* "bf16 [4096, 1024]" */
static description describe(const char *type, int64_t dims, const int64_t *shape) {
    description made;
    size_t length = (size_t)snprintf(made.text, sizeof made.text, "%s [", type);
    for (int64_t i = 0; i < dims; i++)
        length += (size_t)snprintf(made.text + length, sizeof made.text - length, "%s%" PRId64, i ? ", " : "",
                                   shape[i]);
    snprintf(made.text + length, sizeof made.text - length, "]");
    return made;
}

/* Whether each of the source's sizes is the product of some neighbouring ones of the stored tensor. So a
 * stack of experts serves as one matrix, and sizes of 1 do not count. */
static bool joins_into(const shapecut_model_tensor *stored, const shapecut_source_info *source) {
    int64_t next = 0;
    for (int64_t i = 0; i < source->dims; i++) {
        int64_t left = source->shape[i];
        while (next < stored->dims && stored->shape[next] > 0 && left % stored->shape[next] == 0)
            left /= stored->shape[next++];
        if (left != 1)
            return false;
    }
    return next == stored->dims;
}

static shapecut_status check_source(const shapecut_model *model, const shapecut_source_info *source) {
    shapecut_model_tensor stored = {.size = sizeof stored};
    if (shapecut_model_tensor_named(model, source->name, &stored) != SHAPECUT_OK)
        return sc_invalid("%s has no tensor %s, which the step needs for its weight %s", model->path,
                          source->name, source->weight);
    const description found = describe(stored.type, stored.dims, stored.shape),
                      wanted = describe(source->type, source->dims, source->shape);
    if (strcmp(stored.type, source->type) != 0 || !joins_into(&stored, source))
        return sc_invalid("%s: the tensor %s is %s, but the step needs %s" ADVICE, stored.file, source->name,
                          found.text, wanted.text);
    SC_TRY(sc_stored_check(sc_model_tensor(model, source->name)));
    if (stored.bytes != source->bytes)
        return sc_invalid("%s: the tensor %s has %" PRIu64 " bytes, but %s takes %zu", stored.file,
                          source->name, stored.bytes, wanted.text, source->bytes);
    return SHAPECUT_OK;
}

/* Gives the bytes of the largest source. */
static shapecut_status check_model(const shapecut_model *model, const shapecut_step *step,
                                   const shapecut_step_info *info, size_t *largest) {
    if (model->format == SC_MODEL_CONFIG)
        return sc_invalid("%s: a config has no weights; name the model's safetensors or GGUF files",
                          model->path);
    for (size_t i = 0; i < info->setting_count; i++) {
        shapecut_setting_info setting = {.size = sizeof setting};
        SC_TRY(shapecut_step_describe_setting(step, i, &setting));
        SC_TRY(check_setting(model, &setting));
    }
    for (size_t i = 0; i < info->source_count; i++) {
        shapecut_source_info source = {.size = sizeof source};
        SC_TRY(shapecut_step_describe_source(step, i, &source));
        SC_TRY(check_source(model, &source));
        *largest = source.bytes > *largest ? source.bytes : *largest;
    }
    return SHAPECUT_OK;
}

static shapecut_status load_source(const shapecut_model *model, shapecut_step *step, size_t index,
                                   void *buffer) {
    shapecut_source_info source = {.size = sizeof source};
    shapecut_tensor tensor = {.size = sizeof tensor};
    SC_TRY(shapecut_step_describe_source(step, index, &source));
    SC_TRY(shapecut_model_read(model, source.name, 0, buffer, source.bytes));
    SC_TRY(shapecut_tensor_wrap(&tensor, buffer, source.type, source.dims, source.shape));
    return shapecut_step_load(step, index, &tensor, SHAPECUT_HOST_MEMORY, NULL);
}

shapecut_status shapecut_model_load(const shapecut_model *model, shapecut_step *step) {
    if (!model)
        return sc_invalid("the model is NULL");
    shapecut_step_info info = {.size = sizeof info};
    size_t largest = 1;
    SC_TRY(shapecut_step_describe(step, &info));
    SC_TRY(check_model(model, step, &info, &largest));
    SC_TRY(shapecut_step_allocate(step));
    void *buffer = malloc(largest);
    shapecut_status status = buffer ? SHAPECUT_OK : sc_no_memory();
    for (size_t i = 0; status == SHAPECUT_OK && i < info.source_count; i++)
        status = load_source(model, step, i, buffer);
    free(buffer);
    return status;
}
