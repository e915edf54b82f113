#include "cli/sequence_commands.h"

#include "gen/support/csv.h"
#include "gen/support/table_printer.h"

#include <inttypes.h>
#include <stdio.h>

static void add_op_row(const sc_sequence_timing *timing, const sc_shape *shape, const sc_cycle_times *times,
                       size_t position, sc_table_printer *printer) {
    const double added = times->details.added[position], launches = (double)shape->count;
    sc_table_printer_cell(printer, "%s", shape->name);
    sc_table_printer_cell(printer, "%" PRId64, shape->count);
    if (!timing->quick) {
        sc_table_printer_cell(printer, "%.2f", added);
        sc_table_printer_cell(printer, "%.1f%%", 100 * added / times->reading.result.microseconds);
        sc_table_printer_cell(printer, "%.2f", added / launches);
    }
    sc_table_printer_number(printer, sc_testbed_floor(timing->testbed, &shape->problem, timing->bandwidth));
    sc_table_printer_cell(printer, "%s: %s", sc_problem_spell(&shape->problem).text,
                          times->details.kernels.items[position]);
    sc_table_printer_end_row(printer);
}

static void print_times(const sc_sequence_timing *timing, const sc_sequence *step,
                        const sc_cycle_times *times) {
    static const char *const full[] = {"op", "launches", "us", "share", "each_us", "each_floor_us", "kernel"};
    static const char *const quick[] = {"op", "launches", "each_floor_us", "kernel"};
    const double microseconds = times->reading.result.microseconds;
    printf("%.2f us for a step of %zu launches, %.0f tokens/s", microseconds, step->launches.count,
           1e6 * (double)step->batch / microseconds);
    if (times->floor > 0)
        printf("; floor %.2f us", times->floor);
    if (times->details.distinct > 0)
        printf("; a layer touched %.1f experts", times->details.distinct);
    putchar('\n');
    sc_table_printer printer = {0};
    sc_table_printer_header(&printer, timing->quick ? quick : full,
                            timing->quick ? SC_COUNT(quick) : SC_COUNT(full));
    for (size_t i = 0; i < times->details.kernels.count; i++)
        add_op_row(timing, &step->shapes.items[i], times, i, &printer);
    sc_table_printer_print(&printer);
}

static void add_csv_cells(const sc_command *command, const sc_sequence *step, const sc_cycle_times *times,
                          sc_buffer *csv) {
    sc_csv_write(csv, command->step->model->path);
    sc_buffer_printf(csv, ",%" PRId64 ",%" PRId64, step->batch, step->context);
    sc_add_time_cell(times->reading.result.microseconds, csv);
    sc_add_time_cell(times->floor, csv);
}

const sc_cycle_report sc_step_report = {"model,batch,context,us,floor_us", print_times, add_csv_cells};
