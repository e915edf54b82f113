#include "cli/selection_commands.h"
#include "runtime/plan/rule_order.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *op, *target;
    sc_strings tags;
} filters;

void sc_print_standing(const char *label, const sc_family *family) {
    if (*family->refusal)
        printf("  %-8s cannot serve: %s\n", label, family->refusal);
    else
        printf("  %-8s priority %g, default %s\n", label, family->priority, family->default_variant);
}

static bool passes(const filters *wanted, const sc_family *family) {
    bool passing = !*family->refusal && (!wanted->op || strcmp(wanted->op, family->op) == 0);
    for (size_t i = 0; i < wanted->tags.count; i++)
        passing = passing && sc_rule_has_tag(&(sc_rule){.tags = family->tags}, wanted->tags.items[i]);
    return passing;
}

static void print_family(const sc_family *family) {
    printf("%s (%s): %s\n", family->name, family->op, family->summary);
    printf("  %-8s %s\n", "needs", *family->needs ? family->needs : "nothing");
    printf("  %-8s %s\n", "tags", *family->tags ? family->tags : "none");
    if (*family->default_variant)
        sc_print_standing("here", family);
}

static shapecut_status list_families(const filters *wanted, const sc_command *command) {
    const sc_problem *problem = command->shapes.count ? &command->shapes.items[0].problem : NULL;
    sc_target target;
    if (command->shapes.count > 1 || (problem && !wanted->target))
        return sc_invalid("kernels takes at most one problem, and with it a GPU, such as --target h100");
    if (wanted->target)
        SC_TRY(sc_generator_target(command->generator, wanted->target, &target));
    sc_families families = {0};
    const shapecut_status status =
        sc_generator_families(command->generator, problem, wanted->target ? &target : NULL, &families);
    size_t shown = 0;
    for (size_t i = 0; status == SHAPECUT_OK && i < families.count; i++)
        if (passes(wanted, &families.items[i])) {
            print_family(&families.items[i]);
            shown++;
        }
    if (status == SHAPECUT_OK && !shown)
        sc_note("no family passes these filters");
    free(families.items);
    return status;
}

shapecut_status sc_kernels_command(int argc, char **argv) {
    filters wanted = {0};
    const sc_option options[] = {
        {"op", 0, "OP", "only the families of this op", .value = &wanted.op},
        {"tag", 0, "TAG", "only those with a kernel so tagged: portable, batch-invariant",
         .values = &wanted.tags},
        {"target", 0, "GPU", "only those whose needs this GPU meets", .value = &wanted.target},
    };
    const sc_command_spec spec = {
        "kernels [PROBLEM] [options]",
        "Lists the kernel families with their needs and tags. With a problem, it lists\n"
        "those that serve it, and each one's priority and default variant.",
        SC_WITH_PROBLEMS | SC_PROBLEMS_OPTIONAL, options, SC_COUNT(options)};
    sc_command command = {0};
    shapecut_status status = sc_command_begin(&spec, argc, argv, &command);
    if (status == SHAPECUT_OK && !command.helped)
        status = list_families(&wanted, &command);
    sc_strings_free(&wanted.tags);
    sc_command_end(&command);
    return status;
}
