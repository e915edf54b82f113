/* A harness for each reader of users' files. It returns what the reader said, and aborts if a promise is
 * broken. */
#ifndef FUZZ_H
#define FUZZ_H

#include "gen/support/buffer.h"

#include <stdbool.h>

typedef shapecut_status fuzz_harness(const char *data, size_t size); /* a NUL follows the data */

fuzz_harness fuzz_problem, fuzz_shapes, fuzz_overrides, fuzz_pack; /* problems.c */
fuzz_harness fuzz_gguf, fuzz_safetensors, fuzz_config;             /* models.c */
fuzz_harness fuzz_checkpoint;                                      /* models.c */
fuzz_harness fuzz_tunings, fuzz_results;                           /* tables.c */
fuzz_harness fuzz_program;                                         /* program.c */
fuzz_harness fuzz_schema;                                          /* schema.c */
fuzz_harness fuzz_template;                                        /* template.c */

/* Writes a file in a scratch folder, and returns its path, which lasts until the next call. */
const char *fuzz_write(const char *name, const void *data, size_t size);
const char *fuzz_folder(void);

void fuzz_require(bool holds, const char *promise);

/* Passes the status on, if it is success or a refusal of bad input that names the file. */
shapecut_status fuzz_outcome(shapecut_status status, const char *path);

#endif
