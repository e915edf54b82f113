#include "autotune/measure/timing.h"
#include "autotune/search/shard.h"
#include "autotune/search/tuner.h"
#include "cli/autotune_commands.h"
#include "gen/support/files.h"
#include "gen/support/table_printer.h"

#include <inttypes.h>
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const double TOO_NOISY = 0.03;

typedef struct {
    sc_tuning_options tunings;
    const char *device, *devices, *budget, *time_limit, *trials, *family, *shard, *output;
    bool exhaustive, force;
} tune_options;

/* Starts as {0}. The first device's meter is the rig's. */
typedef struct {
    sc_tuner tuner;
    sc_layers layers;
    sc_rig rig;
    sc_strings device_names;
    SC_LIST(sc_meter *) meters;
    sc_contest *contests;
    size_t count;
    double bandwidth;
} tune_run;

static atomic_bool interrupted;

static void interrupt(int) {
    atomic_store(&interrupted, true);
}

/* The handler serves once, so a second Ctrl-C ends the process. Slurm sends SIGTERM at a job's time limit. */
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

static shapecut_status read_options(const tune_options *options, sc_shapes *shapes, sc_tuner *tuner) {
    int64_t trials = 0;
    sc_shard shard;
    SC_TRY(sc_parse_seconds("--budget", options->budget, &tuner->budget));
    SC_TRY(sc_parse_seconds("--time-limit", options->time_limit, &tuner->time_limit));
    if (options->trials)
        SC_TRY(sc_parse_integer("--trials", options->trials, 1, INT32_MAX, &trials));
    SC_TRY(sc_shard_parse(options->shard, &shard));
    if (options->device && options->devices)
        return sc_invalid("give --device or --devices, not both");
    if (options->output && shard.count > 1)
        return sc_invalid(
            "one shard cannot make the whole pack; use 'shapecut db merge', then 'shapecut build'");
    SC_TRY(sc_check_writable(options->output));
    const size_t total = shapes->count;
    sc_shard_keep(shard, shapes);
    if (shard.count > 1)
        sc_note("shard %" PRId64 "/%" PRId64 " has %zu of the %zu problems", shard.index, shard.count,
                shapes->count, total);
    tuner->rules.family = options->family;
    tuner->rules.most_trials = (size_t)trials;
    tuner->rules.exhaustive = options->exhaustive;
    tuner->rules.force = options->force;
    return SHAPECUT_OK;
}

static shapecut_status add_meter(tune_run *run, const char *name) {
    const sc_meter *first = &run->rig.meter;
    sc_meter *meter = *SC_PUSH(&run->meters) = sc_allocate(1, sizeof *meter);
    *meter = (sc_meter){.device_option = name, .template_folders = first->template_folders};
    SC_TRY(sc_meter_open(meter));
    if (strcmp(meter->device.name, first->device.name) != 0)
        return sc_invalid("%s is '%s', but the first device is '%s'; tune each model in a run of its own",
                          name, meter->device.name, first->device.name);
    for (size_t i = 0; !meter->emulated && i + 1 < run->meters.count; i++)
        if (run->meters.items[i]->device.index == meter->device.index)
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
    SC_TRY(sc_command_rig(command, names->count ? names->items[0] : options->device, &run->rig));
    *SC_PUSH(&run->meters) = &run->rig.meter;
    for (int i = 0; all && i < run->rig.meter.device_count; i++)
        *SC_PUSH(names) = sc_sprintf("%s:%d", run->rig.meter.driver, i);
    for (size_t i = 1; i < names->count; i++)
        SC_TRY(add_meter(run, names->items[i]));
    return SHAPECUT_OK;
}

static const sc_result *winning_result(const sc_contest *contest) {
    return contest->standing == SC_UNOPENED || contest->winner == SC_NOWHERE
               ? NULL
               : &contest->results[contest->winner];
}

static void add_row(const tune_run *run, const sc_contest *contest, sc_grid *grid) {
    static const char *const standings[] = {
        [SC_UNOPENED] = "not reached", [SC_WON] = "tuned",  [SC_KEPT] = "kept", [SC_CUT_SHORT] = "partial",
        [SC_ONLY_GENERAL] = "general", [SC_LOST] = "failed"};
    const sc_result *winner = winning_result(contest);
    const double untuned = winner ? contest->results[0].microseconds : 0,
                 tuned = winner ? winner->microseconds : 0;
    sc_grid_cell(grid, "%s", sc_problem_spell(&contest->shape->problem).text);
    sc_grid_number(grid, untuned);
    sc_grid_number(grid, tuned);
    sc_grid_number(grid, sc_rig_floor(&run->rig, &contest->shape->problem, run->bandwidth));
    sc_grid_ratio(grid, untuned, tuned);
    sc_grid_cell(grid, "%zu", contest->measured);
    sc_grid_cell(grid, "%s",
                 standings[contest->standing == SC_CUT_SHORT && !winner ? SC_UNOPENED : contest->standing]);
    sc_grid_cell(grid, "%s", winner ? contest->variants.all.items[contest->winner] : "-");
    sc_grid_end_row(grid);
}

static void print_table(const tune_run *run) {
    static const char *const header[] = {"problem", "default_us", "tuned_us", "floor_us",
                                         "gain",    "trials",     "status",   "kernel"};
    sc_grid grid = {0};
    for (size_t i = 0; i < SC_COUNT(header); i++)
        sc_grid_cell(&grid, "%s", header[i]);
    sc_grid_end_row(&grid);
    for (size_t i = 0; i < run->count; i++)
        add_row(run, &run->contests[i], &grid);
    sc_grid_print(&grid);
    fflush(stdout);
}

