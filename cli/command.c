#include "cli/command.h"

#include "cli/problems.h"
#include "gen/support/number.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_LONG_CODE = 256, MOST_JOBS = 1024 };
enum { WITH_SHAPES = SC_WITH_PROBLEMS | SC_WITH_MODELS };

typedef SC_LIST(sc_option) option_list;

/* The values of the options that sc_command_spec.wants asks for. */
typedef struct {
    sc_problem_options problems;
    const char *cache, *jobs, *without;
} shared_options;

void sc_note(const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *text = NULL;
    text = sc_needed(vasprintf(&text, format, args) < 0 ? NULL : text);
    va_end(args);
    for (char *at = text; *at; at++) /* messages quote users' files, which may not steer a terminal */
        if (((unsigned char)*at < ' ' && *at != '\n' && *at != '\t') || *at == '\x7f')
            *at = '?';
    fprintf(stderr, "shapecut: %s\n", text);
    free(text);
}

void sc_split_commas(const char *list, sc_strings *parts) {
    while (*(list += strspn(list, ", "))) {
        const size_t length = strcspn(list, ", ");
        *SC_PUSH(parts) = sc_sprintf("%.*s", (int)length, list);
        list += length;
    }
}

shapecut_status sc_parse_targets(sc_generator *generator, const char *list, sc_targets *targets) {
    sc_strings names = {0};
    sc_split_commas(list ? list : "", &names);
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < names.count; i++) {
        sc_target target;
        status = sc_generator_target(generator, names.items[i], &target);
        bool is_new = status == SHAPECUT_OK;
        for (size_t j = 0; is_new && j < targets->count; j++)
            is_new = strcmp(targets->items[j].arch, target.arch) != 0;
        if (is_new)
            *SC_PUSH(targets) = target;
    }
    sc_strings_free(&names);
    return status;
}

shapecut_status sc_parse_integer(const char *option, const char *text, int64_t least, int64_t most,
                                 int64_t *value) {
    if (!sc_number_whole(text, value) || *value < least || *value > most)
        return sc_invalid("%s takes a whole number from %" PRId64 " to %" PRId64 ", not '%s'", option, least,
                          most, text);
    return SHAPECUT_OK;
}

static void list_options(const sc_command_spec *spec, sc_command *command, shared_options *shared,
                         option_list *options) {
    for (size_t i = 0; i < spec->option_count; i++)
        *SC_PUSH(options) = spec->options[i];
    const sc_option tuning[] = {
        SC_TUNING_OPTIONS(command->tuned, "lay this database or export over the shipped tunings")};
    for (size_t i = 0; spec->wants & SC_WITH_TUNINGS && i < SC_COUNT(tuning); i++)
        *SC_PUSH(options) = tuning[i];
    if (spec->wants & SC_WITH_PROBLEMS) {
        *SC_PUSH(options) = (sc_option){"shapes", 0, "FILE", "take problems from a CSV shape list",
                                        .values = &shared->problems.shape_files};
        *SC_PUSH(options) =
            (sc_option){"model", 0, "MODEL", "take them from a model; see 'shapecut shapes --help'",
                        .values = &shared->problems.models};
        *SC_PUSH(options) = (sc_option){"sequence", 0, NULL, "take each list's rows as a cycle of launches",
                                        .flag = &shared->problems.sequence};
        *SC_PUSH(options) =
            (sc_option){"without", 0, "LIST", "leave out these families or GPU features: wgmma,clusters",
                        .value = &shared->without};
    }
    if (spec->wants & WITH_SHAPES) {
        *SC_PUSH(options) = (sc_option){"batch", 0, "LIST", "a model's batches, such as 1,8 (default: 1)",
                                        .value = &shared->problems.batches};
        *SC_PUSH(options) = (sc_option){"step", 0, NULL, "take a model's whole decode step, from ids to ids",
                                        .flag = &shared->problems.step};
        *SC_PUSH(options) = (sc_option){"context", 0, "LIST", "a step's lengths of context (default: 4096)",
                                        .value = &shared->problems.contexts};
        *SC_PUSH(options) = (sc_option)SC_MIX_OPTION(shared->problems.mix);
        *SC_PUSH(options) =
            (sc_option){"fuse", 0, NULL, "stack a model's q, k and v, and fuse its gate and up",
                        .flag = &shared->problems.fuse};
        *SC_PUSH(options) = (sc_option){"tp", 0, "N", "shard a model over N GPUs, as tensor parallelism does",
                                        .value = &shared->problems.ranks};
        *SC_PUSH(options) =
            (sc_option){"set", 0, "KEY=LIST", "take each problem with each value: --set batch=1,8",
                        .values = &shared->problems.settings};
    }
    if (spec->wants & (SC_WITH_TEMPLATES | WITH_SHAPES))
        *SC_PUSH(options) =
            (sc_option){"templates", 0, "DIR", "add your own ops, families, formats, targets or models",
                        .values = &command->template_folders};
    if (spec->wants & SC_WITH_COMPILER) {
        *SC_PUSH(options) =
            (sc_option){"cache", 0, "DIR", "keep compiled kernels here (default: ~/.cache/shapecut)",
                        .value = &shared->cache};
        *SC_PUSH(options) =
            (sc_option){"jobs", 'j', "N", "compile N kernels at once (default: one for each core)",
                        .value = &shared->jobs};
    }
    *SC_PUSH(options) = (sc_option){"help", 'h', NULL, "show this help", .flag = &command->helped};
}

