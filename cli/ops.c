#include "cli/selection_commands.h"

#include <stdio.h>
#include <string.h>

static shapecut_status print_schema(const sc_schemas *schemas, const char *name, bool first) {
    for (const sc_schema *schema = schemas->items; schema < schemas->items + schemas->count; schema++)
        if (strcmp(schema->name, name) == 0) {
            printf("%s%s", first ? "" : "\n", *schema->text ? schema->text : schema->op->text);
            return SHAPECUT_OK;
        }
    return sc_invalid("'%.40s' is not an op; 'shapecut ops' prints them all", name);
}

static shapecut_status print_schemas(const sc_command *command) {
    const sc_schemas *schemas = sc_generator_schemas(command->generator);
    const sc_strings *names = &command->positional;
    for (size_t i = 0; i < (names->count ? names->count : schemas->count); i++)
        SC_TRY(print_schema(schemas, names->count ? names->items[i] : schemas->items[i].name, i == 0));
    return SHAPECUT_OK;
}

shapecut_status sc_ops_command(int argc, char **argv) {
    const sc_command_spec spec = {
        "ops [OP...] [options]",
        "Prints the schema of each op, or of those named: its keys, its scalars, its\n"
        "operands and their shapes, and what it requires of them.",
        SC_WITH_TEMPLATES, NULL, 0};
    sc_command command = {0};
    shapecut_status status = sc_command_begin(&spec, argc, argv, &command);
    if (status == SHAPECUT_OK && !command.helped)
        status = print_schemas(&command);
    sc_command_end(&command);
    return status;
}
