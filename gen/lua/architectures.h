/* Asks the modules in templates/models/ about a model. What they refuse is SHAPECUT_ERROR_INVALID. */
#ifndef SC_ARCHITECTURES_H
#define SC_ARCHITECTURES_H

#include "gen/lua/generator.h"
#include "modelfile/model.h"

typedef struct {
    char name[SC_LONGEST_TENSOR_NAME]; /* of its module: "model.layers.0.mlp.up_proj" */
    int64_t n, k, count;
    bool bias;
    char weights[SC_WORD_BYTES], scales[SC_WORD_BYTES]; /* empty unless it is quantised so */
    char skipped[256];                                  /* why it cannot be read, or empty */
} sc_matrix;

/* Starts as {0}. The caller frees `list.items`. */
typedef struct {
    SC_LIST(sc_matrix) list;
    int64_t heads, kv_heads;
} sc_matrices;

/* The matrices that Transformers would make from a config. */
shapecut_status sc_architecture_matrices(sc_generator *generator, const shapecut_model *config,
                                         sc_matrices *matrices);

/* Those of safetensors files whose codes are packed into wider integers. Only `list` is filled in. */
shapecut_status sc_packed_matrices(sc_generator *generator, const shapecut_model *model,
                                   sc_matrices *matrices);

typedef SC_LIST(int64_t) sc_integers;

typedef struct {
    const char *mix;      /* the formats of the weights, or NULL for those of the file */
    sc_integers batches;  /* that get kernels of their own */
    sc_integers contexts; /* likewise; with none, the module chooses one */
} sc_step_options;

/* Starts as {0}. */
typedef struct {
    char *program;
    sc_strings labels; /* one for each op of the program: "gate_up" */
    sc_strings notes;  /* on what was left out or rounded */
} sc_step_text;

/* Call sc_step_text_free whatever this returns. */
shapecut_status sc_architecture_step(sc_generator *generator, const shapecut_model *model,
                                     const sc_step_options *options, sc_step_text *text);
void sc_step_text_free(sc_step_text *text);

#endif
