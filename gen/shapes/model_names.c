/* Tensor files say what a matrix is for only by its name, in the habits of Transformers, llama.cpp or Meta.
 */
#include "gen/shapes/model_parts.h"

#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

/* The first name of each role is its label. A name matches the last parts of a module's. */
static const char *const role_names[] = {
    [SC_ROLE_Q] = "q_proj attn_q wq",
    [SC_ROLE_K] = "k_proj attn_k wk",
    [SC_ROLE_V] = "v_proj attn_v wv",
    [SC_ROLE_QKV] = "qkv_proj attn_qkv c_attn query_key_value wqkv Wqkv",
    [SC_ROLE_Q_A] = "q_a_proj attn_q_a",
    [SC_ROLE_Q_B] = "q_b_proj attn_q_b",
    [SC_ROLE_KV_A] = "kv_a_proj kv_a_proj_with_mqa attn_kv_a_mqa",
    [SC_ROLE_KV_B] = "kv_b_proj attn_kv_b",
    [SC_ROLE_O] =
        ("o_proj attn_output attention.wo attn.c_proj attn.out_proj self_attn.out_proj self_attn.dense "
         "attention.dense self_attention.dense"),
    [SC_ROLE_ROUTER] = "router ffn_gate_inp mlp.gate block_sparse_moe.gate",
    [SC_ROLE_GATE] = "gate_proj ffn_gate ffn_gate_exps ffn_gate_shexp w1",
    [SC_ROLE_UP] = "up_proj ffn_up ffn_up_exps ffn_up_shexp w3 c_fc fc1 dense_h_to_4h",
    [SC_ROLE_GATE_UP] = "gate_up_proj ffn_gate_up_exps",
    [SC_ROLE_DOWN] = "down_proj ffn_down ffn_down_exps ffn_down_shexp w2 mlp.c_proj fc2 dense_4h_to_h",
    [SC_ROLE_OTHER] = "",
    [SC_ROLE_HEAD] = "lm_head output embed_out",
};

bool sc_ends_with(const char *text, const char *end) {
    const size_t length = strlen(text);
    return length >= strlen(end) && strcmp(text + length - strlen(end), end) == 0;
}

static const char *last_part(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static bool ends_with_any(const char *name, const char *endings) {
    const size_t length = strlen(name);
    for (size_t size = 0; *endings; endings += size + (endings[size] == ' ')) {
        size = strcspn(endings, " ");
        if (size <= length && (size == length || name[length - size - 1] == '.') &&
            memcmp(name + length - size, endings, size) == 0)
            return true;
    }
    return false;
}

static bool holds_any(const char *name, const char *words) {
    for (size_t size = 0; *words; words += size + (words[size] == ' ')) {
        size = strcspn(words, " ");
        if (memmem(name, strlen(name), words, size))
            return true;
    }
    return false;
}

/* Whether the module is directly a layer's or its attention's. Others, such as an indexer, have heads of
 * their own under the same names. */
static bool belongs_to_attention(const char *name) {
    char *parent = sc_sprintf("%.*s", (int)(last_part(name) - name) - (last_part(name) != name), name);
    const char *own = last_part(parent);
    const bool belongs = !own[strspn(own, DIGITS)] || holds_any(own, "attn attention Attention mixer");
    free(parent);
    return belongs;
}

sc_role sc_name_role(const char *name) {
    for (sc_role role = 0; role < SC_COUNT(role_names); role++) {
        if (!ends_with_any(name, role_names[role]))
            continue;
        const bool fits = role == SC_ROLE_HEAD ? !strpbrk(name, DIGITS) /* it is in no layer */
                                               : role >= SC_ROLE_O || belongs_to_attention(name);
        return fits ? role : SC_ROLE_OTHER;
    }
    return SC_ROLE_OTHER;
}

bool sc_name_is_expert(const char *name) {
    return holds_any(name, "experts. shared_expert. _exps _shexp");
}

bool sc_name_is_token_table(const char *name) {
    return ends_with_any(name, "embed_tokens token_embd wte tok_embeddings word_embeddings embed_in shared "
                               "backbone.embeddings backbone.embedding");
}

bool sc_name_is_no_product(const char *name) {
    return sc_name_role(name) == SC_ROLE_OTHER && !holds_any(last_part(name), "proj") &&
           (sc_name_is_token_table(name) ||
            holds_any(last_part(name), "embed embd wpe token_types attention_bias attn_rel_b norm conv"));
}

bool sc_name_is_companion(const char *name) {
    return holds_any(last_part(name), "scale zero bias");
}

bool sc_name_is_outside_decoding(const char *name) {
    return holds_any(name, "vision visual. audio_tower multi_modal_projector mm_projector") ||
           strncmp(name, "v.", 2) == 0 || strncmp(name, "mm.", 3) == 0;
}

const char *sc_name_activation(const char *architecture, const char *named) {
    static const struct {
        const char *ours, *names, *architectures;
    } known[] = {
        {"silu", "silu swish",
         "llama mistral mixtral qwen2 qwen2moe qwen2_moe qwen3 qwen3moe qwen3_moe phi3 deepseek2 "
         "deepseek_v3"},
        {"gelu_tanh", "gelu_pytorch_tanh gelu_new", "gemma gemma2 gemma3 gemma3_text"},
        {"gelu", "gelu", ""},
    };
    if (architecture && strcmp(architecture, "gpt_oss") == 0) /* it says silu, but clamps and shifts */
        return NULL;
    if (architecture && strcmp(architecture, "gemma") == 0) /* its early configs say gelu, in error */
        named = NULL;
    for (size_t i = 0; i < SC_COUNT(known); i++)
        if (named ? ends_with_any(named, known[i].names)
                  : architecture && ends_with_any(architecture, known[i].architectures))
            return known[i].ours;
    return NULL;
}

/* GGUF tells a layer's MLP, experts and shared expert apart only by the end of the name. */
static int gguf_block(const char *name) {
    return sc_ends_with(name, "_exps") + 2 * sc_ends_with(name, "_shexp");
}

int sc_name_compare_blocks(const char *a, const char *b) {
    const size_t length = (size_t)(last_part(a) - a), other = (size_t)(last_part(b) - b);
    if (length != other)
        return length < other ? -1 : 1;
    const int order = memcmp(a, b, length);
    return order ? order : gguf_block(a) - gguf_block(b);
}

char *sc_weight_label(const sc_weight *weight) {
    enum { LONGEST_LABEL = 48 };
    const char *known = role_names[weight->role];
    if (*known)
        return sc_sprintf("%s%.*s", sc_name_is_expert(weight->name) ? "expert." : "",
                          (int)strcspn(known, " "), known);
    const char *start = last_part(weight->name);
    if (start != weight->name && !start[strspn(start, DIGITS)]) /* "mlp.0" says more than "0" */
        for (start--; start != weight->name && start[-1] != '.';)
            start--;
    char *label = sc_sprintf("%.*s", LONGEST_LABEL, start);
    for (char *at = label; *at; at++)
        if (!strchr("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ." DIGITS, *at))
            *at = '_';
    return label;
}
