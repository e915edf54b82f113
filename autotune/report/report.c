#include "autotune/report/report.h"

#include "gen/support/csv.h"
#include "gen/support/table_printer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MODE_COUNT = 2, SMALL_BATCH = 8, SMALL_BATCHES = -1 };

static const char *const modes[MODE_COUNT] = {"plain", "chained"};

static const char *yardstick_name(const sc_report *report, sc_yardstick yardstick) {
    const char *const names[SC_YARDSTICK_COUNT] = {"floor", "cuBLAS", "cuBLASLt", report->peer};
    return names[yardstick];
}

static bool is_known(const sc_report *report, sc_yardstick yardstick) {
    for (size_t i = 0; i < report->count; i++)
        if (report->rows[i].others[yardstick] > 0)
            return true;
    return false;
}

/* An op that has no launch modes is always plain. */
static bool is_in_mode(const sc_problem *problem, int mode) {
    return sc_problem_bit(problem, "launch") ? sc_problem_is(problem, "launch", modes[mode]) : mode == 0;
}

/* The row for the same problem in a launch mode, or NULL. */
static const sc_bench_row *in_mode(const sc_report *report, const sc_bench_row *row, int mode) {
    for (const sc_bench_row *other = report->rows; other < report->rows + report->count; other++)
        if (is_in_mode(&other->shape->problem, mode) &&
            !(sc_problem_mismatch(&other->shape->problem, &row->shape->problem) &
              ~sc_problem_bit(&row->shape->problem, "launch")))
            return other;
    return NULL;
}

static bool has_speed_ups(const sc_report *report, sc_yardstick yardstick) {
    return (yardstick == SC_CUBLAS || yardstick == SC_PEER) && is_known(report, yardstick);
}

static void add_header(const sc_report *report, sc_table_printer *printer) {
    sc_table_printer_cell(printer, "problem (times in us)");
    for (sc_yardstick yardstick = 0; yardstick < SC_YARDSTICK_COUNT; yardstick++)
        if (yardstick_name(report, yardstick))
            sc_table_printer_cell(printer, "%s", yardstick_name(report, yardstick));
    for (int mode = 0; mode < MODE_COUNT; mode++)
        sc_table_printer_cell(printer, "%s", modes[mode]);
    for (sc_yardstick yardstick = 0; yardstick < SC_YARDSTICK_COUNT; yardstick++)
        for (int mode = 0; has_speed_ups(report, yardstick) && mode < MODE_COUNT; mode++)
            sc_table_printer_cell(printer, "%s/%s", yardstick_name(report, yardstick), modes[mode]);
    sc_table_printer_end_row(printer);
}

static void add_problem(const sc_report *report, const sc_bench_row *row, sc_table_printer *printer) {
    const sc_bench_row *const pair[MODE_COUNT] = {in_mode(report, row, 0), in_mode(report, row, 1)};
    if (pair[0] && pair[0] != row)
        return;
    sc_problem problem = row->shape->problem;
    sc_problem_put_word(&problem, "launch", modes[0]);
    sc_table_printer_cell(printer, "%s", sc_problem_spell(&problem).text);
    for (sc_yardstick yardstick = 0; yardstick < SC_YARDSTICK_COUNT; yardstick++)
        if (yardstick_name(report, yardstick))
            sc_table_printer_number(printer, row->others[yardstick]);
    double times[MODE_COUNT];
    for (int mode = 0; mode < MODE_COUNT; mode++) {
        times[mode] = pair[mode] ? pair[mode]->ours.result.microseconds : 0;
        if (pair[mode] && !sc_verdict_is_right(pair[mode]->ours.result.verdict))
            sc_table_printer_cell(printer, "%s", sc_verdict_name(pair[mode]->ours.result.verdict));
        else
            sc_table_printer_number(printer, times[mode]);
    }
    for (sc_yardstick yardstick = 0; yardstick < SC_YARDSTICK_COUNT; yardstick++)
        for (int mode = 0; has_speed_ups(report, yardstick) && mode < MODE_COUNT; mode++)
            sc_table_printer_ratio(printer, row->others[yardstick], times[mode]);
    sc_table_printer_end_row(printer);
}

static bool same_types(const sc_problem *a, const sc_problem *b) {
    const unsigned types =
        sc_problem_bit(a, "dtype") | sc_problem_bit(a, "weights") | sc_problem_bit(a, "layout");
    return a->op == b->op && !(sc_problem_mismatch(a, b) & types);
}

/* The problems with the types of `like`, at one batch or at SMALL_BATCHES. */
typedef struct {
    const sc_problem *like;
    int64_t batch;
} group;

