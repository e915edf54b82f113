/* Looks settings up, and spells them. */
#include "modelfile/json.h"
#include "modelfile/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define HASHED "hash:"
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.+-"

const json_t *sc_model_setting(const shapecut_model *model, const char *name) {
    const json_t *value = model->settings;
    while (value && *name) {
        const json_t *whole = json_object_get(value, name); /* a key may have dots of its own */
        const size_t length = strcspn(name, ".");
        if (whole || !name[length])
            return whole;
        value = json_object_getn(value, name, length);
        name += length + 1;
    }
    return value;
}

/* Fifteen digits give back any number that a person wrote, and any whole one that a model has. */
static char *dump(const json_t *value) {
    int64_t whole = 0;
    char *text = NULL;
    if (!sc_json_whole(value, INT64_C(1) << 53, &whole))
        return json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
    return asprintf(&text, "%" PRId64, whole) < 0 ? NULL : text;
}

shapecut_status shapecut_model_setting(const shapecut_model *model, const char *name, char **json) {
    if (!model || !name || !json)
        return sc_invalid("the %s is NULL", !model ? "model" : !name ? "name" : "place for the text");
    const json_t *value = sc_model_setting(model, name);
    *json = value ? dump(value) : NULL;
    return value && !*json ? sc_no_memory() : SHAPECUT_OK;
}

shapecut_status sc_setting_spell(const json_t *value, char text[SC_SETTING_BYTES]) {
    char *dumped = dump(value);
    if (!dumped)
        return sc_no_memory();
    const char *word = json_is_string(value) ? json_string_value(value) : dumped;
    const size_t length = json_is_string(value) ? json_string_length(value) : strlen(dumped);
    if (length && length < SC_SETTING_BYTES && strspn(word, PLAIN) == length)
        memcpy(text, word, length + 1);
    else
        snprintf(text, SC_SETTING_BYTES, HASHED "%016" PRIx64, (uint64_t)XXH3_64bits(dumped, strlen(dumped)));
    free(dumped);
    return SHAPECUT_OK;
}

bool sc_setting_is_hashed(const char *spelling) {
    return strncmp(spelling, HASHED, strlen(HASHED)) == 0;
}

/* ---- Stop tokens ---- */

typedef struct {
    int32_t *items;
    size_t capacity, count;
} token_list;

/* `value` is absent, null, a token or an array of them. */
static shapecut_status add_tokens(const char *path, const char *name, const json_t *value, token_list *list) {
    const size_t count = json_is_array(value) ? json_array_size(value) : value && !json_is_null(value);
    for (size_t i = 0; i < count; i++) {
        int64_t token = 0;
        if (!sc_json_size(json_is_array(value) ? json_array_get(value, i) : value, &token))
            return sc_invalid("%s: %s must be a token's id or a list of ids, without quotes", path, name);
        if (list->count < list->capacity)
            list->items[list->count] = (int32_t)token;
        list->count++;
    }
    return SHAPECUT_OK;
}

static shapecut_status add_generation_tokens(const char *path, token_list *list) {
    json_t *generation = NULL;
    SC_TRY(sc_json_read(path, &generation));
    const shapecut_status status =
        add_tokens(path, "eos_token_id", json_object_get(generation, "eos_token_id"), list);
    json_decref(generation);
    return status;
}

static shapecut_status add_setting_tokens(const shapecut_model *model, token_list *list) {
    static const char *const in_config[] = {"eos_token_id", "text_config.eos_token_id"};
    static const char *const in_gguf[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                          "tokenizer.ggml.eom_token_id"};
    for (size_t i = 0; i < SC_COUNT(in_config) && !list->count; i++)
        SC_TRY(add_tokens(model->settings_path, in_config[i], sc_model_setting(model, in_config[i]), list));
    for (size_t i = 0; i < SC_COUNT(in_gguf); i++) {
        const json_t *value = sc_model_setting(model, in_gguf[i]);
        if (!i || !json_equal(value, sc_model_setting(model, in_gguf[0])))
            SC_TRY(add_tokens(model->settings_path, in_gguf[i], value, list));
    }
    return SHAPECUT_OK;
}

shapecut_status shapecut_model_stop_tokens(const shapecut_model *model, int32_t *tokens, size_t capacity,
                                           size_t *count) {
    if (!model || !count || (capacity && !tokens))
        return sc_invalid("the %s is NULL", !model ? "model" : !count ? "count" : "array of tokens");
    token_list list = {tokens, capacity, 0};
    if (model->generation_path)
        SC_TRY(add_generation_tokens(model->generation_path, &list));
    if (!list.count)
        SC_TRY(add_setting_tokens(model, &list));
    *count = list.count;
    return SHAPECUT_OK;
}
