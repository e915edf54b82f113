#include "runtime/plan/explain.h"
#include "cli/autotune_commands.h"
#include "cli/selection_commands.h"
#include "runtime/plan/rule_order.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *target, *device, *objective, *kernel, *overrides;
    bool require_tuned;
    sc_strings packs;
} explain_options;

static shapecut_status read_selection(const explain_options *options, shapecut_selection *selection) {
    *selection =
        (shapecut_selection){sizeof *selection, SHAPECUT_FASTEST, options->require_tuned, options->kernel};
    for (; options->objective && selection->objective <= SHAPECUT_PORTABLE; selection->objective++)
        if (strcmp(options->objective, sc_objective_name((shapecut_objective)selection->objective)) == 0)
            return SHAPECUT_OK;
    if (options->objective)
        return sc_invalid("--objective is fastest, batch-invariant or portable, not '%s'",
                          options->objective);
    return SHAPECUT_OK;
}

static shapecut_status open_context(const explain_options *options, sc_generator *generator,
                                    sc_target *target, shapecut_context **context) {
    if (options->target && options->device)
        return sc_invalid("give --target or --device, not both");
    if (!options->target) {
        const shapecut_options opening = {
            .size = sizeof opening, .device = options->device, .no_builtin_pack = 1};
        const shapecut_status status = shapecut_open(&opening, context);
        if (status == SHAPECUT_ERROR_NO_DEVICE)
            sc_set_error("%s; --target h100 answers for a GPU that is not here", shapecut_last_error());
        SC_TRY(status);
        return sc_generator_target_of(generator, &(*context)->device, target);
    }
    SC_TRY(sc_generator_target(generator, options->target, target));
    sc_device device = {
        .sm_count = target->sm_count,
        .shared_bytes_per_block = target->shared_bytes_per_block,
        .bandwidth_gbs = target->bandwidth_gbs,
    };
    memcpy(device.name, target->device, sizeof device.name);
    memcpy(device.arch, target->arch, sizeof device.arch);
    return sc_context_imagine(&device, context);
}

/* The rules of the pack that "shapecut build" would make. Nothing is compiled. */
static shapecut_status add_unbuilt_pack(const sc_command *command, const sc_target *target,
                                        shapecut_context *context) {
    sc_build *build = sc_build_begin(command->generator, NULL, &command->tunings);
    sc_buffer pack = {0};
    shapecut_status status = sc_build_add_generals(build, &command->shapes, target);
    for (size_t i = 0; status == SHAPECUT_OK && i < command->shapes.count; i++)
        status = sc_build_add_problem(build, &command->shapes.items[i].problem, target);
    if (status == SHAPECUT_OK)
        status = sc_build_finish(build, NULL, &pack);
    if (status == SHAPECUT_OK)
        status = shapecut_add_pack(context, pack.data, pack.size);
    sc_buffer_free(&pack);
    sc_build_free(build);
    return status;
}

static shapecut_status print_families(sc_generator *generator, const sc_problem *problem,
                                      const sc_target *target) {
    sc_families families = {0};
    const shapecut_status status = sc_generator_families(generator, problem, target, &families);
    if (status == SHAPECUT_OK)
        puts("\nfamilies (until it is tuned, the one of highest priority specialises)");
    for (size_t i = 0; status == SHAPECUT_OK && i < families.count; i++)
        sc_print_standing(families.items[i].name, &families.items[i]);
    free(families.items);
    return status;
}

static shapecut_status explain_all(const explain_options *options, const sc_command *command,
                                   shapecut_context **context) {
    shapecut_selection selection;
    sc_target target;
    SC_TRY(read_selection(options, &selection));
    if (options->packs.count &&
        (command->tuned.path || command->tuned.no_shipped || *command->left_out.names))
        return sc_invalid(
            "a pack has its tunings in it: give --pack without --db, --no-shipped and --without");
    SC_TRY(open_context(options, command->generator, &target, context));
    if (options->overrides && shapecut_load_overrides(*context, options->overrides) != SHAPECUT_OK)
        return SHAPECUT_ERROR_INVALID; /* a file that is missing or damaged is bad input too */
    for (size_t i = 0; i < options->packs.count; i++)
        if (shapecut_add_pack_file(*context, options->packs.items[i]) != SHAPECUT_OK)
            return SHAPECUT_ERROR_INVALID;
    if (!options->packs.count)
        SC_TRY(add_unbuilt_pack(command, &target, *context));
    size_t unserved = 0;
    for (size_t i = 0; i < command->shapes.count; i++) {
        const sc_problem *problem = &command->shapes.items[i].problem;
        char *text = NULL;
        bool served = false;
        SC_TRY(sc_explain(*context, problem, &selection, &text, &served));
        printf("%s%s", i ? "\n" : "", text);
        free(text);
        unserved += !served;
        SC_TRY(print_families(command->generator, problem, &target));
    }
    if (unserved)
        return sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "no kernel serves %zu of %zu problems", unserved,
                       command->shapes.count);
    return SHAPECUT_OK;
}

shapecut_status sc_explain_command(int argc, char **argv) {
    explain_options chosen = {0};
    const sc_option options[] = {
        {"target", 0, "GPU", "answer for a GPU that need not be here: h100, mi300x, sm_86",
         .value = &chosen.target},
        SC_DEVICE_OPTION(chosen.device),
        {"pack", 0, "FILE", "choose from these packs, the later winning among equals",
         .values = &chosen.packs},
        {"objective", 0, "NAME", "fastest (the default), batch-invariant or portable",
         .value = &chosen.objective},
        {"require-tuned", 0, NULL, "take only a kernel that was tuned on this GPU",
         .flag = &chosen.require_tuned},
        {"kernel", 0, "VARIANT", "force a family or a variant, as a call can", .value = &chosen.kernel},
        {"overrides", 0, "FILE", "read a file of overrides", .value = &chosen.overrides},
    };
    const sc_command_spec spec = {
        "explain PROBLEMS [options]",
        "Says which kernel the library launches, and why each other lost. Without --pack\n"
        "it answers for the pack that 'shapecut build' would make of these problems.",
        SC_WITH_PROBLEMS | SC_WITH_TUNINGS, options, SC_COUNT(options)};
    sc_command command = {0};
    shapecut_context *context = NULL;
    shapecut_status status = sc_command_begin(&spec, argc, argv, &command);
    if (status == SHAPECUT_OK && !command.helped)
        status = explain_all(&chosen, &command, &context);
    shapecut_close(context);
    sc_strings_free(&chosen.packs);
    sc_command_end(&command);
    return status;
}
