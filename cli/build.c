#include "autotune/measure/timing.h"
#include "cli/command.h"
#include "gen/support/files.h"
#include "gen/support/overwrite.h"
#include "runtime/plan/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    const char *archs, *general_archs, *optional_archs, *device, *variant, *output;
    bool no_general, supplement;
} build_options;

void sc_show_build_progress(size_t done, size_t total) {
    enum { SECONDS_BETWEEN_LINES = 10 };
    static double last_line;
    if (done == 1)
        last_line = sc_now();
    if (isatty(STDERR_FILENO)) {
        fprintf(stderr, "\rshapecut: compiled %zu of %zu kernels%s", done, total, done == total ? "\n" : "");
    } else if (sc_now() - last_line >= SECONDS_BETWEEN_LINES) {
        sc_note("compiled %zu of %zu kernels", done, total);
        last_line = sc_now();
    }
}

/* With the device's own number of SMs and shared memory, which the description of its architecture may not
 * have. */
static shapecut_status add_present_device(sc_generator *generator, const char *name, sc_targets *targets) {
    shapecut_context *context = NULL;
    SC_TRY(
        shapecut_open(&(shapecut_options){sizeof(shapecut_options), name, .no_builtin_pack = 1}, &context));
    const shapecut_status status = sc_generator_target_of(generator, &context->device, SC_PUSH(targets));
    shapecut_close(context);
    return status;
}

static shapecut_status add_generals(sc_build *build, const build_options *options, const sc_command *command,
                                    const sc_target *target) {
    if (options->supplement)
        return sc_build_add_supplement(build, command->step ? &command->step->general_only : &command->shapes,
                                       target);
    if (options->general_archs || options->optional_archs || !command->shapes.count) {
        sc_note("generating the library's kernels for %s", target->arch);
        return sc_build_add_library(build, &command->shapes, target);
    }
    return command->step ? sc_build_add_step(build, command->step, target)
                         : sc_build_add_generals(build, &command->shapes, target);
}

static shapecut_status add_targets(sc_build *build, const build_options *options, const sc_command *command,
                                   bool specialised) {
    const sc_shapes *shapes = &command->shapes;
    sc_targets targets = {0};
    shapecut_status status =
        specialised && options->device
            ? add_present_device(command->generator, options->device, &targets)
            : sc_parse_targets(command->generator, specialised ? options->archs : options->general_archs,
                               &targets);
    for (size_t t = 0; status == SHAPECUT_OK && t < targets.count; t++) {
        if (!options->no_general)
            status = add_generals(build, options, command, &targets.items[t]);
        for (size_t i = 0; specialised && !options->supplement && status == SHAPECUT_OK && i < shapes->count;
             i++)
            status = options->variant
                         ? sc_build_add_variant(build, &shapes->items[i].problem, &targets.items[t],
                                                options->variant)
                         : sc_build_add_problem(build, &shapes->items[i].problem, &targets.items[t]);
    }
    free(targets.items);
    return status;
}

static shapecut_status add_optional_targets(sc_build *build, const build_options *options,
                                            const sc_command *command) {
    sc_strings names = {0};
    sc_split_commas(options->optional_archs ? options->optional_archs : "", &names);
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < names.count; i++) {
        sc_target target;
        const char *compiler = NULL;
        if (sc_generator_target(command->generator, names.items[i], &target) == SHAPECUT_OK &&
            sc_compiler_identity(command->compiler, &target, &compiler) == SHAPECUT_OK)
            status = add_generals(build, options, command, &target);
        else
            sc_note("%s gets no kernels of its own: %s", names.items[i], shapecut_last_error());
    }
    sc_strings_free(&names);
    return status;
}

static shapecut_status build_pack(const build_options *options, const sc_command *command) {
    if (!options->output)
        return sc_invalid("build needs -o FILE");
    if (!options->archs && !options->general_archs && !options->device)
        return sc_invalid("build needs --arch, such as --arch sm_80,sm_90, or --device");
    if (options->archs && options->device)
        return sc_invalid("give --arch or --device, not both");
    const bool for_library = options->general_archs || options->optional_archs;
    if (options->no_general && (for_library || !command->shapes.count))
        return sc_invalid("--no-general needs problems to specialise, and does not go with --general-arch");
    if (options->supplement &&
        (options->no_general || for_library || options->variant || !command->shapes.count))
        return sc_invalid("--supplement needs problems, and does not go with --no-general, --general-arch or "
                          "--variant");
    SC_TRY(sc_refuse_overwrite(options->output));
    sc_build *build = sc_build_begin(command->generator, command->compiler, &command->tunings);
    if (command->step && !options->supplement)
        sc_build_set_program(build, command->step->text.program);
    sc_buffer pack = {0};
    shapecut_status status = add_targets(build, options, command, true);
    if (status == SHAPECUT_OK)
        status = add_targets(build, options, command, false);
    if (status == SHAPECUT_OK)
        status = add_optional_targets(build, options, command);
    if (status == SHAPECUT_OK)
        status = sc_build_finish(build, sc_show_build_progress, &pack);
    if (status == SHAPECUT_OK && options->supplement && sc_build_is_empty(build))
        sc_note("the library has all these problems' general kernels, so no pack was written");
    else if (status == SHAPECUT_OK)
        status = sc_output_write(options->output, &pack);
    sc_buffer_free(&pack);
    sc_build_free(build);
    return status;
}

shapecut_status sc_build_command(int argc, char **argv) {
    build_options chosen = {0};
    const sc_option options[] = {
        {"arch", 0, "LIST", "architectures or GPUs: sm_80,sm_90,gfx942,cpu", .value = &chosen.archs},
        {"device", 0, "NAME", "instead, a device of this machine: gpu, cuda:1, cpu", .value = &chosen.device},
        {"general-arch", 0, "LIST", "these get general kernels only, as the library has; compute_80 is PTX",
         .value = &chosen.general_archs},
        {"optional-arch", 0, "LIST", "the same, but one that cannot be compiled is left out, with a note",
         .value = &chosen.optional_archs},
        {"variant", 0, "TEXT", "this variant for each problem, so that an override can force it",
         .value = &chosen.variant},
        SC_NO_GENERAL_OPTION(chosen.no_general),
        {"supplement", 0, NULL, "only the problems' general kernels that the library lacks",
         .flag = &chosen.supplement},
        {"output", 'o', "FILE", "write the pack here", .value = &chosen.output},
    };
    const sc_command_spec spec = {
        "build [PROBLEMS] --arch LIST -o FILE [options]",
        "Compiles a pack: each problem's tuned or default kernel, and the general\n"
        "kernels that serve those shapes at other batches and alignments. With\n"
        "--general-arch, or with no problems, the pack has the library's general kernels.\n"
        "With --step it also has the model's step program.",
        SC_WITH_PROBLEMS | SC_WITH_TUNINGS | SC_PROBLEMS_OPTIONAL | SC_WITH_COMPILER, options,
        SC_COUNT(options)};
    sc_command command = {0};
    shapecut_status status = sc_command_begin(&spec, argc, argv, &command);
    if (status == SHAPECUT_OK && !command.helped)
        status = build_pack(&chosen, &command);
    sc_command_end(&command);
    return status;
}
