/* A model's decode step: its program, and the problems that the program launches. */
#ifndef SC_MODEL_STEP_H
#define SC_MODEL_STEP_H

#include "gen/lua/architectures.h"
#include "gen/shapes/sequence.h"

/* The parts of the program that one greedy token runs. */
#define SC_GREEDY_PARTS "body head greedy advance"

typedef struct {
    int64_t batch, context;
} sc_step_run;

/* Starts as {0}. */
typedef struct {
    shapecut_model *model; /* open; a config alone has no tensors */
    sc_step_text text;
    SC_LIST(sc_step_run) runs; /* each batch with each context */
    sc_shapes general_only;    /* the problems of prompts, sampling and loading, at one batch */
} sc_model_step;

/* Appends a sequence for each of `step->runs`: the launches of one greedy token, named by their labels. Any
 * fault of the model is SHAPECUT_ERROR_INVALID. Call sc_model_step_free whatever this returns. */
shapecut_status sc_model_step_make(sc_generator *generator, const char *path, const sc_step_options *options,
                                   sc_model_step *step, sc_sequences *sequences);
void sc_model_step_free(sc_model_step *step);

#endif
