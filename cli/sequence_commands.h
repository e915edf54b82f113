/* What --sequence and --step add to tune and bench. */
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
    bool quick;      /* only the whole cycle is timed */
    const char *csv; /* or NULL */
} sc_sequence_timing;

/* Starts as {0}. Times are those of one cycle, and 0 if unknown. */
typedef struct {
    sc_reading reading;
    sc_cycle_details details;
    double alone[SC_MOST_SEQUENCE_PROBLEMS]; /* of one launch of each problem, after itself */
    double sum_alone, floor;
} sc_cycle_times;

/* How bench shows a kind of cycle. The columns are those of the CSV, after the device. */
typedef struct {
    const char *columns;
    void (*print)(const sc_sequence_timing *timing, const sc_sequence *sequence, const sc_cycle_times *times);
    void (*add_csv_cells)(const sc_command *command, const sc_sequence *sequence, const sc_cycle_times *times,
                          sc_buffer *csv);
} sc_cycle_report;

extern const sc_cycle_report sc_step_report;

/* A comma, and the time unless it is unknown. */
void sc_add_time_cell(double microseconds, sc_buffer *csv);

/* Verifies and times each sequence, and prints the results. */
shapecut_status sc_bench_sequences(const sc_command *command, const sc_sequence_timing *timing);

#endif
