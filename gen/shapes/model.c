/* From a model's weights to its problems: drops what is not supported, shards, fuses, and counts. */
#include "gen/shapes/model.h"

#include "gen/shapes/model_parts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define USUAL_DTYPE "bf16"

/* A dense weight decides the type of x. It is not named as the format, so that it follows `--set dtype=`. */
static shapecut_status problem_of(const sc_model *model, const sc_weight *weight, sc_problem *problem) {
    const bool dense = sc_type_is_dense(weight->weights);
    const char *dtype = dense ? weight->weights : *model->dtype ? model->dtype : USUAL_DTYPE;
    SC_TRY(sc_problem_begin(problem, "linear"));
    SC_TRY(sc_problem_set_number(problem, "n", weight->n));
    SC_TRY(sc_problem_set_number(problem, "k", weight->k));
    SC_TRY(sc_problem_set_number(problem, "batch", 1));
    SC_TRY(sc_problem_set_number(problem, "bias", weight->bias));
    SC_TRY(sc_problem_set(problem, "dtype", dtype));
    SC_TRY(sc_problem_set_if_given(problem, "weights", dense || !*weight->weights ? NULL : weight->weights));
    SC_TRY(sc_problem_set_if_given(problem, "scales", weight->scales));
    SC_TRY(sc_problem_set_if_given(problem, "glu", weight->glu));
    return sc_problem_finish(problem);
}

/* All but n and k. */
static bool are_alike(const sc_weight *a, const sc_weight *b) {
    return strcmp(a->weights, b->weights) == 0 && a->bias == b->bias &&
           strcmp(a->scales ? a->scales : "", b->scales ? b->scales : "") == 0;
}

/* ---- The order of the list ---- */

static int by_role(const void *first, const void *second) {
    const sc_weight *a = first, *b = second;
    if (a->role != b->role)
        return a->role < b->role ? -1 : 1;
    if (a->n != b->n || a->k != b->k)
        return (a->n != b->n ? a->n > b->n : a->k > b->k) ? -1 : 1;
    const int order = strcmp(a->weights, b->weights);
    return order ? order : strcmp(a->name, b->name);
}

static int by_block(const void *first, const void *second) {
    const sc_weight *a = first, *b = second;
    const int order = sc_name_compare_blocks(a->name, b->name);
    return order ? order : by_role(a, b);
}

/* First removes the weights whose count has been set to 0. */
static void sort(sc_model *model, int (*order)(const void *, const void *)) {
    size_t kept = 0;
    for (size_t i = 0; i < model->weights.count; i++)
        if (model->weights.items[i].count)
            model->weights.items[kept++] = model->weights.items[i];
        else
            free(model->weights.items[i].name);
    model->weights.count = kept;
    if (kept)
        qsort(model->weights.items, kept, sizeof *model->weights.items, order);
}

/* ---- What is supported ---- */

static shapecut_status check(sc_generator *generator, const sc_model *model, const sc_weight *weight) {
    sc_problem problem;
    sc_facts facts;
    SC_TRY(problem_of(model, weight, &problem));
    return sc_generator_facts(generator, &problem, &facts);
}

/* Tens of thousands of experts are alike, so the generator is asked once for each run of them. */
static void drop_unsupported(sc_generator *generator, sc_model *model) {
    sort(model, by_role);
    char *refusal = NULL;
    for (size_t i = 0; i < model->weights.count; i++) {
        sc_weight *weight = &model->weights.items[i];
        if (!i || !are_alike(weight - 1, weight) || weight[-1].n != weight->n || weight[-1].k != weight->k) {
            free(refusal);
            refusal = check(generator, model, weight) == SHAPECUT_OK
                          ? NULL
                          : sc_sprintf("skipped, as %s", shapecut_last_error());
        }
        if (refusal) {
            sc_model_remark(model, weight->name, refusal);
            weight->count = 0;
        }
    }
    free(refusal);
    sort(model, by_block);
}

/* ---- Fusing ---- */

/* `parts` has `left` weights, in the order of by_block. */
static void fuse(sc_model *model, sc_weight *parts, size_t left, size_t count, sc_role fused) {
    bool alike = true;
    for (size_t i = 1; i < count; i++) {
        if (i >= left || parts[i].role != parts->role + i ||
            sc_name_compare_blocks(parts->name, parts[i].name))
            return;
        alike = alike && are_alike(parts, &parts[i]) && parts[i].k == parts->k &&
                parts[i].count == parts->count && (fused != SC_ROLE_GATE_UP || parts[i].n == parts->n);
    }
    if (!alike) {
        sc_model_remark(model, parts->name, "not fused, as the parts differ in format, k or bias");
        return;
    }
    for (size_t i = 1; i < count; i++) {
        parts->n += parts[i].n;
        parts[i].count = 0;
    }
    parts->role = fused;
}

