/* Rows of a weight that an op makes of several tensors of the model's file. */
#ifndef SC_IMPORT_H
#define SC_IMPORT_H

#include "runtime/step/step.h"

/* Plans an op and launches it, as loading does. */
shapecut_status sc_step_launch_once(const shapecut_step *step, const char *problem,
                                    const shapecut_argument *arguments, size_t count, void *stream);

/* Keeps a copy of a source on the device until the others of its import have come. `complete` says whether
 * they all have. */
shapecut_status sc_import_hold(shapecut_step *step, size_t source, const void *data, sc_direction direction,
                               void *stream, bool *complete);

/* Writes the rows, in the native layout, and waits for that. The copies are released whatever it returns. */
shapecut_status sc_import_run(shapecut_step *step, const sc_program_import *import,
                              const shapecut_tensor *rows, void *stream);

/* Releases any copies of these sources. */
void sc_import_release(shapecut_step *step, size_t first_source, size_t count);

#endif
