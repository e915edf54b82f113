/* The subcommands that measure kernels or keep tunings, and what they share. */
#ifndef SC_AUTOTUNE_COMMANDS_H
#define SC_AUTOTUNE_COMMANDS_H

#include "autotune/measure/testbed.h"
#include "cli/command.h"

shapecut_status sc_tune_command(int argc, char **argv);
shapecut_status sc_check_command(int argc, char **argv);
shapecut_status sc_bench_command(int argc, char **argv);
shapecut_status sc_db_command(int argc, char **argv);

#define SC_DEVICE_OPTION(name) \
    {"device", 0, "NAME", "cuda:1, or cpu for the emulator (default: the first GPU)", .value = &(name)}

#define SC_TIME_LIMIT_OPTION(text) \
    {"time-limit", 0, "TIME", "give up on a kernel after this long", .value = &(text)}

/* Refuses problems that cannot be verified, then opens the device. Call sc_testbed_close in any case. */
shapecut_status sc_command_testbed(const sc_command *command, const char *device, sc_testbed *testbed);

/* "90", "90s", "1.5m" or "2h". NULL gives 0. */
shapecut_status sc_parse_seconds(const char *option, const char *text, double *seconds);

/* Fails at once if a file cannot be written or is an input, rather than after minutes of measuring. NULL is
 * allowed. */
shapecut_status sc_check_writable(const char *path);

/* A line on standard error that rewrites itself on a terminal, and is otherwise printed now and then. It must
 * be cleared before anything else is printed. */
void sc_status_show(const char *format, ...) SC_PRINTF(1, 2);
void sc_status_clear(void);

/* Says on standard error which kernel failed, and how. */
void sc_note_rejection(const sc_problem *problem, const char *kernel, const sc_result *result);

#endif
