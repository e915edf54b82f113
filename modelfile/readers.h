/* The readers of headers. Each adds to the model, and leaves it to the caller to name the file in a message.
 * `path` must live as long as the model. */
#ifndef SC_MODELFILE_READERS_H
#define SC_MODELFILE_READERS_H

#include "modelfile/model.h"

#include <stdio.h>

/* `parts` becomes the number of files that the model is split into. */
shapecut_status sc_gguf_read(FILE *file, const char *path, shapecut_model *model, int64_t *parts);
shapecut_status sc_safetensors_read(FILE *file, const char *path, shapecut_model *model);

#endif
