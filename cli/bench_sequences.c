#include "cli/sequence_commands.h"

#include "gen/support/csv.h"
#include "gen/support/files.h"
#include "gen/support/table_printer.h"

#include <inttypes.h>
#include <stdio.h>

/* Starts as {0}. Times are those of one cycle, and 0 if unknown. */
typedef struct {
    sc_reading reading;
    sc_strings kernels;
    double alone[SC_MOST_SEQUENCE_PROBLEMS]; /* of one launch of each problem, after itself */
    double sum_alone, floor;
} cycle_times;

static shapecut_status build_pack(const sc_command *command, const sc_sequence_timing *timing,
                                  const sc_sequence *sequence, sc_buffer *pack) {
    timing->overlay->preferred.count = 0;
    sc_overlay_prefer(timing->overlay, sc_tuning_context_make(command->left_out.names, sequence->id));
    sc_overlay_prefer(timing->overlay, sc_tuning_context_make(command->left_out.names, ""));
    const sc_tuning_source tunings = sc_overlay_source(timing->overlay);
    return sc_testbed_pack(timing->testbed, &tunings, &sequence->shapes, timing->generals, pack);
}

static shapecut_status measure(const sc_sequence_timing *timing, const sc_sequence *sequence,
                               const sc_buffer *pack, cycle_times *times) {
    sc_client *client = &timing->testbed->client;
    const sc_request request = {.verify = true, .time = true, .seconds = timing->time_limit};
    SC_TRY(
        sc_client_measure_sequence(client, sequence, &pack, 1, &request, &times->reading, &times->kernels));
    times->floor = sc_testbed_sequence_floor(timing->testbed, sequence, timing->bandwidth);
    if (timing->quick || !sc_verdict_is_right(times->reading.result.verdict))
        return SHAPECUT_OK;
    for (size_t i = 0; i < sequence->shapes.count; i++) {
        const sc_shape *shape = &sequence->shapes.items[i];
        const sc_request alone = {&shape->problem, .pack = pack, .time = true, .seconds = timing->time_limit};
        sc_reading reading;
        SC_TRY(sc_client_measure(client, &alone, &reading));
        if (!sc_verdict_is_right(reading.result.verdict))
            return sc_fail(SHAPECUT_ERROR_DRIVER, "%s: %s", shape->origin, reading.result.reason);
        times->alone[i] = reading.result.microseconds;
        times->sum_alone += (double)shape->count * times->alone[i];
    }
    return SHAPECUT_OK;
}

static void print_times(const sc_sequence *sequence, const cycle_times *times) {
    static const char *const header[] = {"problem", "launches", "alone_us", "kernel"};
    const sc_result *result = &times->reading.result;
    printf("%s: ", sequence->name);
    if (!sc_verdict_is_right(result->verdict)) {
        printf("%s: %s\n\n", sc_verdict_name(result->verdict), result->reason);
        return;
    }
    printf("%.2f us for a cycle of %zu launches", result->microseconds, sequence->launches.count);
    if (times->floor > 0)
        printf("; floor %.2f us", times->floor);
    if (times->sum_alone > 0)
        printf("; sum of the times alone %.2f us", times->sum_alone);
    putchar('\n');
    sc_table_printer printer = {0};
    sc_table_printer_header(&printer, header, SC_COUNT(header));
    for (size_t i = 0; i < times->kernels.count; i++) {
        sc_table_printer_cell(&printer, "%s", sc_problem_spell(&sequence->shapes.items[i].problem).text);
        sc_table_printer_cell(&printer, "%" PRId64, sequence->shapes.items[i].count);
        sc_table_printer_number(&printer, times->alone[i]);
        sc_table_printer_cell(&printer, "%s", times->kernels.items[i]);
    }
    sc_table_printer_print(&printer);
    putchar('\n');
}

static void add_csv_row(const char *device, const sc_sequence *sequence, const cycle_times *times,
                        sc_buffer *csv) {
    const double cells[] = {times->reading.result.microseconds, times->floor, times->sum_alone};
    sc_csv_write(csv, device);
    sc_buffer_printf(csv, ",");
    sc_csv_write(csv, sequence->name);
    sc_buffer_printf(csv, ",%zu,", sequence->launches.count);
    for (size_t i = 0; i < SC_COUNT(cells); i++)
        sc_buffer_printf(csv, cells[i] > 0 ? "%.3f," : ",", cells[i]);
    sc_buffer_printf(csv, "%s\n", sc_verdict_name(times->reading.result.verdict));
}

static shapecut_status bench_sequence(const sc_command *command, const sc_sequence_timing *timing,
                                      const sc_sequence *sequence, sc_buffer *csv, size_t *failed) {
    sc_buffer built = {0};
    cycle_times times = {0};
    shapecut_status status = timing->pack ? SHAPECUT_OK : build_pack(command, timing, sequence, &built);
    if (status == SHAPECUT_OK)
        status = measure(timing, sequence, timing->pack ? timing->pack : &built, &times);
    if (status == SHAPECUT_OK) {
        print_times(sequence, &times);
        fflush(stdout);
        add_csv_row(timing->testbed->client.device.name, sequence, &times, csv);
        *failed += !sc_verdict_is_right(times.reading.result.verdict);
    }
    sc_strings_free(&times.kernels);
    sc_buffer_free(&built);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", sequence->name);
}

shapecut_status sc_bench_sequences(const sc_command *command, const sc_sequence_timing *timing) {
    sc_buffer csv = {0};
    sc_buffer_printf(&csv, "device,sequence,launches,us,floor_us,alone_us,status\n");
    size_t failed = 0;
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < command->sequences.count; i++)
        status = bench_sequence(command, timing, &command->sequences.items[i], &csv, &failed);
    if (status == SHAPECUT_OK && timing->csv)
        status = sc_output_write(timing->csv, &csv);
    sc_buffer_free(&csv);
    if (status == SHAPECUT_OK && failed)
        return sc_fail(SHAPECUT_ERROR_DRIVER, "%zu of %zu sequences failed, and have no time", failed,
                       command->sequences.count);
    return status;
}
