/* Runs other programs, never through a shell. */
#ifndef SC_PROCESS_H
#define SC_PROCESS_H

#include "gen/support/buffer.h"

/* Appends the path of the executable that PATH gives for `name`, if there is one. */
void sc_program_find(const char *name, sc_strings *paths);

/* Runs `arguments` with `input` as its standard input, waits, and appends all that it printed. It fails if
 * the program cannot start or dies of a signal. There is no time limit, so this is for worker processes. */
shapecut_status sc_program_run(const sc_strings *arguments, const char *input, sc_buffer *printed,
                               int *exit_code);

#endif
