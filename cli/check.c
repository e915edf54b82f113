#include "cli/autotune_commands.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COMPILED_AHEAD = 64 };

/* Ample for a kernel under a sanitiser. */
static const double SANITISED_SECONDS = 300;

typedef struct {
    sc_tuning_options tunings;
    const char *device, *variant, *family, *time_limit;
    bool all, general, exact;
} check_options;

typedef struct {
    const sc_problem *problem;
    char *variant; /* NULL: the kernel that the runtime picks from the pack */
    sc_candidate candidate;
    sc_reading reading; /* already a rejection, if the templates refused the variant */
} item;

/* Starts as {0}. */
typedef struct {
    sc_testbed testbed;
    sc_overlay overlay;
    sc_request request;
    sc_buffer pack;
    SC_LIST(item) items;
    sc_shapes packed; /* borrows the strings of the problems that the pack serves */
} check_run;

static void add_item(check_run *run, const sc_shape *shape, const char *variant) {
    *SC_PUSH(&run->items) =
        (item){.problem = &shape->problem, .variant = variant ? sc_sprintf("%s", variant) : NULL};
    if (!variant)
        *SC_PUSH(&run->packed) = *shape;
}

static shapecut_status list_items(const check_options *options, const sc_shape *shape, check_run *run) {
    const sc_testbed *testbed = &run->testbed;
    if (options->variant &&
        !*sc_variant_hash(testbed->generator, &shape->problem, &testbed->target, options->variant).hex)
        return sc_fail_at(SHAPECUT_ERROR_INVALID, "%s", shape->origin);
    sc_variants variants = {0};
    if (options->all || options->family)
        SC_TRY(sc_generator_variants(testbed->generator, &shape->problem, &testbed->target, &variants));
    const size_t before = run->items.count;
    for (size_t i = 0; i < variants.all.count; i++)
        if (!options->family || sc_op_same_family(shape->problem.op, variants.all.items[i], options->family))
            add_item(run, shape, variants.all.items[i]);
    sc_strings_free(&variants.all);
    if (run->items.count == before && options->family)
        return sc_invalid("%s: it has no variant of the family '%s'", shape->origin, options->family);
    if (run->items.count == before)
        add_item(run, shape, options->variant);
    return SHAPECUT_OK;
}

static void begin_item(const sc_testbed *testbed, item *next) {
    if (next->variant &&
        sc_candidate_begin(testbed, next->problem, next->variant, &next->candidate) != SHAPECUT_OK)
        sc_result_reject(&next->reading.result, SC_REFUSED, shapecut_last_error());
}

static shapecut_status check_item(check_run *run, item *next) {
    sc_request request = run->request;
    request.problem = next->problem;
    request.pack = &run->pack;
    const sc_spelling problem = sc_problem_spell(next->problem);
    const sc_result *result = &next->reading.result;
    shapecut_status status = SHAPECUT_OK;
    if (!next->variant)
        status = sc_client_measure(&run->testbed.client, &request, &next->reading);
    else if (result->verdict != SC_REFUSED)
        status = sc_candidate_measure(&run->testbed, &run->testbed.client, &next->candidate, request,
                                      &next->reading);
    sc_candidate_free(&next->candidate);
    if (status != SHAPECUT_OK)
        return sc_fail_at(status, "%s", problem.text);
    printf("%-7s  %s: %s: ", sc_verdict_name(result->verdict), problem.text,
           next->variant           ? next->variant
           : *next->reading.kernel ? next->reading.kernel
                                   : "its kernel");
    if (sc_verdict_is_right(result->verdict))
        printf("error %.2e\n", result->error);
    else
        puts(result->reason);
    fflush(stdout);
    return SHAPECUT_OK;
}