/* "1.05 (4096x14336)", with the dimensions that the problem's op has. */
static void add_worst(double ratio, const sc_problem *problem, sc_table_printer *printer) {
    sc_buffer shape = {0};
    for (int i = 0; i < problem->op->key_count; i++)
        if (problem->op->keys[i].kind == SC_DIMENSION)
            sc_buffer_printf(&shape, "%s%" PRId64, shape.size ? "x" : "", problem->values[i].number);
    sc_table_printer_cell(printer, shape.size ? "%.2f (%s)" : "%.2f", ratio, shape.data);
    sc_buffer_free(&shape);
}

static void add_mean(const sc_report *report, sc_yardstick yardstick, group members, int mode,
                     sc_table_printer *printer) {
    double logs = 0, count = 0, worst = INFINITY;
    const sc_problem *worst_problem = NULL;
    for (const sc_bench_row *row = report->rows; row < report->rows + report->count; row++) {
        const sc_problem *problem = &row->shape->problem;
        if (!same_types(problem, members.like) || !is_in_mode(problem, mode) ||
            (members.batch == SMALL_BATCHES ? sc_problem_number(problem, "batch") > SMALL_BATCH
                                            : sc_problem_number(problem, "batch") != members.batch) ||
            !(row->others[yardstick] > 0 && row->ours.result.microseconds > 0))
            continue;
        const double ratio = row->others[yardstick] / row->ours.result.microseconds;
        logs += log(ratio);
        count++;
        if (ratio < worst) {
            worst = ratio;
            worst_problem = problem;
        }
    }
    sc_table_printer_number(printer, worst_problem ? exp(logs / count) : 0);
    if (worst_problem)
        add_worst(worst, worst_problem, printer);
    else
        sc_table_printer_cell(printer, "-");
}

/* The means are labelled with their op unless all are of linear. */
static bool names_ops(const sc_report *report) {
    for (size_t i = 0; i < report->count; i++)
        if (strcmp(report->rows[i].shape->problem.op->name, "linear") != 0)
            return true;
    return false;
}

static void add_group(const sc_report *report, sc_yardstick yardstick, group members,
                      sc_table_printer *printer) {
    if (names_ops(report))
        sc_table_printer_cell(printer, "%s", members.like->op->name);
    sc_table_printer_cell(printer, "%s", sc_problem_word(members.like, "dtype"));
    sc_table_printer_cell(printer, "%s", sc_problem_word(members.like, "weights"));
    sc_table_printer_cell(printer, "%s", sc_problem_word(members.like, "layout"));
    if (members.batch == SMALL_BATCHES)
        sc_table_printer_cell(printer, "1-%d", SMALL_BATCH);
    else
        sc_table_printer_cell(printer, "%" PRId64, members.batch);
    for (int mode = 0; mode < MODE_COUNT; mode++)
        add_mean(report, yardstick, members, mode, printer);
    sc_table_printer_end_row(printer);
}

/* The least batch above `after` among problems of these types, or 0. */
static int64_t next_batch(const sc_report *report, const sc_problem *like, int64_t after) {
    int64_t next = 0;
    for (size_t i = 0; i < report->count; i++) {
        const sc_problem *problem = &report->rows[i].shape->problem;
        if (same_types(problem, like) && sc_problem_number(problem, "batch") > after &&
            (!next || sc_problem_number(problem, "batch") < next))
            next = sc_problem_number(problem, "batch");
    }
    return next;
}

static void add_types(const sc_report *report, sc_yardstick yardstick, const sc_problem *like,
                      sc_table_printer *printer) {
    int small = 0;
    for (int64_t batch = next_batch(report, like, 0); batch; batch = next_batch(report, like, batch)) {
        add_group(report, yardstick, (group){like, batch}, printer);
        small += batch <= SMALL_BATCH;
    }
    if (small > 1)
        add_group(report, yardstick, (group){like, SMALL_BATCHES}, printer);
}

static void print_means(const sc_report *report, sc_yardstick yardstick) {
    static const char *const header[] = {"op",    "dtype", "weights", "layout", "batch",
                                         "plain", "worst", "chained", "worst"};
    printf("\n%s time over ours: geometric mean and worst case\n", yardstick_name(report, yardstick));
    sc_table_printer printer = {0};
    const size_t first_column = names_ops(report) ? 0 : 1;
    sc_table_printer_header(&printer, header + first_column, SC_COUNT(header) - first_column);
    for (size_t i = 0; i < report->count; i++) {
        size_t first = 0;
        while (!same_types(&report->rows[first].shape->problem, &report->rows[i].shape->problem))
            first++;
        if (first == i)
            add_types(report, yardstick, &report->rows[i].shape->problem, &printer);
    }
    sc_table_printer_print(&printer);
}

