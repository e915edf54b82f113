/* Tells which of a model's tensors are the weights of products, and gathers the bias and scales of each. */
#include "gen/shapes/model_parts.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_REMARKS = 64, SCALE_BLOCK = 128, MXFP4_BLOCK = 32 };

#define OUTSIDE_DECODING "image and audio encoders take no part in decoding"

/* Names are printed, so they may not steer a terminal. */
static char *printable(const char *text) {
    char *copy = sc_sprintf("%s", text);
    for (char *at = copy; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = '?';
    return copy;
}

void sc_model_remark(sc_model *model, const char *name, const char *text) {
    if (name && model->remarks.count >= MOST_REMARKS)
        text = "skipped for yet other reasons";
    for (size_t i = 0; i < model->remarks.count; i++)
        if (strcmp(model->remarks.items[i].text, text) == 0) {
            model->remarks.items[i].count++;
            return;
        }
    const sc_remark remark = {printable(text), name ? printable(name) : NULL, 1};
    *SC_PUSH(&model->remarks) = remark;
}

void sc_model_add_matrix(sc_model *model, const sc_matrix *matrix) {
    static const char *const scalings[] = {"tensor", "row", "block"};
    if (*matrix->skipped) {
        char *text = sc_sprintf("skipped, as %s", matrix->skipped);
        sc_model_remark(model, matrix->name, text);
        free(text);
        return;
    }
    sc_weight *weight = SC_PUSH(&model->weights);
    *weight = (sc_weight){sc_sprintf("%s", matrix->name),
                          sc_name_role(matrix->name),
                          matrix->n,
                          matrix->k,
                          matrix->count,
                          .bias = matrix->bias};
    memcpy(weight->weights, matrix->weights, sizeof weight->weights);
    for (size_t i = 0; i < SC_COUNT(scalings); i++)
        if (strcmp(matrix->scales, scalings[i]) == 0)
            weight->scales = scalings[i];
}

bool sc_type_is_dense(const char *type) {
    return strcmp(type, "bf16") == 0 || strcmp(type, "f16") == 0 || strcmp(type, "f32") == 0;
}

static const sc_stored_tensor *companion(const sc_model *model, const char *module, const char *ending) {
    char name[2 * SC_LONGEST_TENSOR_NAME];
    snprintf(name, sizeof name, "%s%s", module, ending);
    return sc_model_tensor(model->file, name);
}

/* NULL if the scales are missing, or in an arrangement that no problem can name. */
static const char *fp8_scaling(const sc_model *model, const sc_weight *weight) {
    static const char *const endings[] = {".weight_scale_inv", ".weight_scale", ".scale", "_scale_inv"};
    const sc_stored_tensor *scales = NULL;
    for (size_t i = 0; !scales && i < SC_COUNT(endings); i++)
        scales = companion(model, weight->name, endings[i]);
    if (!scales)
        return NULL;
    const size_t first = weight->count > 1; /* experts are stacked along the first axis */
    const int64_t rows = scales->axes > first ? scales->sizes[first] : 1;
    const int64_t columns = scales->axes > first + 1 ? scales->sizes[first + 1] : 1;
    if (rows == 1 && columns == 1)
        return "tensor";
    if (rows == weight->n && columns == 1)
        return "row";
    const bool blocked = rows == (weight->n + SCALE_BLOCK - 1) / SCALE_BLOCK &&
                         columns == (weight->k + SCALE_BLOCK - 1) / SCALE_BLOCK;
    return blocked ? "block" : NULL;
}

/* GPT-2's layers and some stacks of experts are stored as k x n, under names that others use for n x k. The
 * model's width tells: it is the k of a product that reads the residual stream, and the n of one that adds to
 * it. Where it is neither, the name does not mean what it usually does. */
static void orient(sc_weight *weight, int64_t width, bool may_be_transposed) {
    const sc_role role = weight->role;
    if (!width || role == SC_ROLE_Q_B || role == SC_ROLE_KV_B || role >= SC_ROLE_OTHER)
        return;
    const bool adds = role == SC_ROLE_O || role == SC_ROLE_DOWN;
    const int64_t n = weight->n, k = weight->k;
    if ((adds ? n : k) == width)
        return;
    if (may_be_transposed && (adds ? k : n) == width) {
        weight->n = k;
        weight->k = n;
    } else {
        weight->role = SC_ROLE_OTHER;
    }
}

/* Returns why the weight is skipped, or NULL. `ending` is what follows the module in the tensor's name. */
static const char *describe(const sc_model *model, const sc_stored_tensor *tensor, const char *ending,
                            int64_t width, sc_weight *weight) {
    if (sc_name_is_outside_decoding(weight->name))
        return "skipped, as " OUTSIDE_DECODING;
    const bool mxfp4 = strcmp(ending, "_blocks") == 0; /* experts x n x blocks x 16 bytes */
    const size_t axes = tensor->axes - mxfp4;
    if (axes < 2 || axes > 3 || (axes == 3 && !sc_name_is_expert(weight->name)) ||
        (mxfp4 && tensor->sizes[axes] != MXFP4_BLOCK / 2))
        return "skipped, as neither a matrix nor a stack of experts";
    weight->count = axes == 3 ? tensor->sizes[0] : 1;
    weight->n = tensor->sizes[axes - 2];
    weight->k = (int64_t)tensor->sizes[axes - 1] * (mxfp4 ? MXFP4_BLOCK : 1);
    if (!weight->count || !weight->n || !weight->k)
        return "skipped, as empty";
    snprintf(weight->weights, sizeof weight->weights, "%s", mxfp4 ? "mxfp4" : tensor->type);
    orient(weight, width, !*ending || strstr(weight->name, ".c_"));
    weight->bias = companion(model, weight->name, ".bias") || companion(model, weight->name, "_bias");
    if (strcmp(weight->weights, "fp8") != 0)
        return NULL;
    weight->scales = fp8_scaling(model, weight);
    return weight->scales ? NULL
                          : "skipped, as fp8 needs scales for the tensor, each row or each 128 x 128 block";
}

/* Whether its elements hold several codes each. The templates read such modules. */
static bool is_packed(const sc_stored_tensor *tensor) {
    return sc_ends_with(tensor->name, ".qweight") || sc_ends_with(tensor->name, ".weight_packed") ||
           (sc_ends_with(tensor->name, ".weight") && strcmp(tensor->type, "u8") == 0);
}

/* The end of a name that marks a weight, or NULL. Stacks of experts may have none. */
static const char *weight_ending(const sc_stored_tensor *tensor) {
    static const char *const endings[] = {".weight", "_blocks"};
    if (tensor->axes < 2 || is_packed(tensor))
        return NULL;
    for (size_t i = 0; i < SC_COUNT(endings); i++)
        if (sc_ends_with(tensor->name, endings[i]))
            return endings[i];
    return tensor->axes == 3 && sc_name_role(tensor->name) != SC_ROLE_OTHER ? "" : NULL;
}

static char *module_of(const sc_stored_tensor *tensor, const char *ending) {
    return sc_sprintf("%.*s", (int)(strlen(tensor->name) - strlen(ending)), tensor->name);
}

/* Takes over `module`. */
static void add_weight(sc_model *model, const sc_stored_tensor *tensor, const char *ending, char *module,
                       int64_t width) {
    sc_weight weight = {.name = module, .role = sc_name_role(module)};
    const char *skipped = describe(model, tensor, ending, width, &weight);
    if (skipped) {
        sc_model_remark(model, module, skipped);
        free(module);
    } else {
        *SC_PUSH(&model->weights) = weight;
    }
}

static const sc_stored_tensor *find_token_table(const sc_model *model) {
    const sc_stored_tensor *table = NULL;
    for (size_t i = 0; !table && i < model->tensors.count; i++) {
        const sc_stored_tensor *tensor = &model->tensors.items[i];
        if (tensor->axes != 2 || !sc_ends_with(tensor->name, ".weight"))
            continue;
        char *module = module_of(tensor, ".weight");
        if (sc_name_is_token_table(module) && !sc_name_is_outside_decoding(module))
            table = tensor;
        free(module);
    }
    return table;
}

static shapecut_status add_packed_weights(sc_generator *generator, sc_model *model, bool *has_head) {
    bool any = false;
    for (size_t i = 0; i < model->tensors.count; i++)
        any |= is_packed(&model->tensors.items[i]);
    sc_matrices matrices = {0};
    const shapecut_status status = any ? sc_packed_matrices(generator, model->file, &matrices) : SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < matrices.list.count; i++) {
        sc_matrix *matrix = &matrices.list.items[i];
        if (sc_name_is_no_product(matrix->name))
            continue;
        if (sc_name_is_outside_decoding(matrix->name))
            snprintf(matrix->skipped, sizeof matrix->skipped, OUTSIDE_DECODING);
        matrix->bias = companion(model, matrix->name, ".bias");
        *has_head |= sc_name_role(matrix->name) == SC_ROLE_HEAD;
        sc_model_add_matrix(model, matrix);
    }
    free(matrices.list.items);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", model->file->path);
}

