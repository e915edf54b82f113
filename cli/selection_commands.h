/* The subcommands that show what there is to choose from, and what is chosen. */
#ifndef SC_SELECTION_COMMANDS_H
#define SC_SELECTION_COMMANDS_H

#include "cli/command.h"

shapecut_status sc_explain_command(int argc, char **argv);
shapecut_status sc_targets_command(int argc, char **argv);
shapecut_status sc_ops_command(int argc, char **argv);
shapecut_status sc_kernels_command(int argc, char **argv);

/* A line on what the family makes of a problem: its refusal, or its priority and default. */
void sc_print_standing(const char *label, const sc_family *family);

#endif
