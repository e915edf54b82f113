#include "cli/command.h"

#include <inttypes.h>
#include <stdio.h>

/* A key that was left to its default has an empty cell, so that it still follows `--set` when read back. */
static void print_shape(const sc_shape *shape, unsigned columns) {
    const sc_problem *problem = &shape->problem;
    fputs(shape->name, stdout); /* a model's labels need no quotes */
    for (int key = 0; key < problem->op->key_count; key++)
        if (columns & 1U << key)
            printf(",%s", problem->given & 1U << key ? sc_problem_spell_value(problem, key).word : "");
    printf(",%" PRId64 "\n", shape->count < SC_MAX_DIMENSION ? shape->count : SC_MAX_DIMENSION);
}

/* A model has at least one problem, and all are of one op. */
static void print_list(const sc_shapes *shapes) {
    const sc_op *op = shapes->items[0].problem.op;
    unsigned columns = sc_problem_bit(&shapes->items[0].problem, "weights");
    for (size_t i = 0; i < shapes->count; i++)
        columns |= shapes->items[i].problem.given;
    fputs("name", stdout);
    for (int key = 0; key < op->key_count; key++)
        if (columns & 1U << key)
            printf(",%s", op->keys[key].name);
    puts(",count");
    for (size_t i = 0; i < shapes->count; i++)
        print_shape(&shapes->items[i], columns);
}

/* The ops differ in their keys, so each row has its whole problem in one cell. */
static void print_step_list(const sc_shapes *shapes) {
    puts("name,op,count");
    for (const sc_shape *shape = shapes->items; shape < shapes->items + shapes->count; shape++)
        printf("%s,%s,%" PRId64 "\n", shape->name, sc_problem_spell(&shape->problem).text, shape->count);
}

static shapecut_status print(const sc_command *command, bool program) {
    if (program && !command->step)
        return sc_invalid("--program needs --step");
    if (program)
        fputs(command->step->text.program, stdout);
    else if (command->step)
        print_step_list(&command->shapes);
    else
        print_list(&command->shapes);
    return SHAPECUT_OK;
}

shapecut_status sc_shapes_command(int argc, char **argv) {
    bool program = false;
    const sc_option options[] = {
        {"program", 0, NULL, "print a step's program, and not its problems", .flag = &program},
    };
    const sc_command_spec spec = {
        "shapes MODEL [options]",
        "Prints the distinct products that decoding a model runs, as a shape list.\n"
        "MODEL is a GGUF file, a safetensors file, a Hugging Face config.json, or a\n"
        "folder that holds one model. Only headers are read. With --step it prints\n"
        "every problem that one greedy token launches.",
        SC_WITH_MODELS, options, SC_COUNT(options)};
    sc_command command = {0};
    shapecut_status status = sc_command_begin(&spec, argc, argv, &command);
    if (status == SHAPECUT_OK && !command.helped)
        status = print(&command, program);
    sc_command_end(&command);
    return status;
}
