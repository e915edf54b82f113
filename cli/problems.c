#include "cli/problems.h"

#include "gen/shapes/model.h"
#include "runtime/schema/known_ops.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 1024 };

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
    sc_shapes expanded = {.keeps_repeats = shapes->keeps_repeats};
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

static shapecut_status add_models(const sc_strings *paths, const sc_problem_options *options,
                                  sc_command *command) {
    sc_model_options reading = {.fuse = options->fuse, .ranks = 1};
    if (!paths->count && (options->batches || options->fuse || options->ranks))
        return sc_invalid(
            "--batch, --fuse and --tp need a model; for other problems there is --set batch=1,8");
    if (options->ranks)
        SC_TRY(sc_parse_integer("--tp", options->ranks, 1, MOST_RANKS, &reading.ranks));
    sc_shapes found = {0};
    sc_strings notes = {0};
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < paths->count; i++)
        status = sc_model_shapes(command->generator, paths->items[i], &reading, &found, &notes);
    for (size_t i = 0; i < notes.count; i++)
        sc_note("%s", notes.items[i]);
    if (status == SHAPECUT_OK)
        status = add_batches(&found, options->batches ? options->batches : "1", &command->shapes);
    sc_strings_free(&notes);
    sc_shapes_free(&found);
    return status;
}

static void add_problems_of(const sc_sequence *sequence, sc_shapes *shapes) {
    for (size_t i = 0; i < sequence->shapes.count; i++) {
        const sc_shape *shape = &sequence->shapes.items[i];
        sc_shapes_add(shapes, &shape->problem, shape->name, shape->origin, shape->count);
    }
}

static shapecut_status add_sequence(const char *name, const sc_shapes *rows, sc_command *command) {
    enum { MOST_SEQUENCES = 1024 };
    if (command->sequences.count == MOST_SEQUENCES)
        return sc_invalid("that would make more than %d sequences", MOST_SEQUENCES);
    sc_sequence *sequence = SC_PUSH(&command->sequences);
    SC_TRY(sc_sequence_make(name, rows, sequence));
    add_problems_of(sequence, &command->shapes);
    return SHAPECUT_OK;
}

/* Each combination of the values of the settings from `next` on makes a sequence of its own. */
/* NOLINTNEXTLINE(misc-no-recursion): one level for each --set */
static shapecut_status add_sequences(const char *name, const sc_shapes *rows, const sc_strings *settings,
                                     size_t next, sc_command *command) {
    if (next == settings->count)
        return add_sequence(name, rows, command);
    const char *setting = settings->items[next];
    const int length = (int)strcspn(setting, "=");
    sc_strings values = {0};
    sc_split_commas(setting + length + (setting[length] == '='), &values);
    if (!values.count)
        sc_strings_add(&values, ""); /* for apply_setting to refuse */
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < values.count; i++) {
        char *one = sc_sprintf("%.*s=%s", length, setting, values.items[i]),
             *longer = sc_sprintf("%s %s", name, one);
        sc_shapes varied = {.keeps_repeats = true};
        for (const sc_shape *row = rows->items; row < rows->items + rows->count; row++)
            sc_shapes_add(&varied, &row->problem, row->name, row->origin, row->count);
        status = apply_setting(one, &varied);
        if (status == SHAPECUT_OK)
            status = add_sequences(longer, &varied, settings, next + 1, command);
        sc_shapes_free(&varied);
        free(longer);
        free(one);
    }
    sc_strings_free(&values);
    return status;
}

static void print_notes(const sc_shapes *shapes) {
    for (size_t i = 0; i < shapes->notes.count; i++)
        sc_note("%s", shapes->notes.items[i]);
}

/* With no path, the problems on the command line. */
static shapecut_status add_list_as_sequences(const char *path, const sc_problem_options *options,
                                             sc_command *command) {
    sc_shapes rows = {.keeps_repeats = true};
    shapecut_status status = path ? sc_shapes_read(path, &rows) : SHAPECUT_OK;
    for (size_t i = 0; !path && status == SHAPECUT_OK && i < command->positional.count; i++)
        status = add_argument(command->positional.items[i], &rows);
    print_notes(&rows);
    if (status == SHAPECUT_OK && rows.count)
        status = add_sequences(path ? path : "sequence", &rows, &options->settings, 0, command);
    sc_shapes_free(&rows);
    return status;
}