static void print_help(const sc_command_spec *spec, const option_list *options) {
    printf("usage: shapecut %s\n\n%s\n\n", spec->usage, spec->description);
    if (spec->wants & SC_WITH_PROBLEMS)
        puts("PROBLEMS is one or more of \"linear n=4096 k=4096 batch=1 dtype=bf16\",\nor --shapes FILE, or "
             "--model MODEL.\n");
    for (size_t i = 0; i < options->count; i++) {
        const sc_option *option = &options->items[i];
        char letter[] = {'-', option->letter, ',', '\0'};
        char *name = sc_sprintf("--%s %s", option->name, option->argument ? option->argument : "");
        printf("  %3s %-20s %s\n", option->letter ? letter : "", name, option->help);
        free(name);
    }
}

/* getopt takes "--dev" for "--device", which any new option could make ambiguous. */
static bool is_abbreviated(const sc_option *option, const char *word) {
    return strcspn(word + strlen("--"), "=") != strlen(option->name);
}

static shapecut_status take_option(const option_list *options, int code, const char *word,
                                   const char *command) {
    for (size_t i = 0; i < options->count; i++) {
        const sc_option *option = &options->items[i];
        if (code != option->letter && (code != FIRST_LONG_CODE + (int)i || is_abbreviated(option, word)))
            continue;
        if (option->value && *option->value)
            return sc_invalid("--%s is given twice%s", option->name,
                              strcmp(option->argument, "LIST") == 0 ? "; put commas between its values" : "");
        if (option->flag)
            *option->flag = true;
        else if (option->value)
            *option->value = optarg;
        else
            sc_strings_add(option->values, optarg);
        return SHAPECUT_OK;
    }
    return sc_invalid("%s %s; see 'shapecut %s --help'", word,
                      code == ':' ? "needs a value" : "is not an option", command);
}

static shapecut_status parse_options(const option_list *options, int argc, char **argv,
                                     sc_strings *positional) {
    struct option *longs = sc_allocate(options->count + 1, sizeof *longs);
    sc_buffer letters = {0};
    sc_buffer_printf(&letters, "-:");
    for (size_t i = 0; i < options->count; i++) {
        const sc_option *option = &options->items[i];
        longs[i] = (struct option){option->name, option->flag ? no_argument : required_argument, NULL,
                                   FIRST_LONG_CODE + (int)i};
        if (option->letter)
            sc_buffer_printf(&letters, "%c%s", option->letter, option->flag ? "" : ":");
    }
    shapecut_status status = SHAPECUT_OK;
    optind = 0;
    for (int code = 0, word = 1;
         status == SHAPECUT_OK && (code = getopt_long(argc, argv, letters.data, longs, NULL)) != -1;
         word = optind)
        if (code == 1)
            sc_strings_add(positional, optarg);
        else
            status = take_option(options, code, argv[word], argv[0]);
    for (; status == SHAPECUT_OK && optind < argc; optind++)
        sc_strings_add(positional, argv[optind]);
    sc_buffer_free(&letters);
    free(longs);
    return status;
}

