/* Times one sequence with different kernels for its problems. Each kernel is generated and compiled only
 * once. */
#ifndef SC_SEQUENCE_BENCH_H
#define SC_SEQUENCE_BENCH_H

#include "autotune/measure/testbed.h"

/* A variant for each problem of a sequence, or NULL for a problem that only general kernels serve. The
 * variants belong to the bench, so two are the same if their pointers are. */
typedef struct {
    sc_candidate *kernels[SC_MOST_SEQUENCE_PROBLEMS];
} sc_lineup;

/* Starts as {0}, then the first three fields are set. */
typedef struct {
    sc_testbed *testbed;
    const sc_sequence *sequence;
    double time_limit; /* of one measurement, or 0 */

    sc_buffer generals; /* a pack for the problems that need them */
    SC_LIST(sc_candidate *) kernels;
} sc_sequence_bench;

/* Call sc_sequence_bench_close whatever this returns. */
shapecut_status sc_sequence_bench_open(sc_sequence_bench *bench);
void sc_sequence_bench_close(sc_sequence_bench *bench);

/* A variant of the problem at this position, which starts to compile if it is new. NULL if the templates
 * refuse it. */
sc_candidate *sc_sequence_bench_kernel(sc_sequence_bench *bench, size_t position, const char *variant);

/* The kernels that a pack built from these tunings would launch on this device. `tunings` may be NULL. */
shapecut_status sc_sequence_bench_lineup(sc_sequence_bench *bench, const sc_tuning_source *tunings,
                                         sc_lineup *lineup);

/* As sc_candidate_measure. The request needs only its way of measuring. */
shapecut_status sc_sequence_bench_measure(sc_sequence_bench *bench, const sc_lineup *lineup,
                                          sc_request request, sc_reading *reading);

#endif
