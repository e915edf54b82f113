#include "cli/command.h"

#include "runtime/schema/known_ops.h"

#include "gen/shapes/model.h"
#include "gen/support/number.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_LONG_CODE = 256, MOST_JOBS = 1024, MOST_RANKS = 1024 };
enum { WITH_SHAPES = SC_WITH_PROBLEMS | SC_WITH_MODELS };

typedef SC_LIST(sc_option) option_list;

/* The values of the options that sc_command_spec.wants asks for. */
typedef struct {
    sc_strings shape_files, models, settings;
    const char *batches, *ranks, *cache, *jobs, *without;
    bool fuse;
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
                                        .values = &shared->shape_files};
        *SC_PUSH(options) =
            (sc_option){"model", 0, "MODEL", "take them from a model; see 'shapecut shapes --help'",
                        .values = &shared->models};
        *SC_PUSH(options) =
            (sc_option){"without", 0, "LIST", "leave out these families or GPU features: wgmma,clusters",
                        .value = &shared->without};
    }
    if (spec->wants & WITH_SHAPES) {
        *SC_PUSH(options) = (sc_option){"batch", 0, "LIST", "a model's batches, such as 1,8 (default: 1)",
                                        .value = &shared->batches};
        *SC_PUSH(options) = (sc_option){
            "fuse", 0, NULL, "stack a model's q, k and v, and fuse its gate and up", .flag = &shared->fuse};
        *SC_PUSH(options) = (sc_option){"tp", 0, "N", "shard a model over N GPUs, as tensor parallelism does",
                                        .value = &shared->ranks};
        *SC_PUSH(options) =
            (sc_option){"set", 0, "KEY=LIST", "take each problem with each value: --set batch=1,8",
                        .values = &shared->settings};
    }
    if (spec->wants & (SC_WITH_TEMPLATES | WITH_SHAPES))
        *SC_PUSH(options) = (sc_option){"templates", 0, "DIR", "add your own families, formats or targets",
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

/* Keys that the problem left to their defaults follow the new value, as `weights` follows `dtype`. */
static shapecut_status add_with_value(const sc_shape *shape, const char *key, const char *value,
                                      sc_shapes *shapes) {
    sc_problem problem = shape->problem;
    problem.given &= ~sc_problem_bit(&problem, key);
    if (sc_problem_bit(&problem, key))
        SC_TRY(sc_problem_set_cell(&problem, key, value));
    SC_TRY(sc_problem_finish(&problem));
    sc_shapes_add(shapes, &problem, shape->name, shape->origin, shape->count);
    return SHAPECUT_OK;
}

static shapecut_status check_product(size_t problems, size_t values) {
    if (problems * values > SC_MOST_SHAPES)
        return sc_invalid("that would make %zu problems, and the limit is %d", problems * values,
                          SC_MOST_SHAPES);
    return SHAPECUT_OK;
}

static shapecut_status apply_setting(const char *setting, sc_shapes *shapes) {
    const size_t length = strcspn(setting, "=");
    char *name = sc_sprintf("%.*s", (int)length, setting);
    sc_strings values = {0};
    sc_split_commas(setting + length + (setting[length] == '='), &values);
    char key[SC_WORD_BYTES];
    shapecut_status status = check_product(shapes->count, values.count);
    if (!sc_key_spelling(name, key) || !sc_known_key(key) || !values.count)
        status = sc_invalid("this is not a key of a problem and its values, such as batch=1,8");
    sc_shapes expanded = {0};
    for (size_t i = 0; i < shapes->count; i++)
        for (size_t j = 0; status == SHAPECUT_OK && j < values.count; j++)
            status = add_with_value(&shapes->items[i], key, values.items[j], &expanded);
    sc_shapes_free(shapes);
    *shapes = expanded;
    sc_strings_free(&values);
    free(name);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "--set %.200s", setting);
}

