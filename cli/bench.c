#include "autotune/report/chart.h"
#include "autotune/report/peers.h"
#include "autotune/report/results.h"
#include "cli/sequence_commands.h"
#include "gen/support/files.h"
#include "gen/support/overwrite.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    sc_tuning_options tunings;
    const char *device, *pack, *csv, *svg, *from, *peer, *peer_column, *peer_name, *time_limit;
    bool general, quick;
} bench_options;

/* Starts as {0}. */
typedef struct {
    sc_testbed testbed;
    sc_overlay overlay;
    sc_peer peer;
    sc_buffer pack;
    sc_bench_row *rows;
    double bandwidth, seconds;
    bool without_cublas, without_lt;
} bench_run;

static void add_both_modes(sc_shapes *shapes) {
    for (size_t i = 0; i < shapes->count; i++)
        if (shapes->items[i].problem.given & sc_problem_bit(&shapes->items[i].problem, "launch"))
            return;
    sc_shapes both = {0};
    for (const sc_shape *shape = shapes->items; shape < shapes->items + shapes->count; shape++) {
        sc_problem chained = shape->problem;
        sc_shapes_add(&both, &shape->problem, shape->name, shape->origin, shape->count);
        if (sc_problem_set(&chained, "launch", "chained") == SHAPECUT_OK)
            sc_shapes_add(&both, &chained, shape->name, shape->origin, shape->count);
    }
    sc_shapes_free(shapes);
    *shapes = both;
}

/* What cuBLAS runs in the problem's place: the bare product, and for quantised weights in 16 bits. */
static sc_problem dense_twin(const sc_problem *problem) {
    sc_problem twin = *problem;
    if (sc_problem_is(&twin, "dtype", "f32") && !sc_problem_is(&twin, "weights", "f32"))
        sc_problem_put_word(&twin, "dtype", "bf16");
    sc_problem_put_word(&twin, "weights", sc_problem_word(&twin, "dtype"));
    if (!sc_problem_is(problem, "glu", "none")) /* both matrices */
        sc_problem_put_number(&twin, "n", 2 * sc_problem_number(problem, "n"));
    static const char *const bare[][2] = {{"launch", "plain"}, {"scales", "none"}, {"layout", "native"},
                                          {"norm", "none"},    {"glu", "none"},    {"rounding", "once"}};
    for (size_t i = 0; i < SC_COUNT(bare); i++)
        sc_problem_put_word(&twin, bare[i][0], bare[i][1]);
    sc_problem_put_number(&twin, "bias", 0);
    sc_problem_put_number(&twin, "residual", 0);
    return twin;
}

/* If cuBLAS fails, only this time is missing. If it is not installed, it is not tried again. */
static double time_peer(bench_run *run, const sc_problem *twin, sc_subject subject) {
    sc_reading reading;
    const shapecut_status status =
        sc_client_measure(&run->testbed.client, &(sc_request){twin, subject, .time = true}, &reading);
    if (status != SHAPECUT_OK) {
        run->without_cublas = status != SHAPECUT_ERROR_NO_MEMORY;
        sc_status_clear();
        sc_note("no times for cuBLAS: %s", shapecut_last_error());
    } else if (!sc_verdict_is_right(reading.result.verdict)) {
        sc_note_rejection(twin, subject == SC_SUBJECT_CUBLAS ? "cuBLAS" : "cuBLASLt", &reading.result);
    }
    return reading.result.microseconds;
}

static void time_cublas(bench_run *run, sc_bench_row *row) {
    const sc_problem twin = dense_twin(&row->shape->problem);
    if (strcmp(twin.op->name, "linear") != 0 || !sc_problem_number(&twin, "n") ||
        !sc_problem_number(&twin, "k") || !sc_problem_number(&twin, "batch"))
        return;
    for (const sc_bench_row *earlier = run->rows; earlier < row; earlier++) {
        const sc_problem other = dense_twin(&earlier->shape->problem);
        if (!sc_problem_mismatch(&twin, &other)) {
            row->others[SC_CUBLAS] = earlier->others[SC_CUBLAS];
            row->others[SC_CUBLASLT] = earlier->others[SC_CUBLASLT];
            return;
        }
    }
    if (!run->without_cublas)
        row->others[SC_CUBLAS] = time_peer(run, &twin, SC_SUBJECT_CUBLAS);
    if (!run->without_cublas && !run->without_lt)
        row->others[SC_CUBLASLT] = time_peer(run, &twin, SC_SUBJECT_CUBLASLT);
}