shapecut_status sc_model_find_weights(sc_generator *generator, sc_model *model) {
    const sc_stored_tensor *table = find_token_table(model);
    bool has_head = false;
    SC_TRY(add_packed_weights(generator, model, &has_head));
    for (size_t i = 0; i < model->tensors.count; i++) {
        const sc_stored_tensor *tensor = &model->tensors.items[i];
        const char *ending = weight_ending(tensor);
        char *module = ending ? module_of(tensor, ending) : NULL;
        if (!ending && tensor->axes == 2 && !is_packed(tensor) && !sc_name_is_companion(tensor->name) &&
            !sc_name_is_no_product(tensor->name))
            sc_model_remark(model, tensor->name,
                            "skipped, as the name does not mark it as a product's weight");
        if (!module || sc_name_is_no_product(module)) {
            free(module);
            continue;
        }
        has_head |= sc_name_role(module) == SC_ROLE_HEAD;
        add_weight(model, tensor, ending, module, table ? table->sizes[1] : 0);
    }
    if (has_head || !table || model->tying == SC_UNTIED)
        return SHAPECUT_OK;
    if (model->tying == SC_MAYBE_TIED)
        sc_model_remark(model, NULL, "no tensor is the head, so the embedding table is taken to be");
    add_weight(model, table, ".weight", sc_sprintf("lm_head"), 0);
    return SHAPECUT_OK;
}