void sc_report_print(const sc_report *report) {
    sc_table_printer printer = {0};
    add_header(report, &printer);
    for (size_t i = 0; i < report->count; i++)
        add_problem(report, &report->rows[i], &printer);
    sc_table_printer_print(&printer);
    for (sc_yardstick yardstick = 0; yardstick < SC_YARDSTICK_COUNT; yardstick++)
        if (is_known(report, yardstick))
            print_means(report, yardstick);
}

static void add_text(sc_buffer *text, const char *field, const char *after) {
    sc_csv_write(text, field);
    sc_buffer_printf(text, "%s", after);
}

static void add_time(sc_buffer *text, double microseconds) {
    if (microseconds > 0)
        sc_buffer_printf(text, "%.3f", microseconds);
    sc_buffer_printf(text, ",");
}

#define FIXED_KEYS "n, k, batch, dtype, weights, launch, layout, bias, out, scales, norm, glu, residual, act"

/* The other keys that some row gives a value follow the fixed columns. */
static void list_other_keys(const sc_report *report, sc_strings *names) {
    for (const sc_bench_row *row = report->rows; row < report->rows + report->count; row++) {
        const sc_problem *problem = &row->shape->problem;
        for (int key = 0; key < problem->op->key_count; key++) {
            const char *name = problem->op->keys[key].name;
            bool listed = sc_word_is_listed(FIXED_KEYS, name) || sc_problem_omits(problem, key);
            for (size_t i = 0; i < names->count; i++)
                listed |= strcmp(names->items[i], name) == 0;
            if (!listed)
                sc_strings_add(names, name);
        }
    }
}

static void add_other_keys(const sc_strings *names, const sc_problem *problem, sc_buffer *text) {
    for (size_t i = 0; i < names->count; i++) {
        const int key = sc_op_key(problem->op, names->items[i]);
        sc_buffer_printf(text, ",%s", key == SC_NONE ? "" : sc_problem_spell_value(problem, key).word);
    }
    sc_buffer_printf(text, "\n");
}

void sc_report_csv(const sc_report *report, sc_buffer *text) {
    sc_strings others = {0};
    list_other_keys(report, &others);
    sc_buffer_printf(text,
                     "device,op,n,k,batch,dtype,weights,launch,us,floor_us,cublas_us,cublaslt_us,peer_us,"
                     "kernel,layout,bias,out,scales,norm,glu,residual,act,error,status,name");
    for (size_t i = 0; i < others.count; i++)
        sc_buffer_printf(text, ",%s", others.items[i]);
    sc_buffer_printf(text, "\n");
    for (const sc_bench_row *row = report->rows; row < report->rows + report->count; row++) {
        const sc_problem *problem = &row->shape->problem;
        const sc_result *result = &row->ours.result;
        add_text(text, report->device, ",");
        sc_buffer_printf(text, "%s,%" PRId64 ",%" PRId64 ",%" PRId64 ",%s,%s,%s,", problem->op->name,
                         sc_problem_number(problem, "n"), sc_problem_number(problem, "k"),
                         sc_problem_number(problem, "batch"), sc_problem_word(problem, "dtype"),
                         sc_problem_word(problem, "weights"), sc_problem_word(problem, "launch"));
        add_time(text, result->microseconds);
        for (sc_yardstick yardstick = 0; yardstick < SC_YARDSTICK_COUNT; yardstick++)
            add_time(text, row->others[yardstick]);
        add_text(text, row->ours.kernel, ",");
        sc_buffer_printf(text, "%s,%" PRId64 ",%s,%s,", sc_problem_word(problem, "layout"),
                         sc_problem_number(problem, "bias"), sc_problem_word(problem, "out"),
                         sc_problem_word(problem, "scales"));
        sc_buffer_printf(text, "%s,%s,%" PRId64 ",%s,", sc_problem_word(problem, "norm"),
                         sc_problem_word(problem, "glu"), sc_problem_number(problem, "residual"),
                         sc_problem_word(problem, "act"));
        if (sc_verdict_is_right(result->verdict))
            sc_buffer_printf(text, "%.2e", result->error);
        sc_buffer_printf(text, ",%s,", sc_verdict_name(result->verdict));
        add_text(text, row->shape->name, "");
        add_other_keys(&others, problem, text);
    }
    sc_strings_free(&others);
}
