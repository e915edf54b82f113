/* What the first rank gets of each weight under tensor parallelism. */
#include "gen/shapes/model_parts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int64_t all, kv;
} head_counts;

/* GGUF gives a count that differs between layers as an array. */
static void read_gguf_counts(const shapecut_model *file, size_t layer, head_counts *heads) {
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach(file->settings, key, value) {
        if (sc_ends_with(key, ".attention.head_count"))
            sc_json_size(json_array_get(value, layer), &heads->all);
        else if (sc_ends_with(key, ".attention.head_count_kv"))
            sc_json_size(json_array_get(value, layer), &heads->kv);
    }
}

/* Transformers lists the layers that differ, by numbers that may be padded with zeros. Its earlier configs
 * had one more count, for the layers that attend to everything. */
static void read_config_counts(const json_t *text, size_t layer, head_counts *heads) {
    const char *kind = json_string_value(json_array_get(json_object_get(text, "layer_types"), layer));
    if (kind && strcmp(kind, "full_attention") == 0 &&
        !json_is_false(json_object_get(text, "attention_k_eq_v")))
        sc_json_size(json_object_get(text, "num_global_key_value_heads"), &heads->kv);
    const char *number = NULL;
    const json_t *own = NULL;
    json_object_foreach(json_object_get(text, "per_layer_config"), number, own) {
        if (strtoull(number, NULL, 10) == layer) {
            sc_json_size(json_object_get(own, "num_attention_heads"), &heads->all);
            sc_json_size(json_object_get(own, "num_key_value_heads"), &heads->kv);
        }
    }
}

static head_counts heads_of(const sc_model *model, const sc_weight *weight) {
    head_counts heads = {model->heads, model->kv_heads};
    const size_t layer = strtoull(weight->name + strcspn(weight->name, "0123456789"), NULL, 10);
    if (model->file->format == SC_MODEL_GGUF)
        read_gguf_counts(model->file, layer, &heads);
    else if (model->file->format == SC_MODEL_SAFETENSORS)
        read_config_counts(sc_config_text(model->file->settings), layer, &heads);
    return (head_counts){heads.all, heads.kv ? heads.kv : heads.all};
}

static shapecut_status divide(int64_t *size, const char *key, int64_t by) {
    if (*size % by)
        return sc_invalid("%s=%" PRId64 " does not divide by %" PRId64, key, *size, by);
    *size /= by;
    return SHAPECUT_OK;
}

/* A head is never cut. With more ranks than key and value heads, each rank has a copy of one. */
static shapecut_status shard_heads(head_counts heads, sc_weight *weight, int64_t ranks) {
    if (!heads.all)
        return sc_invalid("the number of attention heads is in neither the file nor a config.json beside it");
    if (heads.all % ranks || (heads.kv % ranks && ranks % heads.kv))
        return sc_invalid("%" PRId64 " heads, with %" PRId64
                          " for keys and values, cannot be shared out evenly",
                          heads.all, heads.kv);
    const int64_t kv_ranks = ranks < heads.kv ? ranks : heads.kv;
    if (weight->role != SC_ROLE_QKV)
        return divide(&weight->n, "n",
                      weight->role == SC_ROLE_K || weight->role == SC_ROLE_V ? kv_ranks : ranks);
    SC_TRY(divide(&weight->n, "n", heads.all + 2 * heads.kv));
    weight->n *= heads.all / ranks + 2 * (heads.kv / kv_ranks);
    return SHAPECUT_OK;
}

/* GGUF calls the input of a recurrent layer attn_qkv too, though it has other heads. */
static bool feeds_recurrence(const sc_model *model, const sc_weight *weight) {
    char *output =
        sc_sprintf("%.*sssm_out.weight", (int)(strlen(weight->name) - strlen("attn_qkv")), weight->name);
    const bool found = sc_model_tensor(model->file, output);
    free(output);
    return found;
}

shapecut_status sc_weight_shard(sc_model *model, sc_weight *weight, int64_t ranks) {
    const bool recurrent = sc_ends_with(weight->name, "attn_qkv") && feeds_recurrence(model, weight);
    const sc_role role = recurrent ? SC_ROLE_OTHER : weight->role;
    switch (role) {
    case SC_ROLE_Q:
    case SC_ROLE_K:
    case SC_ROLE_V:
    case SC_ROLE_QKV:
    case SC_ROLE_Q_B:
    case SC_ROLE_KV_B:
        return shard_heads(heads_of(model, weight), weight, ranks);
    case SC_ROLE_GATE:
    case SC_ROLE_UP:
        return divide(&weight->n, "n", ranks);
    case SC_ROLE_GATE_UP:
        SC_TRY(divide(&weight->n, "n", 2 * ranks));
        weight->n *= 2;
        break;
    case SC_ROLE_O:
    case SC_ROLE_DOWN:
        return divide(&weight->k, "k", ranks);
    case SC_ROLE_HEAD:
        weight->n = (weight->n + ranks - 1) / ranks;
        break;
    case SC_ROLE_OTHER:
        sc_model_remark(model, weight->name, "left whole, as the name does not tell how to shard");
        break;
    case SC_ROLE_Q_A:
    case SC_ROLE_KV_A:
    case SC_ROLE_ROUTER:
        break;
    }
    return SHAPECUT_OK;
}