shapecut_status sc_command_overlay(const sc_command *command, sc_tuning_options options,
                                   sc_overlay_access access, sc_overlay *overlay) {
    for (size_t i = 0; i < command->sequences.count; i++)
        sc_overlay_prefer(overlay,
                          sc_tuning_context_make(command->left_out.names, command->sequences.items[i].id),
                          command->sequences.items[i].context);
    sc_overlay_prefer(overlay, sc_tuning_context_make(command->left_out.names, ""), 0);
    /* The shipped tunings are all for GPUs, and reading them is a third of a short command. */
    return sc_overlay_open(options.path, access, !options.no_shipped && !command->for_emulator, overlay);
}

static bool names_emulator(const option_list *options) {
    for (const sc_option *own = options->items; own < options->items + options->count; own++)
        if ((strcmp(own->name, "device") == 0 || strcmp(own->name, "arch") == 0) && *own->value)
            return strcmp(*own->value, "cpu") == 0 || strcmp(*own->value, "cpu64") == 0;
    return false;
}

static shapecut_status open_wanted(const sc_command_spec *spec, const shared_options *shared,
                                   const char *name, sc_command *command) {
    int64_t jobs = 0;
    if (shared->jobs)
        SC_TRY(sc_parse_integer("--jobs", shared->jobs, 1, MOST_JOBS, &jobs));
    if (spec->wants & (SC_WITH_TEMPLATES | WITH_SHAPES))
        SC_TRY(sc_generator_open(&command->template_folders, &command->generator));
    if (shared->without &&
        sc_generator_leave_out(command->generator, shared->without, &command->left_out) != SHAPECUT_OK)
        return sc_fail_at(SHAPECUT_ERROR_INVALID, "--without");
    if (spec->wants & SC_WITH_MODELS && !command->positional.count)
        return sc_invalid("%s needs a model; see 'shapecut %s --help'", name, name);
    if (spec->wants & WITH_SHAPES) {
        SC_TRY(sc_gather_problems(&shared->problems, spec->wants & SC_WITH_MODELS, command));
        if (!command->shapes.count && !(spec->wants & SC_PROBLEMS_OPTIONAL))
            return sc_invalid(
                "%s needs a problem in quotes, --shapes FILE or --model MODEL; see 'shapecut %s --help'",
                name, name);
    }
    if (spec->wants & SC_WITH_TUNINGS) {
        SC_TRY(sc_command_overlay(command, command->tuned, SC_NAMED_ONLY, &command->overlay));
        command->tunings = sc_overlay_source(&command->overlay);
    }
    if (spec->wants & SC_WITH_COMPILER)
        SC_TRY(sc_compiler_open(shared->cache, (int)jobs, &command->compiler));
    return SHAPECUT_OK;
}

shapecut_status sc_command_begin(const sc_command_spec *spec, int argc, char **argv, sc_command *command) {
    shared_options shared = {0};
    option_list options = {0};
    list_options(spec, command, &shared, &options);
    shapecut_status status = parse_options(&options, argc, argv, &command->positional);
    command->for_emulator = names_emulator(&options);
    if (status == SHAPECUT_OK && command->helped)
        print_help(spec, &options);
    else if (status == SHAPECUT_OK)
        status = open_wanted(spec, &shared, argv[0], command);
    sc_strings_free(&shared.problems.shape_files);
    sc_strings_free(&shared.problems.models);
    sc_strings_free(&shared.problems.settings);
    free(options.items);
    return status;
}

void sc_command_end(sc_command *command) {
    if (command->compiler)
        sc_compiler_close(command->compiler);
    if (command->generator)
        sc_generator_close(command->generator);
    sc_overlay_close(&command->overlay);
    sc_shapes_free(&command->shapes);
    for (size_t i = 0; i < command->sequences.count; i++)
        sc_sequence_free(&command->sequences.items[i]);
    free(command->sequences.items);
    if (command->step)
        sc_model_step_free(command->step);
    free(command->step);
    sc_strings_free(&command->template_folders);
    sc_strings_free(&command->positional);
}