static shapecut_status check_items(check_run *run) {
    size_t begun = 0, failed = 0;
    for (size_t i = 0; i < run->items.count; i++) {
        for (; begun < run->items.count && begun < i + COMPILED_AHEAD; begun++)
            begin_item(&run->testbed, &run->items.items[begun]);
        SC_TRY(check_item(run, &run->items.items[i]));
        failed += !sc_verdict_is_right(run->items.items[i].reading.result.verdict);
    }
    const char *device = run->testbed.client.device.name;
    if (failed)
        return sc_fail(SHAPECUT_ERROR_DRIVER, "%zu of %zu kernels failed on %s", failed, run->items.count,
                       device);
    sc_note("%zu of %zu kernels are right on %s", run->items.count, run->items.count, device);
    return SHAPECUT_OK;
}

static shapecut_status check(const check_options *options, const sc_command *command, check_run *run) {
    if ((options->all || options->family) + !!options->variant + options->general > 1)
        return sc_invalid("give only one of --all or --family, --variant and --general");
    run->request = (sc_request){.verify = true, .outliers = true};
    SC_TRY(sc_parse_seconds("--time-limit", options->time_limit, &run->request.seconds));
    SC_TRY(sc_command_overlay(command, options->tunings, SC_READ_DEFAULT, &run->overlay));
    run->testbed.client.exact_buffers = options->exact;
    SC_TRY(sc_command_testbed(command, options->device, &run->testbed));
    if (!options->time_limit && options->exact)
        run->request.seconds = SANITISED_SECONDS;
    SC_TRY(
        sc_compiler_identity(run->testbed.compiler, &run->testbed.target, &run->testbed.compiler_identity));
    for (size_t i = 0; i < command->shapes.count; i++)
        SC_TRY(list_items(options, &command->shapes.items[i], run));
    const sc_tuning_source tunings = sc_overlay_source(&run->overlay);
    SC_TRY(sc_testbed_pack(&run->testbed, &tunings, &run->packed,
                           options->general ? SC_GENERALS_ONLY : SC_GENERALS_IF_NEEDED, &run->pack));
    return check_items(run);
}

static void end_run(check_run *run) {
    for (size_t i = 0; i < run->items.count; i++) {
        sc_candidate_free(&run->items.items[i].candidate);
        free(run->items.items[i].variant);
    }
    free(run->items.items);
    free(run->packed.items);
    sc_buffer_free(&run->pack);
    sc_overlay_close(&run->overlay);
    sc_testbed_close(&run->testbed);
}

shapecut_status sc_check_command(int argc, char **argv) {
    check_options chosen = {0};
    const sc_option options[] = {
        SC_DEVICE_OPTION(chosen.device),
        {"all", 0, NULL, "every variant that the tuner would consider", .flag = &chosen.all},
        {"family", 0, "NAME", "every variant of this family", .value = &chosen.family},
        {"variant", 0, "TEXT", "this variant, spelt as 'gen --list' prints it", .value = &chosen.variant},
        {"general", 0, NULL, "the general kernel that would serve the problem", .flag = &chosen.general},
        {"exact-buffers", 0, NULL, "allocate each operand at its size, for a sanitiser to watch",
         .flag = &chosen.exact},
        SC_TIME_LIMIT_OPTION(chosen.time_limit),
        SC_TUNING_OPTIONS(chosen.tunings, "choose by these tunings (default: those that 'tune' keeps)"),
    };
    const sc_command_spec spec = {
        "check PROBLEMS [options]",
        "Runs each problem's chosen kernel, and compares every output with a float64\n"
        "reference, on ordinary activations and on ones with outliers. Prints the\n"
        "relative L2 error.",
        SC_WITH_PROBLEMS | SC_WITH_COMPILER, options, SC_COUNT(options)};
    check_run run = {0};
    sc_command command = {0};
    shapecut_status status = sc_command_begin(&spec, argc, argv, &command);
    if (status == SHAPECUT_OK && !command.helped)
        status = check(&chosen, &command, &run);
    end_run(&run);
    sc_command_end(&command);
    return status;
}
