/* The problems that decoding a model runs, from the headers of its tensor files or from its config.json. */
#ifndef SC_MODEL_H
#define SC_MODEL_H

#include "gen/lua/generator.h"
#include "gen/shapes/shapes.h"

typedef struct {
    bool fuse;     /* q, k and v become one product, and so do gate, up and their activation */
    int64_t ranks; /* of tensor parallelism; the problems are those of the first */
} sc_model_options;

/* `path` is a GGUF or safetensors file, a config.json, or a folder that holds one model. Appends problems of
 * batch 1, and to `notes` what was left out or assumed. The generator says which formats are supported. Any
 * fault of the files is SHAPECUT_ERROR_INVALID. */
shapecut_status sc_model_shapes(sc_generator *generator, const char *path, const sc_model_options *options,
                                sc_shapes *shapes, sc_strings *notes);

#endif
