/* SHAPECUT_RECORD: gathers the problems that ran untuned, for the whole process, and adds them to a shape
 * list. A launch only sets a bit. The file is written where waiting does no harm. */
#ifndef SC_UNTUNED_LOG_H
#define SC_UNTUNED_LOG_H

#include "runtime/schema/problem.h"

/* A problem and the batches at which it was met. It lives until the process ends. */
typedef struct sc_sighting sc_sighting;

/* Gives NULL if nothing is recorded, or the problem cannot be tuned. Fails if the file cannot be added to. */
shapecut_status sc_untuned_log_watch(const sc_problem *problem, sc_sighting **sighting);

/* Never allocates or blocks. */
void sc_sighting_note(sc_sighting *sighting, uint64_t batch);

/* For callers with nobody to tell of a failure. What was not written is tried again next time. */
void sc_untuned_log_try_flush(void);

#endif