/* False if our kernel failed. The other rows are measured all the same. */
static bool measure_row(bench_run *run, sc_bench_row *row) {
    const sc_problem *problem = &row->shape->problem;
    const sc_request request = {problem, .pack = &run->pack, .verify = true, .time = true,
                                .seconds = run->seconds};
    if (sc_client_measure(&run->testbed.client, &request, &row->ours) != SHAPECUT_OK)
        sc_result_reject(&row->ours.result, SC_REFUSED, shapecut_last_error());
    const bool right = sc_verdict_is_right(row->ours.result.verdict);
    if (!right)
        sc_note_rejection(problem, row->ours.kernel, &row->ours.result);
    row->others[SC_FLOOR] = sc_testbed_floor(&run->testbed, problem, run->bandwidth);
    row->others[SC_PEER] = sc_peer_find(&run->peer, problem);
    time_cublas(run, row);
    return right;
}

static shapecut_status read_pack(const char *path, sc_buffer *bytes) {
    if (sc_file_read(path, SC_PACK_MAX_BYTES, bytes) != SHAPECUT_OK)
        return SHAPECUT_ERROR_INVALID;
    sc_pack pack = {0};
    const shapecut_status status = sc_pack_read(bytes->data, bytes->size, &pack);
    sc_pack_free(&pack);
    return status == SHAPECUT_OK ? status : sc_fail_at(SHAPECUT_ERROR_INVALID, "%s", path);
}

static shapecut_status read_inputs(const bench_options *options, const sc_command *command, bench_run *run) {
    if (options->pack && (options->general || options->tunings.path || *command->left_out.names))
        return sc_invalid("a pack has its kernels chosen already; leave out --general, --db and --without");
    if (options->peer_column && !options->peer)
        return sc_invalid("--peer-column needs --peer FILE");
    SC_TRY(sc_parse_seconds("--time-limit", options->time_limit, &run->seconds));
    if (options->peer)
        SC_TRY(sc_peer_read(options->peer, options->peer_column, &run->peer));
    if (options->pack)
        return read_pack(options->pack, &run->pack);
    return sc_command_overlay(command, options->tunings, SC_READ_DEFAULT, &run->overlay);
}

static shapecut_status check_outputs(const bench_options *options) {
    SC_TRY(sc_check_writable(options->csv));
    SC_TRY(sc_check_writable(options->svg));
    if (options->csv && options->svg && strncmp(options->csv, "/dev/", strlen("/dev/")) != 0 &&
        sc_same_file(options->csv, options->svg))
        return sc_invalid("--csv and --svg both name %s; give each a file of its own", options->csv);
    return SHAPECUT_OK;
}

/* NULL if there is no peer. */
static const char *peer_name(const bench_options *options, const char *found) {
    return found && options->peer_name ? options->peer_name : found;
}

/* `path` may be NULL. */
static shapecut_status save(const char *path, void (*render)(const sc_report *, sc_buffer *),
                            const sc_report *report) {
    if (!path)
        return SHAPECUT_OK;
    sc_buffer text = {0};
    render(report, &text);
    const shapecut_status status = sc_output_write(path, &text);
    sc_buffer_free(&text);
    return status;
}

static void print_device(const bench_run *run) {
    const sc_client *client = &run->testbed.client;
    printf("%s, %s", client->device.name, client->device.driver_version);
    if (run->bandwidth > 0)
        printf(", reads %.1f GB/s", run->bandwidth / 1e3);
    puts(client->emulated ? "; these times say nothing of any GPU\n" : "\n");
}

static shapecut_status publish(const bench_options *options, const bench_run *run, size_t count) {
    const sc_report report = {run->testbed.client.device.name, peer_name(options, run->peer.name), run->rows,
                              count};
    print_device(run);
    sc_report_print(&report);
    fflush(stdout);
    size_t unmatched = 0;
    for (size_t i = 0; run->peer.name && i < count; i++)
        unmatched += run->rows[i].others[SC_PEER] == 0;
    if (unmatched)
        sc_note("the table of %s has no time for %zu of the %zu problems", run->peer.name, unmatched, count);
    SC_TRY(save(options->csv, sc_report_csv, &report));
    return save(options->svg, sc_chart_draw, &report);
}

static shapecut_status show_saved(const bench_options *options, const sc_command *command) {
    if (command->shapes.count || options->device || options->pack || options->csv || options->peer ||
        options->peer_column || options->time_limit || options->general || options->quick ||
        options->tunings.path || options->tunings.no_shipped || *command->left_out.names)
        return sc_invalid("--from measures nothing, so it goes only with --svg and --peer-name");
    sc_results results = {0};
    shapecut_status status = sc_results_read(options->from, &results);
    if (status == SHAPECUT_OK) {
        results.report.peer = peer_name(options, results.report.peer);
        printf("%s\n\n", results.device);
        sc_report_print(&results.report);
        status = save(options->svg, sc_chart_draw, &results.report);
    }
    sc_results_free(&results);
    return status;
}

