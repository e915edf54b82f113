/* Times a kernel as a decode step would run it: from a graph, on weights that are not in the cache. */
#ifndef SC_TIMING_H
#define SC_TIMING_H

#include "autotune/db/row.h"
#include "autotune/measure/fixture.h"

/* Sets the time of one launch and its spread. A kernel that is far slower than `leader`, which may be 0 for
 * none, is timed once and gets the verdict SC_DROPPED. */
shapecut_status sc_time(const sc_fixture *fixture, sc_launcher launcher, double leader, sc_result *result);

/* Launches that are timed together, and that do the same work `repeats` times. */
typedef struct {
    shapecut_status (*launch)(const void *state);
    const void *state;
    size_t repeats;
} sc_work;

enum { SC_MOST_REPLAYS = 11 }; /* of the work, in one timing */

/* As sc_time, for one repeat of the work. */
shapecut_status sc_time_work(const sc_buffers *buffers, sc_work work, double leader, sc_result *result);

/* Sorts the times, and sets the result to their median and to the spread of their middle half. */
void sc_summarise_times(double *times, size_t count, sc_result *result);

/* Seconds on a clock that never jumps. */
double sc_now(void);

#endif
