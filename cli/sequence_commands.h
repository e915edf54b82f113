/* What --sequence adds to tune and bench. */
#ifndef SC_SEQUENCE_COMMANDS_H
#define SC_SEQUENCE_COMMANDS_H

#include "autotune/search/tuner.h"
#include "cli/autotune_commands.h"

/* After the problems' own searches, which are those of command->shapes: chooses each sequence's kernels by
 * the time of its cycle, and prints them. The sequences share the time until `tuner->deadline`. */
shapecut_status sc_tune_sequences(const sc_command *command, const sc_tuner *tuner,
                                  const sc_problem_search *searches, double bandwidth);

typedef struct {
    sc_testbed *testbed;
    sc_overlay *overlay;   /* chooses the kernels, unless there is a pack */
    const sc_buffer *pack; /* or NULL */
    sc_generals_wanted generals;
    double bandwidth, time_limit;
    bool quick;      /* the problems are not timed alone too */
    const char *csv; /* or NULL */
} sc_sequence_timing;

/* Verifies and times each sequence, and prints the results. */
shapecut_status sc_bench_sequences(const sc_command *command, const sc_sequence_timing *timing);

#endif