static shapecut_status gather_sequences(const sc_problem_options *options, sc_command *command) {
    if (options->models.count || options->batches || options->fuse || options->ranks)
        return sc_invalid(
            "--sequence takes its order from a shape list, so it does not go with --model, --batch, "
            "--fuse or --tp; 'shapecut shapes' writes a list, and --set batch=1,8 varies one");
    SC_TRY(add_list_as_sequences(NULL, options, command));
    for (size_t i = 0; i < options->shape_files.count; i++)
        SC_TRY(add_list_as_sequences(options->shape_files.items[i], options, command));
    return SHAPECUT_OK;
}

/* A number that comes again is taken once. `list` may be NULL. */
static shapecut_status parse_distinct(const char *option, const char *list, int64_t most,
                                      sc_integers *numbers) {
    enum { MOST_LISTED = 32 };
    sc_strings words = {0};
    sc_split_commas(list ? list : "", &words);
    shapecut_status status = SHAPECUT_OK;
    if (list && (!words.count || words.count > MOST_LISTED))
        status = sc_invalid("%s takes a list of 1 to %d numbers, with commas between", option, MOST_LISTED);
    for (size_t i = 0; status == SHAPECUT_OK && i < words.count; i++) {
        int64_t number = 0;
        status = sc_parse_integer(option, words.items[i], 1, most, &number);
        size_t earlier = 0;
        while (earlier < numbers->count && numbers->items[earlier] != number)
            earlier++;
        if (earlier == numbers->count)
            *SC_PUSH(numbers) = number;
    }
    sc_strings_free(&words);
    return status;
}

static shapecut_status add_step(const char *path, const sc_problem_options *options, sc_command *command) {
    enum { MOST_ROWS = 4096 };
    sc_step_options wanted = {.mix = options->mix};
    command->step = sc_allocate(1, sizeof *command->step);
    shapecut_status status =
        parse_distinct("--batch", options->batches ? options->batches : "1", MOST_ROWS, &wanted.batches);
    if (status == SHAPECUT_OK)
        status = parse_distinct("--context", options->contexts, SC_MAX_DIMENSION, &wanted.contexts);
    if (status == SHAPECUT_OK)
        status = sc_model_step_make(command->generator, path, &wanted, command->step, &command->sequences);
    for (size_t i = 0; i < command->step->text.notes.count; i++)
        sc_note("%s: %s", path, command->step->text.notes.items[i]);
    for (size_t i = 0; i < command->sequences.count; i++)
        add_problems_of(&command->sequences.items[i], &command->shapes);
    free(wanted.batches.items);
    free(wanted.contexts.items);
    return status;
}

static shapecut_status gather_step(const sc_problem_options *options, bool arguments_are_models,
                                   sc_command *command) {
    const sc_strings *models = arguments_are_models ? &command->positional : &options->models;
    if (models->count != 1 || options->shape_files.count ||
        (!arguments_are_models && command->positional.count))
        return sc_invalid("a step is that of one model%s, with no other problems",
                          arguments_are_models ? "" : ", named by --model");
    if (options->fuse || options->ranks || options->settings.count || options->sequence)
        return sc_invalid(
            "--step does not go with --fuse, --tp, --set or --sequence: a step has its own fusions "
            "and order on one GPU, and takes --batch, --context and --mix");
    return add_step(models->items[0], options, command);
}

static shapecut_status gather_lists(const sc_problem_options *options, bool arguments_are_models,
                                    sc_command *command) {
    for (size_t i = 0; !arguments_are_models && i < command->positional.count; i++)
        SC_TRY(add_argument(command->positional.items[i], &command->shapes));
    for (size_t i = 0; i < options->shape_files.count; i++)
        SC_TRY(sc_shapes_read(options->shape_files.items[i], &command->shapes));
    print_notes(&command->shapes);
    SC_TRY(add_models(arguments_are_models ? &command->positional : &options->models, options, command));
    for (size_t i = 0; i < options->settings.count; i++)
        SC_TRY(apply_setting(options->settings.items[i], &command->shapes));
    return SHAPECUT_OK;
}

shapecut_status sc_gather_problems(const sc_problem_options *options, bool arguments_are_models,
                                   sc_command *command) {
    if (!options->step && (options->contexts || options->mix))
        return sc_invalid("--context and --mix need --step; for other problems there is --set");
    SC_TRY(options->step       ? gather_step(options, arguments_are_models, command)
           : options->sequence ? gather_sequences(options, command)
                               : gather_lists(options, arguments_are_models, command));
    for (size_t i = 0; i < command->shapes.count; i++) {
        sc_facts facts;
        const shapecut_status status =
            sc_generator_facts(command->generator, &command->shapes.items[i].problem, &facts);
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "%s", command->shapes.items[i].origin);
    }
    return SHAPECUT_OK;
}
