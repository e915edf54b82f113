/* shapecut's second library: it opens GGUF and safetensors files, gives their settings and tensors, and
 * loads them into a step.
 *
 * The conventions are those of shapecut.h, and shapecut_last_error says what went wrong. An open model does
 * not change, so any number of threads may read it. The strings that it gives live until it is closed. */
#ifndef SHAPECUT_MODEL_H
#define SHAPECUT_MODEL_H

#include "shapecut.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct shapecut_model shapecut_model;

/* `path` is a GGUF file, a safetensors file or index, a config.json, or a folder that holds one model. One
 * part or shard stands for all. Only headers are read, and no file stays open. Any fault of the files is
 * SHAPECUT_ERROR_INVALID. */
SHAPECUT_API shapecut_status shapecut_model_open(const char *path, shapecut_model **model);

/* NULL is allowed. */
SHAPECUT_API void shapecut_model_close(shapecut_model *model);

/* "gguf", "safetensors", or "config" for a config.json alone, which has no tensors. */
SHAPECUT_API const char *shapecut_model_format(const shapecut_model *model);

/* ---- Settings: a GGUF file's metadata, or the config.json beside safetensors files ---- */

/* A setting as JSON text, or NULL in `json` if the model has none of that name. Dots lead into objects, as in
 * "rope_scaling.factor", and "" names all the settings. Release the text with free(). */
SHAPECUT_API shapecut_status shapecut_model_setting(const shapecut_model *model, const char *name,
                                                    char **json);

/* The tokens that end a reply: those of generation_config.json, or else those of the settings. `count`
 * becomes their number, of which the first `capacity` are written. */
SHAPECUT_API shapecut_status shapecut_model_stop_tokens(const shapecut_model *model, int32_t *tokens,
                                                        size_t capacity, size_t *count);

/* ---- Tensors ---- */

typedef struct shapecut_model_tensor {
    size_t size;
    const char *name;
    const char *type; /* as a problem spells it: "bf16", "q4_k" */
    int64_t dims;
    int64_t shape[SHAPECUT_MAX_DIMS]; /* in NumPy's order, also for GGUF */
    const char *file;
    uint64_t offset; /* of its first byte in that file */
    uint64_t bytes;  /* 0 if this version does not know the type's size */
} shapecut_model_tensor;

SHAPECUT_API size_t shapecut_model_tensor_count(const shapecut_model *model);

/* Both describe a tensor. Indices are in the byte order of the names. The caller sets `tensor->size`. */
SHAPECUT_API shapecut_status shapecut_model_tensor_at(const shapecut_model *model, size_t index,
                                                      shapecut_model_tensor *tensor);
SHAPECUT_API shapecut_status shapecut_model_tensor_named(const shapecut_model *model, const char *name,
                                                         shapecut_model_tensor *tensor);

/* Copies `bytes` of a tensor, from its byte `start` on, into the host's memory. It fails if they are not all
 * inside the tensor, or if the file is cut off before the tensor's end. */
SHAPECUT_API shapecut_status shapecut_model_read(const shapecut_model *model, const char *name,
                                                 uint64_t start, void *to, size_t bytes);

/* ---- Loading ---- */

/* Gives the step's tensors memory where they have none, and loads every source, one at a time, on the default
 * stream. Before that it checks the settings that the step was made for, and that each source is in the
 * files, whole, and of the right type and shape. So a model that does not fit the step leaves it as it was.
 */
SHAPECUT_API shapecut_status shapecut_model_load(const shapecut_model *model, shapecut_step *step);

#ifdef __cplusplus
}
#endif

#endif