static shapecut_status add_argument(const char *text, sc_shapes *shapes) {
    char *origin = sc_sprintf("'%.200s'", text);
    sc_problem problem;
    shapecut_status status = sc_problem_parse(text, &problem);
    if (status == SHAPECUT_OK)
        sc_shapes_add(shapes, &problem, "", origin, 1);
    else
        status = sc_fail_at(status, "%s", origin);
    free(origin);
    return status;
}

static shapecut_status add_batches(const sc_shapes *model, const char *list, sc_shapes *shapes) {
    sc_strings batches = {0};
    sc_split_commas(list, &batches);
    shapecut_status status = batches.count ? check_product(model->count, batches.count)
                                           : sc_invalid("--batch takes a list such as 1,8");
    for (size_t i = 0; i < model->count; i++)
        for (size_t j = 0; status == SHAPECUT_OK && j < batches.count; j++) {
            int64_t batch = 0;
            status = sc_parse_integer("--batch", batches.items[j], 1, SC_MAX_DIMENSION, &batch);
            if (status == SHAPECUT_OK)
                status = add_with_value(&model->items[i], "batch", batches.items[j], shapes);
        }
    sc_strings_free(&batches);
    return status;
}

static shapecut_status add_models(const sc_strings *paths, const shared_options *shared,
                                  sc_command *command) {
    sc_model_options options = {.fuse = shared->fuse, .ranks = 1};
    if (!paths->count && (shared->batches || shared->fuse || shared->ranks))
        return sc_invalid(
            "--batch, --fuse and --tp need a model; for other problems there is --set batch=1,8");
    if (shared->ranks)
        SC_TRY(sc_parse_integer("--tp", shared->ranks, 1, MOST_RANKS, &options.ranks));
    sc_shapes found = {0};
    sc_strings notes = {0};
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < paths->count; i++)
        status = sc_model_shapes(command->generator, paths->items[i], &options, &found, &notes);
    for (size_t i = 0; i < notes.count; i++)
        sc_note("%s", notes.items[i]);
    if (status == SHAPECUT_OK)
        status = add_batches(&found, shared->batches ? shared->batches : "1", &command->shapes);
    sc_strings_free(&notes);
    sc_shapes_free(&found);
    return status;
}

static shapecut_status gather_problems(const sc_command_spec *spec, const shared_options *shared,
                                       sc_command *command) {
    const bool arguments_are_models = spec->wants & SC_WITH_MODELS;
    for (size_t i = 0; !arguments_are_models && i < command->positional.count; i++)
        SC_TRY(add_argument(command->positional.items[i], &command->shapes));
    for (size_t i = 0; i < shared->shape_files.count; i++)
        SC_TRY(sc_shapes_read(shared->shape_files.items[i], &command->shapes));
    for (size_t i = 0; i < command->shapes.notes.count; i++)
        sc_note("%s", command->shapes.notes.items[i]);
    SC_TRY(add_models(arguments_are_models ? &command->positional : &shared->models, shared, command));
    for (size_t i = 0; i < shared->settings.count; i++)
        SC_TRY(apply_setting(shared->settings.items[i], &command->shapes));
    for (size_t i = 0; i < command->shapes.count; i++) {
        sc_facts facts;
        const shapecut_status status =
            sc_generator_facts(command->generator, &command->shapes.items[i].problem, &facts);
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "%s", command->shapes.items[i].origin);
    }
    return SHAPECUT_OK;
}

shapecut_status sc_command_overlay(const sc_command *command, sc_tuning_options options,
                                   sc_overlay_access access, sc_overlay *overlay) {
    sc_overlay_prefer(overlay, sc_tuning_context_make(command->left_out.names, ""));
    return sc_overlay_open(options.path, access, !options.no_shipped, overlay);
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
        SC_TRY(gather_problems(spec, shared, command));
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
    if (status == SHAPECUT_OK && command->helped)
        print_help(spec, &options);
    else if (status == SHAPECUT_OK)
        status = open_wanted(spec, &shared, argv[0], command);
    sc_strings_free(&shared.shape_files);
    sc_strings_free(&shared.models);
    sc_strings_free(&shared.settings);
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
    sc_strings_free(&command->template_folders);
    sc_strings_free(&command->positional);
}
