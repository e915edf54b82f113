/* Times a kernel as a decode step would run it: from a graph, on weights that are not in the cache. */
#ifndef SC_TIMING_H
#define SC_TIMING_H

#include "autotune/db/row.h"
#include "autotune/measure/fixture.h"

/* Sets the time of one launch and its spread. A kernel that is far slower than `leader`, which may be 0 for
 * none, is timed once and gets the verdict SC_DROPPED. */
shapecut_status sc_time(const sc_fixture *fixture, sc_launcher launcher, double leader, sc_result *result);

/* Sorts the times, and sets the result to their median and to the spread of their middle half. */
void sc_summarise_times(double *times, size_t count, sc_result *result);

/* Seconds on a clock that never jumps. */
double sc_now(void);

#endif
