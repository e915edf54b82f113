#include "cli/command.h"

#include <inttypes.h>
#include <stdio.h>

/* A key that was left to its default has an empty cell, so that it still follows `--set` when read back. */
static void print_shape(const sc_shape *shape, unsigned columns) {
    const sc_problem *problem = &shape->problem;
    fputs(shape->name, stdout); /* a model's labels need no quotes */
    for (sc_key key = 0; key < SC_KEY_COUNT; key++)
        if (problem->given & SC_KEY_BIT(key) && sc_key_is_number(key))
            printf(",%" PRId64, sc_problem_number(problem, key));
        else if (columns & SC_KEY_BIT(key))
            printf(",%s", problem->given & SC_KEY_BIT(key) ? sc_problem_word(problem, key) : "");
    printf(",%" PRId64 "\n", shape->count < SC_MAX_DIMENSION ? shape->count : SC_MAX_DIMENSION);
}

static void print_list(const sc_shapes *shapes) {
    unsigned columns = SC_KEY_BIT(SC_KEY_WEIGHTS);
    for (size_t i = 0; i < shapes->count; i++)
        columns |= shapes->items[i].problem.given;
    fputs("name", stdout);
    for (sc_key key = 0; key < SC_KEY_COUNT; key++)
        if (columns & SC_KEY_BIT(key))
            printf(",%s", sc_key_name(key));
    puts(",count");
    for (size_t i = 0; i < shapes->count; i++)
        print_shape(&shapes->items[i], columns);
}

shapecut_status sc_shapes_command(int argc, char **argv) {
    const sc_command_spec spec = {
        "shapes MODEL [options]",
        "Prints the distinct products that decoding a model runs, as a shape list.\n"
        "MODEL is a GGUF file, a safetensors file, a Hugging Face config.json, or a\n"
        "folder that holds one model. Only headers are read.",
        SC_WITH_MODELS, NULL, 0};
    sc_command command = {0};
    const shapecut_status status = sc_command_begin(&spec, argc, argv, &command);
    if (status == SHAPECUT_OK && !command.helped)
        print_list(&command.shapes);
    sc_command_end(&command);
    return status;
}
