/* From the arguments, shape lists and models of a command line to its problems and sequences. */
#ifndef SC_PROBLEMS_H
#define SC_PROBLEMS_H

#include "cli/command.h"

typedef struct {
    sc_strings shape_files, models, settings;
    const char *batches, *ranks, *contexts, *mix;
    bool fuse, sequence, step;
} sc_problem_options;

#define SC_MIX_OPTION(text) \
    {"mix", 0, "NAME", "give a step's weights these formats: q4_k_m, q8_0, bf16", .value = &(text)}

/* Fills the command's `shapes`, `sequences` and `step`, and checks each problem. The generator must be open.
 */
shapecut_status sc_gather_problems(const sc_problem_options *options, bool arguments_are_models,
                                   sc_command *command);

#endif
