/* What becomes of a weight whose values do not fit in its lossless format. */
#ifndef SC_MISFIT_H
#define SC_MISFIT_H

#include "runtime/step/step.h"

/* Gives the weight its plain format, and likewise any that one op reads with it. Each moves to new memory
 * with the rows that it has so far, and its room in the arena is left unused. */
shapecut_status sc_misfit_keep_plain(shapecut_step *step, size_t weight, void *stream);

#endif
