/* What the subcommands share: options, problems, and the generator and compiler behind them. */
#ifndef SC_COMMAND_H
#define SC_COMMAND_H

#include "autotune/db/overlay.h"
#include "gen/step/model_step.h"

/* One option of a subcommand. Exactly one of `flag`, `value` and `values` is set. */
typedef struct {
    const char *name;     /* "arch", for --arch */
    char letter;          /* or 0 */
    const char *argument; /* "LIST", for the help; NULL for a flag */
    const char *help;
    bool *flag;
    const char **value;
    sc_strings *values; /* may be given many times */
} sc_option;

/* Where tunings come from. */
typedef struct {
    const char *path;
    bool no_shipped;
} sc_tuning_options;

#define SC_TUNING_OPTIONS(options, help)                                                                   \
    {"db", 0, "FILE", help, .value = &(options).path}, {                                                   \
        "no-shipped", 0, NULL, "ignore the tunings that come with shapecut", .flag = &(options).no_shipped \
    }

#define SC_NO_GENERAL_OPTION(flag_)                                                               \
    {"no-general", 0, NULL, "leave the general kernels out of the pack; the library has its own", \
     .flag = &(flag_)}

/* Which of the shared options and objects a subcommand wants. */
enum {
    SC_WITH_TEMPLATES = 1, /* --templates; opens the generator */
    SC_WITH_PROBLEMS =
        2, /* --shapes, --model, --step, --set and so on, and the arguments; implies templates */
    SC_WITH_COMPILER = 4, /* --cache and --jobs; opens the compiler */
    SC_PROBLEMS_OPTIONAL = 8,
    SC_WITH_MODELS = 16, /* as SC_WITH_PROBLEMS, but the arguments are models, and there is no other source */
    SC_WITH_TUNINGS = 32, /* --db and --no-shipped; opens those tunings, and never the user's default ones */
};

typedef struct {
    const char *usage;       /* "gen PROBLEMS --arch ARCH [options]" */
    const char *description; /* a paragraph, already wrapped */
    unsigned wants;
    const sc_option *options;
    size_t option_count;
} sc_command_spec;

/* Starts as {0}. */
typedef struct {
    bool helped;           /* the help was printed, and there is nothing more to do */
    sc_strings positional; /* what is not an option */
    sc_strings template_folders;
    sc_shapes shapes;
    sc_sequences sequences; /* with --sequence or --step; `shapes` then has all their problems */
    sc_model_step *step;    /* with --step, or else NULL; `sequences` then has one for each of its runs */
    sc_generator *generator;
    sc_left_out left_out;
    sc_compiler *compiler;
    bool for_emulator; /* --device or --arch names only that */
    sc_tuning_options tuned;
    sc_overlay overlay;
    sc_tuning_source tunings; /* from `overlay` */
} sc_command;

/* `argv[0]` is the subcommand's name. Call sc_command_end whatever this returns. */
shapecut_status sc_command_begin(const sc_command_spec *spec, int argc, char **argv, sc_command *command);
void sc_command_end(sc_command *command);

/* Opens the tunings, and has them prefer the winners that were measured in the command's context. */
shapecut_status sc_command_overlay(const sc_command *command, sc_tuning_options options,
                                   sc_overlay_access access, sc_overlay *overlay);

/* Appends the parts of a list such as "sm_80,sm_90". */
void sc_split_commas(const char *list, sc_strings *parts);

/* Appends the targets of such a list, one for each architecture. `list` may be NULL. */
shapecut_status sc_parse_targets(sc_generator *generator, const char *list, sc_targets *targets);

shapecut_status sc_parse_integer(const char *option, const char *text, int64_t least, int64_t most,
                                 int64_t *value);

/* Prints "shapecut: ..." and a newline to standard error. */
void sc_note(const char *format, ...) SC_PRINTF(1, 2);

/* For sc_build_finish: one line that rewrites itself on a terminal, and otherwise one for each quarter of a
 * long build. */
void sc_show_build_progress(size_t done, size_t total);

/* The subcommands. SHAPECUT_ERROR_INVALID becomes exit code 2, and any other failure 1. */
shapecut_status sc_gen_command(int argc, char **argv);
shapecut_status sc_build_command(int argc, char **argv);
shapecut_status sc_shapes_command(int argc, char **argv);
shapecut_status sc_decode_command(int argc, char **argv);

#endif
