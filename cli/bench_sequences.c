#include "cli/sequence_commands.h"

#include "gen/support/csv.h"
#include "gen/support/files.h"
#include "gen/support/table_printer.h"

#include <inttypes.h>
#include <stdio.h>

static shapecut_status build_pack(const sc_command *command, const sc_sequence_timing *timing,
                                  const sc_sequence *sequence, sc_buffer *pack) {
    timing->overlay->preferred.count = 0;
    sc_overlay_prefer(timing->overlay, sc_tuning_context_make(command->left_out.names, sequence->id),
                      sequence->context);
    sc_overlay_prefer(timing->overlay, sc_tuning_context_make(command->left_out.names, ""), 0);
    const sc_tuning_source tunings = sc_overlay_source(timing->overlay);
    return sc_testbed_pack(timing->testbed, &tunings, &sequence->shapes, timing->generals, pack);
}

static shapecut_status measure(const sc_sequence_timing *timing, const sc_sequence *sequence,
                               const sc_buffer *pack, sc_cycle_times *times) {
    sc_client *client = &timing->testbed->client;
    const sc_request request = {.verify = true,
                                .time = true,
                                .seconds = timing->time_limit,
                                .timing = !sequence->program ? SC_TIME_ONCE
                                          : timing->quick    ? SC_TIME_IN_ROUNDS
                                                             : SC_TIME_OP_BY_OP};
    SC_TRY(
        sc_client_measure_sequence(client, sequence, &pack, 1, &request, &times->reading, &times->details));
    times->floor = sc_testbed_sequence_floor(timing->testbed, sequence, timing->bandwidth);
    if (timing->quick || sequence->program || !sc_verdict_is_right(times->reading.result.verdict))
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

static void print_times(const sc_sequence_timing *, const sc_sequence *sequence,
                        const sc_cycle_times *times) {
    static const char *const header[] = {"problem", "launches", "alone_us", "kernel"};
    const sc_result *result = &times->reading.result;
    printf("%.2f us for a cycle of %zu launches", result->microseconds, sequence->launches.count);
    if (times->floor > 0)
        printf("; floor %.2f us", times->floor);
    if (times->sum_alone > 0)
        printf("; sum of the times alone %.2f us", times->sum_alone);
    putchar('\n');
    sc_table_printer printer = {0};
    sc_table_printer_header(&printer, header, SC_COUNT(header));
    for (size_t i = 0; i < times->details.kernels.count; i++) {
        sc_table_printer_cell(&printer, "%s", sc_problem_spell(&sequence->shapes.items[i].problem).text);
        sc_table_printer_cell(&printer, "%" PRId64, sequence->shapes.items[i].count);
        sc_table_printer_number(&printer, times->alone[i]);
        sc_table_printer_cell(&printer, "%s", times->details.kernels.items[i]);
    }
    sc_table_printer_print(&printer);
}

void sc_add_time_cell(double microseconds, sc_buffer *csv) {
    sc_buffer_printf(csv, microseconds > 0 ? ",%.3f" : ",", microseconds);
}

static void add_csv_cells(const sc_command *, const sc_sequence *sequence, const sc_cycle_times *times,
                          sc_buffer *csv) {
    sc_csv_write(csv, sequence->name);
    sc_buffer_printf(csv, ",%zu", sequence->launches.count);
    sc_add_time_cell(times->reading.result.microseconds, csv);
    sc_add_time_cell(times->floor, csv);
    sc_add_time_cell(times->sum_alone, csv);
    sc_buffer_printf(csv, ",%s", sc_verdict_name(times->reading.result.verdict));
}

static const sc_cycle_report *report_for(const sc_command *command) {
    static const sc_cycle_report own = {"sequence,launches,us,floor_us,alone_us,status", print_times,
                                        add_csv_cells};
    return command->step ? &sc_step_report : &own;
}

static void report(const sc_command *command, const sc_sequence_timing *timing, const sc_sequence *sequence,
                   const sc_cycle_times *times, sc_buffer *csv) {
    const sc_result *result = &times->reading.result;
    printf("%s: ", sequence->name);
    if (sc_verdict_is_right(result->verdict))
        report_for(command)->print(timing, sequence, times);
    else
        printf("%s: %s\n", sc_verdict_name(result->verdict), result->reason);
    putchar('\n');
    fflush(stdout);
    sc_csv_write(csv, timing->testbed->client.device.name);
    sc_buffer_printf(csv, ",");
    report_for(command)->add_csv_cells(command, sequence, times, csv);
    sc_buffer_printf(csv, "\n");
}

static shapecut_status bench_sequence(const sc_command *command, const sc_sequence_timing *timing,
                                      const sc_sequence *sequence, sc_buffer *csv, size_t *failed) {
    sc_buffer built = {0};
    sc_cycle_times times = {0};
    shapecut_status status = timing->pack ? SHAPECUT_OK : build_pack(command, timing, sequence, &built);
    if (status == SHAPECUT_OK)
        status = measure(timing, sequence, timing->pack ? timing->pack : &built, &times);
    if (status == SHAPECUT_OK) {
        report(command, timing, sequence, &times, csv);
        *failed += !sc_verdict_is_right(times.reading.result.verdict);
    }
    sc_strings_free(&times.details.kernels);
    sc_buffer_free(&built);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s", sequence->name);
}

shapecut_status sc_bench_sequences(const sc_command *command, const sc_sequence_timing *timing) {
    sc_buffer csv = {0};
    sc_buffer_printf(&csv, "device,%s\n", report_for(command)->columns);
    size_t failed = 0;
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < command->sequences.count; i++)
        status = bench_sequence(command, timing, &command->sequences.items[i], &csv, &failed);
    if (status == SHAPECUT_OK && timing->csv)
        status = sc_output_write(timing->csv, &csv);
    sc_buffer_free(&csv);
    if (status == SHAPECUT_OK && failed)
        return sc_fail(SHAPECUT_ERROR_DRIVER, "%zu of %zu %s failed, and have no time", failed,
                       command->sequences.count, command->step ? "steps" : "sequences");
    return status;
}
