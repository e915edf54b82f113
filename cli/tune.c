#include "autotune/measure/timing.h"
#include "autotune/search/shard.h"
#include "autotune/search/tuner.h"
#include "cli/autotune_commands.h"
#include "cli/sequence_commands.h"
#include "cli/tune_pack.h"
#include "gen/support/overwrite.h"
#include "gen/support/table_printer.h"

#include <inttypes.h>
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const double TOO_NOISY = 0.03;
static const double SEQUENCES_SHARE = 0.4; /* of a budget */

typedef struct {
    sc_tuning_options tunings;
    const char *device, *devices, *budget, *time_limit, *trials, *family, *shard, *output;
    bool exhaustive, force, no_general;
} tune_options;

/* Starts as {0}. The first device's client is the testbed's. */
typedef struct {
    sc_tuner tuner;
    sc_overlay overlay;
    sc_testbed testbed;
    sc_strings device_names;
    SC_LIST(sc_client *) clients;
    sc_problem_search *searches;
    size_t count;
    sc_tune_pack pack;
    double start, budget; /* on sc_now's clock, and in seconds; a budget of 0 is none */
    double bandwidth;
} tune_run;

static atomic_bool interrupted;

static void interrupt(int) {
    atomic_store(&interrupted, true);
}

/* The handler runs only once, so a second Ctrl-C ends the process. Slurm sends SIGTERM at a job's time limit.
 */