static shapecut_status bench_sequences(const bench_options *options, const sc_command *command,
                                       bench_run *run) {
    if (options->svg || options->peer)
        return sc_invalid(
            "--svg and --peer are for single problems, and do not go with --sequence or --step");
    SC_TRY(sc_command_testbed(command, options->device, &run->testbed));
    if (sc_testbed_bandwidth(&run->testbed, &run->bandwidth) != SHAPECUT_OK)
        sc_note("there will be no floor: %s", shapecut_last_error());
    print_device(run);
    const sc_sequence_timing timing = {
        .testbed = &run->testbed,
        .overlay = &run->overlay,
        .pack = options->pack ? &run->pack : NULL,
        .generals = options->general ? SC_GENERALS_ONLY : SC_GENERALS_IF_NEEDED,
        .bandwidth = run->bandwidth,
        .time_limit = run->seconds,
        .quick = options->quick,
        .csv = options->csv,
    };
    return sc_bench_sequences(command, &timing);
}

static shapecut_status bench(const bench_options *options, sc_command *command, bench_run *run) {
    const sc_shapes *shapes = &command->shapes;
    const sc_tuning_source tunings = sc_overlay_source(&run->overlay);
    if (!shapes->count)
        return sc_invalid(
            "bench needs a problem in quotes, --shapes FILE or --model MODEL; see 'shapecut bench --help'");
    SC_TRY(read_inputs(options, command, run));
    SC_TRY(check_outputs(options));
    if (command->sequences.count)
        return bench_sequences(options, command, run);
    add_both_modes(&command->shapes);
    SC_TRY(sc_command_testbed(command, options->device, &run->testbed));
    if (!options->pack)
        SC_TRY(sc_testbed_pack(&run->testbed, &tunings, shapes,
                               options->general ? SC_GENERALS_ONLY : SC_GENERALS_IF_NEEDED, &run->pack));
    if (sc_testbed_bandwidth(&run->testbed, &run->bandwidth) != SHAPECUT_OK)
        sc_note("there will be no floor: %s", shapecut_last_error());
    run->without_lt = options->quick;
    run->rows = sc_allocate(shapes->count, sizeof *run->rows);
    size_t failed = 0;
    for (size_t i = 0; i < shapes->count; i++) {
        sc_status_show("%zu of %zu problems", i, shapes->count);
        run->rows[i].shape = &shapes->items[i];
        failed += !measure_row(run, &run->rows[i]);
    }
    sc_status_clear();
    SC_TRY(publish(options, run, shapes->count));
    return failed ? sc_fail(SHAPECUT_ERROR_DRIVER, "%zu of %zu kernels failed, and have no time", failed,
                            shapes->count)
                  : SHAPECUT_OK;
}

shapecut_status sc_bench_command(int argc, char **argv) {
    bench_options chosen = {0};
    const sc_option options[] = {
        SC_DEVICE_OPTION(chosen.device),
        SC_TUNING_OPTIONS(chosen.tunings, "choose by these tunings (default: those that 'tune' keeps)"),
        {"pack", 0, "FILE", "time the kernels of this pack", .value = &chosen.pack},
        {"general", 0, NULL, "time the general kernels", .flag = &chosen.general},
        {"quick", 0, NULL, "leave out cuBLASLt, or the times of a cycle's ops", .flag = &chosen.quick},
        {"peer", 0, "FILE", "compare with a table of format, n, k, batch and times", .value = &chosen.peer},
        {"peer-column", 0, "NAME", "its column of times (default: the first *_us but floor_us)",
         .value = &chosen.peer_column},
        {"peer-name", 0, "NAME", "what the tables and the picture call it", .value = &chosen.peer_name},
        {"csv", 0, "FILE", "write every result here", .value = &chosen.csv},
        {"svg", 0, "FILE", "draw the times here, by shape and batch", .value = &chosen.svg},
        {"from", 0, "FILE", "measure nothing, and show the results that --csv wrote", .value = &chosen.from},
        SC_TIME_LIMIT_OPTION(chosen.time_limit),
    };
    const sc_command_spec spec = {
        "bench PROBLEMS [options]",
        "Verifies and times each problem's chosen kernel, beside cuBLAS and the floor\n"
        "that memory bandwidth sets. Unless a problem names a launch mode, all are\n"
        "timed in both. With --step it times a model's whole step, and each op's part.",
        SC_WITH_PROBLEMS | SC_PROBLEMS_OPTIONAL | SC_WITH_COMPILER, options, SC_COUNT(options)};
    bench_run run = {0};
    sc_command command = {0};
    shapecut_status status = sc_command_begin(&spec, argc, argv, &command);
    if (status == SHAPECUT_OK && !command.helped)
        status = chosen.from ? show_saved(&chosen, &command) : bench(&chosen, &command, &run);
    free(run.rows);
    sc_buffer_free(&run.pack);
    sc_peer_free(&run.peer);
    sc_overlay_close(&run.overlay);
    sc_testbed_close(&run.testbed);
    sc_command_end(&command);
    return status;
}
