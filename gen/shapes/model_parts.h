/* The steps behind model.h: files give tensors, tensors or a config give weights, and those give problems. */
#ifndef SC_MODEL_PARTS_H
#define SC_MODEL_PARTS_H

#include "gen/lua/architectures.h"
#include "modelfile/json.h"
#include "modelfile/model.h"
#include "runtime/schema/problem.h"

/* In the order in which they are listed. Those that can be fused are neighbours. */
typedef enum {
    SC_ROLE_Q,
    SC_ROLE_K,
    SC_ROLE_V,
    SC_ROLE_QKV,
    SC_ROLE_Q_A,
    SC_ROLE_Q_B,
    SC_ROLE_KV_A,
    SC_ROLE_KV_B,
    SC_ROLE_O,
    SC_ROLE_ROUTER,
    SC_ROLE_GATE,
    SC_ROLE_UP,
    SC_ROLE_GATE_UP,
    SC_ROLE_DOWN,
    SC_ROLE_OTHER,
    SC_ROLE_HEAD,
} sc_role;

typedef struct {
    char *name; /* of its module: "model.layers.0.mlp.up_proj" */
    sc_role role;
    int64_t n, k, count;
    char weights[SC_WORD_BYTES]; /* empty for the model's dtype */
    const char *scales;          /* NULL for none */
    const char *glu;             /* NULL unless gate and up are one problem, of which n counts the outputs */
    bool bias;
} sc_weight;

/* One remark about any number of weights. */
typedef struct {
    char *text, *first;
    int64_t count;
} sc_remark;

/* Starts as {0}. */
typedef struct {
    shapecut_model *file;
    sc_stored_tensors tensors; /* the file's */
    SC_LIST(sc_weight) weights;
    SC_LIST(sc_remark) remarks;
    char dtype[SC_WORD_BYTES]; /* of the activations; empty if no file says */
    const char *activation;    /* of the gates; NULL if no file says, or no problem can name it */
    int64_t heads, kv_heads;   /* 0 if no file says */
    enum { SC_MAYBE_TIED, SC_TIED, SC_UNTIED } tying; /* whether the embedding table is also the head */
} sc_model;

/* ---- model_files.c ---- */

/* As shapecut_model_open, and the model's files count as inputs from now on: see overwrite.h. */
shapecut_status sc_model_open(const char *path, shapecut_model **file);

/* Opens the files, and fills in `weights`. */
shapecut_status sc_model_read(sc_generator *generator, const char *path, sc_model *model);
void sc_model_free(sc_model *model);

/* ---- model_config.c ---- */

/* A model that also sees or hears keeps its language model in text_config. */
const json_t *sc_config_text(const json_t *config);

/* What a config of any architecture tells about the tensors beside it. */
void sc_config_read_hints(const json_t *config, sc_model *model);
shapecut_status sc_config_read(sc_generator *generator, sc_model *model);

/* ---- model_tensors.c ---- */

shapecut_status sc_model_find_weights(sc_generator *generator, sc_model *model);

/* Adds a weight, or a remark if the matrix is skipped. */
void sc_model_add_matrix(sc_model *model, const sc_matrix *matrix);
bool sc_type_is_dense(const char *type);

/* The note will read "NAME and 3 more: TEXT", or only TEXT if `name` is NULL. */
void sc_model_remark(sc_model *model, const char *name, const char *text);

/* ---- model_sharding.c ---- */

shapecut_status sc_weight_shard(sc_model *model, sc_weight *weight, int64_t ranks);

/* ---- model_names.c: what the names of modules mean ---- */

bool sc_ends_with(const char *text, const char *end);
sc_role sc_name_role(const char *name);
bool sc_name_is_expert(const char *name);
bool sc_name_is_token_table(const char *name);
bool sc_name_is_no_product(const char *name); /* a table, a norm or a convolution */
bool sc_name_is_companion(const char *name);  /* a tensor with the scales, zero points or bias of a weight */
bool sc_name_is_outside_decoding(const char *name);

/* What a problem calls a config's hidden_act, or the usual one of a model_type or of an architecture of GGUF.
 * `named` and `architecture` may be NULL, and so is the result if neither tells. */
const char *sc_name_activation(const char *architecture, const char *named);

/* Orders modules so that those of one attention block, MLP or expert compare equal. */
int sc_name_compare_blocks(const char *a, const char *b);

/* A short name of letters, digits, '_' and '.', the same for every kind of file. The caller frees it. */
char *sc_weight_label(const sc_weight *weight);

#endif