static void catch_interrupts(void) {
    const struct sigaction action = {.sa_handler = interrupt, .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static void show_progress(const sc_progress *progress) {
    char left[64] = "";
    if (progress->seconds_left >= 120)
        snprintf(left, sizeof left, ", about %.0f min left", progress->seconds_left / 60);
    else if (progress->seconds_left >= 0)
        snprintf(left, sizeof left, ", about %.0f s left", ceil(progress->seconds_left));
    sc_status_show("%zu of %zu problems, %zu trials%s", progress->finished, progress->problems,
                   progress->trials, left);
}

static shapecut_status read_options(const tune_options *options, sc_command *command, tune_run *run) {
    sc_shapes *shapes = &command->shapes;
    sc_tuner *tuner = &run->tuner;
    int64_t trials = 0;
    sc_shard shard = {0, 1};
    SC_TRY(sc_parse_seconds("--budget", options->budget, &run->budget));
    tuner->deadline = run->budget > 0 ? run->start + run->budget : 0;
    SC_TRY(sc_parse_seconds("--time-limit", options->time_limit, &tuner->time_limit));
    if (options->trials)
        SC_TRY(sc_parse_integer("--trials", options->trials, 1, INT32_MAX, &trials));
    if (options->shard || !command->sequences.count) /* even in a Slurm array, a sequence is tuned whole */
        SC_TRY(sc_shard_parse(options->shard, &shard));
    if (options->device && options->devices)
        return sc_invalid("give --device or --devices, not both");
    if (options->no_general && !options->output)
        return sc_invalid("--no-general is about the pack, so it needs -o FILE");
    if (command->sequences.count && shard.count > 1)
        return sc_invalid("a sequence is tuned whole, so --sequence or --step does not go with --shard");
    if (options->output && shard.count > 1)
        return sc_invalid(
            "one shard cannot make the whole pack; use 'shapecut db merge', then 'shapecut build'");
    SC_TRY(sc_check_writable(options->output));
    const size_t total = shapes->count;
    sc_shard_keep(shard, shapes);
    if (shard.count > 1)
        sc_note("shard %" PRId64 "/%" PRId64 " has %zu of the %zu problems", shard.index, shard.count,
                shapes->count, total);
    tuner->options.family = options->family;
    tuner->options.most_trials = (size_t)trials;
    tuner->options.exhaustive = options->exhaustive;
    tuner->options.force = options->force;
    return SHAPECUT_OK;
}

static shapecut_status add_client(tune_run *run, const char *name) {
    const sc_client *first = &run->testbed.client;
    sc_client *client = *SC_PUSH(&run->clients) = sc_allocate(1, sizeof *client);
    *client = (sc_client){.device_option = name, .template_folders = first->template_folders};
    SC_TRY(sc_client_open(client));
    if (strcmp(client->device.name, first->device.name) != 0)
        return sc_invalid("%s is '%s', but the first device is '%s'; tune each model in a run of its own",
                          name, client->device.name, first->device.name);
    for (size_t i = 0; !client->emulated && i + 1 < run->clients.count; i++)
        if (run->clients.items[i]->device.index == client->device.index)
            return sc_invalid("--devices names %s twice, and two runs on one GPU spoil each other's times",
                              name);
    return SHAPECUT_OK;
}

static shapecut_status open_devices(const tune_options *options, const sc_command *command, tune_run *run) {
    sc_strings *names = &run->device_names;
    const bool all = options->devices && strcmp(options->devices, "all") == 0;
    if (options->devices && !all)
        sc_split_commas(options->devices, names);
    for (size_t i = 0; i < names->count; i++)
        if (!names->items[i][strspn(names->items[i], "0123456789")]) {
            char *number = names->items[i];
            names->items[i] = sc_sprintf("gpu:%s", number);
            free(number);
        }
    SC_TRY(sc_command_testbed(command, names->count ? names->items[0] : options->device, &run->testbed));
    *SC_PUSH(&run->clients) = &run->testbed.client;
    for (int i = 0; all && i < run->testbed.client.device_count; i++)
        *SC_PUSH(names) = sc_sprintf("%s:%d", run->testbed.client.driver, i);
    for (size_t i = 1; i < names->count; i++)
        SC_TRY(add_client(run, names->items[i]));
    return SHAPECUT_OK;
}

static void add_row(const tune_run *run, const sc_problem_search *search, sc_table_printer *printer) {
    const sc_result *winner = sc_problem_search_winner(search);
    const double untuned = winner ? search->results[0].microseconds : 0,
                 tuned = winner ? winner->microseconds : 0;
    sc_table_printer_cell(printer, "%s", sc_problem_spell(&search->shape->problem).text);
    sc_table_printer_number(printer, untuned);
    sc_table_printer_number(printer, tuned);
    sc_table_printer_number(printer,
                            sc_testbed_floor(&run->testbed, &search->shape->problem, run->bandwidth));
    sc_table_printer_ratio(printer, untuned, tuned);
    sc_table_printer_cell(printer, "%zu", search->measured);
    sc_table_printer_cell(
        printer, "%s",
        sc_standing_name(search->standing == SC_CUT_SHORT && !winner ? SC_UNOPENED : search->standing));
    sc_table_printer_cell(printer, "%s", winner ? search->variants.all.items[search->winner] : "-");
    sc_table_printer_end_row(printer);
}

static void print_table(const tune_run *run) {
    static const char *const header[] = {"problem", "default_us", "tuned_us", "floor_us",
                                         "gain",    "trials",     "status",   "kernel"};
    sc_table_printer printer = {0};
    sc_table_printer_header(&printer, header, SC_COUNT(header));
    for (size_t i = 0; i < run->count; i++)
        add_row(run, &run->searches[i], &printer);
    sc_table_printer_print(&printer);
    fflush(stdout);
}

static shapecut_status sum_up(const tune_run *run) {
    size_t trials = 0, stale = 0, noisy = 0, unfinished = 0, lost = 0;
    for (const sc_problem_search *search = run->searches; search < run->searches + run->count; search++) {
        const sc_result *winner = sc_problem_search_winner(search);
        trials += search->measured;
        stale += search->found_stale;
        noisy += winner && search->standing != SC_KEPT && winner->spread > TOO_NOISY;
        unfinished += search->standing == SC_UNOPENED || search->standing == SC_CUT_SHORT;
        lost += search->standing == SC_LOST;
        if (search->failure)
            sc_note("%s: %s", sc_problem_spell(&search->shape->problem).text, search->failure);
    }
    sc_note("%zu trials in %.1f s on %s", trials, sc_now() - run->start, run->testbed.client.device.name);
    if (stale)
        sc_note("%zu earlier trials were stale: their source, compiler or driver has changed", stale);
    if (noisy)
        sc_note("warning: %zu of the winners have times too noisy to trust (a spread above %.0f%%); %s",
                noisy, 100 * TOO_NOISY,
                run->testbed.client.emulated ? "that is usual on the emulator"
                                             : "is something else using the GPU?");
    if (atomic_load(&interrupted))
        return sc_fail(SHAPECUT_ERROR_IO,
                       "interrupted; what was measured is kept, and the same command goes on from it");
    if (unfinished)
        sc_note("%s%zu problems are unfinished; the same command goes on from here",
                run->budget > 0 ? "the budget ran out, and " : "", unfinished);
    return lost ? sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "%zu of %zu problems could not be tuned", lost,
                          run->count)
                : SHAPECUT_OK;
}

static shapecut_status run_searches(const sc_shapes *shapes, tune_run *run) {
    if (sc_testbed_bandwidth(&run->testbed, &run->bandwidth) != SHAPECUT_OK)
        sc_note("there will be no floor: %s", shapecut_last_error());
    run->count = shapes->count;
    run->searches = sc_allocate(run->count, sizeof(sc_problem_search));
    for (size_t i = 0; i < run->count; i++)
        run->searches[i].shape = &shapes->items[i];
    cpu_set_t cores;
    sc_tuner *tuner = &run->tuner;
    tuner->cores = sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : CPU_SETSIZE;
    tuner->clients = run->clients.items;
    tuner->client_count = run->clients.count;
    tuner->interrupted = &interrupted;
    tuner->report = show_progress;
    tuner->options.testbed = &run->testbed;
    tuner->options.overlay = &run->overlay;
    tuner->options.rejected = sc_note_rejection;
    catch_interrupts();
    const shapecut_status status = sc_tune(tuner, run->searches, run->count);
    sc_status_clear();
    return status;
}

/* Under a budget, the search ends early enough for the pack to be finished within it. */
static shapecut_status begin_pack(const tune_options *options, const sc_command *command, tune_run *run) {
    SC_TRY(sc_refuse_overwrite(options->output));
    run->pack = (sc_tune_pack){.testbed = &run->testbed,
                               .overlay = &run->overlay,
                               .shapes = &command->shapes,
                               .has_sequences = command->sequences.count,
                               .step = command->step,
                               .generals = options->no_general ? SC_GENERALS_IF_NEEDED : SC_GENERALS_TOO};
    if (run->budget == 0)
        return SHAPECUT_OK;
    double seconds = 0;
    SC_TRY(sc_tune_pack_compile_ahead(&run->pack, &seconds));
    run->tuner.deadline -= seconds;
    const double spent = sc_now() - run->start;
    if (spent > run->budget / 2)
        sc_note("compiling the untuned pack took %.0f s of the budget of %g s; the next run finds it in the "
                "cache%s",
                spent, run->budget, options->no_general ? "" : ", and --no-general leaves out most of it");
    return SHAPECUT_OK;
}

static shapecut_status write_pack(const char *path, tune_run *run) {
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    return sc_tune_pack_write(&run->pack, run->searches, path);
}

static shapecut_status tune(const tune_options *options, sc_command *command, tune_run *run) {
    SC_TRY(read_options(options, command, run));
    SC_TRY(open_devices(options, command, run));
    SC_TRY(sc_command_overlay(command, options->tunings, SC_WRITE_OR_DEFAULT, &run->overlay));
    run->tuner.options.context = sc_tuning_context_make(command->left_out.names, "");
    if (options->output)
        SC_TRY(begin_pack(options, command, run));
    const double deadline = run->tuner.deadline;
    if (command->sequences.count && deadline > sc_now())
        run->tuner.deadline -= SEQUENCES_SHARE * (deadline - sc_now());
    SC_TRY(run_searches(&command->shapes, run));
    print_table(run);
    run->tuner.deadline = deadline;
    SC_TRY(sc_tune_sequences(command, &run->tuner, run->searches, run->bandwidth));
    SC_TRY(sum_up(run));
    return options->output ? write_pack(options->output, run) : SHAPECUT_OK;
}

static void end_run(tune_run *run) {
    for (size_t i = 0; i < run->count; i++)
        sc_problem_search_free(&run->searches[i]);
    for (size_t i = 1; i < run->clients.count; i++) {
        sc_client_close(run->clients.items[i]);
        free(run->clients.items[i]);
    }
    sc_tune_pack_free(&run->pack);
    free(run->searches);
    free((void *)run->clients.items);
    free(run->tuner.options.seeds.items);
    sc_testbed_close(&run->testbed);
    sc_strings_free(&run->device_names);
    sc_overlay_close(&run->overlay);
}

shapecut_status sc_tune_command(int argc, char **argv) {
    tune_options chosen = {0};
    const sc_option options[] = {
        SC_TUNING_OPTIONS(chosen.tunings, "record here (default: ~/.local/share/shapecut/tunings.db)"),
        {"output", 'o', "FILE", "then build a pack for these problems", .value = &chosen.output},
        SC_NO_GENERAL_OPTION(chosen.no_general),
        SC_DEVICE_OPTION(chosen.device),
        {"devices", 0, "LIST", "measure on several GPUs of one model: 0,1 or all", .value = &chosen.devices},
        {"budget", 0, "TIME", "end after this long, the pack included: 60s, 10m", .value = &chosen.budget},
        {"trials", 0, "N", "try at most N variants of a problem", .value = &chosen.trials},
        {"family", 0, "NAME", "try only this family, and the present winner", .value = &chosen.family},
        {"exhaustive", 0, NULL, "try every variant", .flag = &chosen.exhaustive},
        {"force", 0, NULL, "measure again what is already known", .flag = &chosen.force},
        {"shard", 0, "I/N", "take one of N parts of the problems (default: from a Slurm array)",
         .value = &chosen.shard},
        SC_TIME_LIMIT_OPTION(chosen.time_limit),
    };
    const sc_command_spec spec = {
        "tune PROBLEMS [options]",
        "Searches each problem's variants for the fastest that is right, and records\n"
        "every trial. It may be stopped at any time: a later run measures only what\n"
        "is new or stale.",
        SC_WITH_PROBLEMS | SC_WITH_COMPILER, options, SC_COUNT(options)};
    tune_run run = {.start = sc_now()};
    sc_command command = {0};
    shapecut_status status = sc_command_begin(&spec, argc, argv, &command);
    if (status == SHAPECUT_OK && !command.helped)
        status = tune(&chosen, &command, &run);
    end_run(&run);
    sc_command_end(&command);
    return status;
}