/* Without its activation, a stack of gate and up is still a product that the model can run. */
static void apply_gate(sc_model *model, sc_weight *weight) {
    if (model->activation && weight->n % 2 == 0) {
        weight->glu = model->activation;
        weight->n /= 2;
    } else {
        sc_model_remark(model, weight->name,
                        "only stacked, as the activation is not known to be one that glu= has");
    }
}

static void fuse_all(sc_model *model) {
    for (size_t i = 0; i < model->weights.count; i++) {
        sc_weight *weight = &model->weights.items[i];
        if (weight->role == SC_ROLE_Q)
            fuse(model, weight, model->weights.count - i, 3, SC_ROLE_QKV);
        else if (weight->role == SC_ROLE_GATE)
            fuse(model, weight, model->weights.count - i, 2, SC_ROLE_GATE_UP);
        if (weight->role == SC_ROLE_GATE_UP)
            apply_gate(model, weight);
    }
}

/* ---- The list ---- */

/* A problem is named for all the weights that share it: "k_proj/v_proj". */
static void add_label(sc_shape *shape, const sc_weight *weight) {
    enum { LONG_ENOUGH = 100 };
    char *label = sc_weight_label(weight);
    char *all = sc_sprintf("/%s/", shape->name), *own = sc_sprintf("/%s/", label);
    if (!strstr(all, own) && strlen(shape->name) < LONG_ENOUGH) {
        char *longer = sc_sprintf("%s%s%s", shape->name, *shape->name ? "/" : "", label);
        free(shape->name);
        shape->name = longer;
    }
    free(own);
    free(all);
    free(label);
}

static shapecut_status list_problems(sc_generator *generator, const char *path, sc_model *model,
                                     sc_shapes *own) {
    sort(model, by_role);
    for (size_t i = 0; i < model->weights.count; i++) {
        const sc_weight *weight = &model->weights.items[i];
        const size_t known = own->count;
        sc_problem problem;
        shapecut_status status = problem_of(model, weight, &problem);
        if (status == SHAPECUT_OK)
            add_label(sc_shapes_add(own, &problem, "", path, weight->count), weight);
        if (own->count > known) /* sharding may have cut a block of the format */
            status = check(generator, model, weight);
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "%s", weight->name);
        if (!*model->dtype && !sc_type_is_dense(weight->weights))
            sc_model_remark(model, NULL,
                            "no dtype is named, so x is " USUAL_DTYPE "; --set dtype= changes that");
    }
    return own->count ? SHAPECUT_OK : sc_invalid("no weight is a matrix in a supported format");
}

static shapecut_status transform(sc_generator *generator, const char *path, const sc_model_options *options,
                                 sc_model *model, sc_shapes *own) {
    drop_unsupported(generator, model);
    for (size_t i = 0; options->ranks > 1 && i < model->weights.count; i++) {
        const shapecut_status status = sc_weight_shard(model, &model->weights.items[i], options->ranks);
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "%s", model->weights.items[i].name);
    }
    if (options->fuse)
        fuse_all(model);
    return list_problems(generator, path, model, own);
}

static char *note_of(const char *path, const sc_remark *remark) {
    if (!remark->first)
        return sc_sprintf("%s: %s", path, remark->text);
    if (remark->count == 1)
        return sc_sprintf("%s: %s: %s", path, remark->first, remark->text);
    return sc_sprintf("%s: %s and %" PRId64 " more: %s", path, remark->first, remark->count - 1,
                      remark->text);
}

shapecut_status sc_model_shapes(sc_generator *generator, const char *path, const sc_model_options *options,
                                sc_shapes *shapes, sc_strings *notes) {
    sc_model model = {0};
    sc_shapes own = {0};
    shapecut_status status = sc_model_read(generator, path, &model);
    if (status == SHAPECUT_OK) {
        status = transform(generator, path, options, &model, &own);
        if (status != SHAPECUT_OK && options->ranks > 1)
            sc_prefix_error("%s over %" PRId64 " ranks", path, options->ranks);
        else if (status != SHAPECUT_OK)
            sc_prefix_error("%s", path);
    }
    for (size_t i = 0; status == SHAPECUT_OK && i < own.count; i++)
        sc_shapes_add(shapes, &own.items[i].problem, own.items[i].name, path, own.items[i].count);
    for (size_t i = 0; i < model.remarks.count; i++)
        *SC_PUSH(notes) = note_of(path, &model.remarks.items[i]);
    sc_shapes_free(&own);
    sc_model_free(&model);
    return status;
}