static shapecut_status sum_up(const tune_run *run) {
    size_t trials = 0, stale = 0, noisy = 0, unfinished = 0, lost = 0;
    for (const sc_contest *contest = run->contests; contest < run->contests + run->count; contest++) {
        const sc_result *winner = winning_result(contest);
        trials += contest->measured;
        stale += contest->found_stale;
        noisy += winner && contest->standing != SC_KEPT && winner->spread > TOO_NOISY;
        unfinished += contest->standing == SC_UNOPENED || contest->standing == SC_CUT_SHORT;
        lost += contest->standing == SC_LOST;
        if (contest->failure)
            sc_note("%s: %s", sc_problem_spell(&contest->shape->problem).text, contest->failure);
    }
    sc_note("%zu trials in %.1f s on %s", trials, sc_now() - run->tuner.start, run->rig.meter.device.name);
    if (stale)
        sc_note("%zu earlier trials were stale: their source, compiler or driver has changed", stale);
    if (noisy)
        sc_note("warning: %zu of the winners have times too noisy to trust (a spread above %.0f%%); %s",
                noisy, 100 * TOO_NOISY,
                run->rig.meter.emulated ? "that is usual on the emulator"
                                        : "is something else using the GPU?");
    if (atomic_load(&interrupted))
        return sc_fail(SHAPECUT_ERROR_IO,
                       "interrupted; what was measured is kept, and the same command goes on from it");
    if (unfinished)
        sc_note("%s%zu problems are unfinished; the same command goes on from here",
                run->tuner.budget > 0 ? "the budget ran out, and " : "", unfinished);
    return lost ? sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "%zu of %zu problems could not be tuned", lost,
                          run->count)
                : SHAPECUT_OK;
}

static shapecut_status run_contests(const sc_shapes *shapes, tune_run *run) {
    if (sc_rig_bandwidth(&run->rig, &run->bandwidth) != SHAPECUT_OK)
        sc_note("there will be no floor: %s", shapecut_last_error());
    run->count = shapes->count;
    run->contests = sc_allocate(run->count, sizeof(sc_contest));
    for (size_t i = 0; i < run->count; i++)
        run->contests[i].shape = &shapes->items[i];
    cpu_set_t cores;
    sc_tuner *tuner = &run->tuner;
    tuner->cores = sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : CPU_SETSIZE;
    tuner->meters = run->meters.items;
    tuner->meter_count = run->meters.count;
    tuner->interrupted = &interrupted;
    tuner->report = show_progress;
    tuner->rules.rig = &run->rig;
    tuner->rules.layers = &run->layers;
    tuner->rules.rejected = sc_note_rejection;
    catch_interrupts();
    const shapecut_status status = sc_tune(tuner, run->contests, run->count);
    sc_status_clear();
    return status;
}

static shapecut_status write_pack(const char *path, const sc_shapes *shapes, tune_run *run) {
    const sc_tuning_source tunings = sc_layers_source(&run->layers);
    sc_buffer pack = {0};
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    shapecut_status status = sc_rig_pack(&run->rig, &tunings, shapes, SC_GENERALS_TOO, &pack);
    if (status == SHAPECUT_OK)
        status = sc_file_write(path, pack.data, pack.size);
    sc_buffer_free(&pack);
    return status;
}

static shapecut_status tune(const tune_options *options, sc_command *command, tune_run *run) {
    SC_TRY(read_options(options, &command->shapes, &run->tuner));
    SC_TRY(open_devices(options, command, run));
    SC_TRY(sc_layers_open(options->tunings.path, SC_WRITE_OR_DEFAULT, !options->tunings.no_shipped,
                          &run->layers));
    SC_TRY(run_contests(&command->shapes, run));
    print_table(run);
    SC_TRY(sum_up(run));
    return options->output ? write_pack(options->output, &command->shapes, run) : SHAPECUT_OK;
}

static void end_run(tune_run *run) {
    for (size_t i = 0; i < run->count; i++)
        sc_contest_free(&run->contests[i]);
    for (size_t i = 1; i < run->meters.count; i++) {
        sc_meter_close(run->meters.items[i]);
        free(run->meters.items[i]);
    }
    free(run->contests);
    free((void *)run->meters.items);
    free(run->tuner.rules.hints.items);
    sc_rig_close(&run->rig);
    sc_strings_free(&run->device_names);
    sc_layers_close(&run->layers);
}

shapecut_status sc_tune_command(int argc, char **argv) {
    tune_options chosen = {0};
    const sc_option options[] = {
        SC_TUNING_OPTIONS(chosen.tunings, "record here (default: ~/.local/share/shapecut/tunings.db)"),
        {"output", 'o', "FILE", "then build a pack for these problems", .value = &chosen.output},
        SC_DEVICE_OPTION(chosen.device),
        {"devices", 0, "LIST", "measure on several GPUs of one model: 0,1 or all", .value = &chosen.devices},
        {"budget", 0, "TIME", "stop after this long: 60s, 10m", .value = &chosen.budget},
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
    tune_run run = {.tuner.start = sc_now()};
    sc_command command = {0};
    shapecut_status status = sc_command_begin(&spec, argc, argv, &command);
    if (status == SHAPECUT_OK && !command.helped)
        status = tune(&chosen, &command, &run);
    end_run(&run);
    sc_command_end(&command);
    return status;
}
