/* From the arguments, shape lists and models of a command line to its problems and sequences. */
#ifndef SC_PROBLEMS_H
#define SC_PROBLEMS_H

#include "cli/command.h"

typedef struct {
    sc_strings shape_files, models, settings;
    const char *batches, *ranks;
    bool fuse, sequence;
} sc_problem_options;

/* Fills command->shapes and command->sequences, and checks each problem. The generator must be open. */
shapecut_status sc_gather_problems(const sc_problem_options *options, bool arguments_are_models,
                                   sc_command *command);

#endif
