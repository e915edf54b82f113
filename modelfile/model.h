/* An open model, as the library's own files and the tool see it. Like the runtime, this library never prints
 * or ends the process, so every allocation may fail. */
#ifndef SC_MODELFILE_MODEL_H
#define SC_MODELFILE_MODEL_H

#include "runtime/base/word.h"
#include "shapecut_model.h"

#include <jansson.h>

enum { SC_MOST_TENSORS = 1000000, SC_LONGEST_TENSOR_NAME = 256, SC_MOST_AXES = SHAPECUT_MAX_DIMS };

typedef struct {
    char *name;
    char type[SC_WORD_BYTES];    /* as a problem spells it */
    int32_t sizes[SC_MOST_AXES]; /* outermost first */
    size_t axes;
    const char *file;
    uint64_t offset, bytes;
    /* Why its bytes cannot be read, or NULL. That is no reason to refuse the header, which may be all that
     * the caller wants. */
    const char *flaw;
} sc_stored_tensor;

typedef struct {
    sc_stored_tensor *items;
    size_t count, capacity;
} sc_stored_tensors;

typedef enum { SC_MODEL_CONFIG, SC_MODEL_GGUF, SC_MODEL_SAFETENSORS } sc_model_format;

struct shapecut_model {
    const char *path; /* as the caller gave it */
    sc_model_format format;
    sc_stored_tensors tensors; /* sorted by name, once the model is open */
    /* An object, in which every number is a real. A config's is a tree. GGUF's is flat, with dots in its
     * keys. It is empty for safetensors files with no config.json. */
    json_t *settings;
    const char *settings_path;   /* the file that they came from, or NULL */
    const char *generation_path; /* of generation_config.json, or NULL */
    json_t *paths;               /* an array that owns every path above, and those of the tensors */
};

/* A model with no files yet. */
shapecut_status sc_model_create(const char *path, shapecut_model **model);

/* Adds to `paths`, and returns the copy there. NULL, with the error set, if memory runs out. */
const char *sc_model_keep_path(shapecut_model *model, const char *format, ...) SC_PRINTF(2, 3);

/* ---- tensors.c ---- */

/* The caller fills in where the new last tensor lies. */
shapecut_status sc_model_add_tensor(shapecut_model *model, const char *name, const char *type,
                                    const uint64_t *sizes, size_t axes);
shapecut_status sc_model_sort_tensors(shapecut_model *model);

/* The bytes of a tensor whose type has blocks of this size. 0 if it is empty, if its rows are not whole
 * blocks, or if no file could hold it. */
uint64_t sc_stored_bytes(const sc_stored_tensor *tensor, uint64_t block_elements, uint64_t block_bytes);

/* NULL if there is none. */
const sc_stored_tensor *sc_model_tensor(const shapecut_model *model, const char *name);

/* Fails unless all the tensor's bytes are there to be read. */
shapecut_status sc_stored_check(const sc_stored_tensor *tensor);

/* ---- settings.c ---- */

/* NULL if it is absent. `name` is as for shapecut_model_setting. */
const json_t *sc_model_setting(const shapecut_model *model, const char *name);

/* A value as a step program's `setting` line has it: one word, the same for equal values. Numbers, true,
 * false, null and plain short strings are themselves, and anything else is a hash. */
enum { SC_SETTING_BYTES = 48 };
shapecut_status sc_setting_spell(const json_t *value, char text[SC_SETTING_BYTES]);
bool sc_setting_is_hashed(const char *spelling);

#endif
