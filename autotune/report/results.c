#include "autotune/report/results.h"

#include "gen/support/table_reader.h"

#include <stdlib.h>
#include <string.h>

#define LEAST_MICROSECONDS 1e-3
#define MOST_MICROSECONDS 1e12

static const char *const required[] = {"device", "us", "op", NULL};
static const sc_table_kind kind = {"a table from 'bench --csv'", "the columns device and us",
                                   .most_bytes = 16 << 20, .most_rows = 10000, .required = required};

static shapecut_status read_time(const sc_table_reader *row, const char *title, double *microseconds) {
    if (*sc_table_reader_cell(row, title))
        SC_TRY(sc_table_reader_number(row, title, microseconds));
    if (*microseconds != 0 && !(*microseconds >= LEAST_MICROSECONDS && *microseconds <= MOST_MICROSECONDS))
        return sc_invalid("%s=%g is not a time in microseconds, such as 6.25", title, *microseconds);
    return SHAPECUT_OK;
}

/* Every row has every column, so those that are no keys of its op are passed over. */
static shapecut_status read_problem(const sc_table_reader *row, sc_problem *problem) {
    SC_TRY(sc_problem_begin(problem, sc_table_reader_cell(row, "op")));
    for (const sc_key *key = problem->op->keys; key < problem->op->keys + problem->op->key_count; key++) {
        const char *value = sc_table_reader_cell(row, key->name);
        if (*value)
            SC_TRY(sc_problem_set_cell(problem, key->name, value));
    }
    return sc_problem_finish(problem);
}

static shapecut_status read_times(const sc_table_reader *row, sc_bench_row *times) {
    static const char *const titles[SC_YARDSTICK_COUNT] = {"floor_us", "cublas_us", "cublaslt_us", "peer_us"};
    sc_result *ours = &times->ours.result;
    const char *status = sc_table_reader_cell(row, "status");
    if (*status && !sc_verdict_find(status, &ours->verdict))
        return sc_invalid("status=%.40s is not one that bench writes", status);
    if (sc_verdict_is_right(ours->verdict))
        SC_TRY(read_time(row, "us", &ours->microseconds));
    for (sc_yardstick yardstick = 0; yardstick < SC_YARDSTICK_COUNT; yardstick++)
        SC_TRY(read_time(row, titles[yardstick], &times->others[yardstick]));
    return SHAPECUT_OK;
}

static shapecut_status take_row(void *state, const sc_table_reader *row) {
    sc_results *results = state;
    const char *device = sc_table_reader_cell(row, "device");
    if (!results->device)
        results->device = sc_sprintf("%s", device);
    if (strcmp(results->device, device) != 0)
        return sc_invalid("this row is of %.80s, and the first of %.80s", device, results->device);
    sc_problem problem;
    SC_TRY(read_problem(row, &problem));
    sc_shapes_add(&results->shapes, &problem, sc_table_reader_cell(row, "name"), row->path, 1);
    if (results->shapes.count == results->rows.count)
        return sc_invalid("'%s' comes twice", sc_problem_spell(&problem).text);
    return read_times(row, SC_PUSH(&results->rows));
}

shapecut_status sc_results_read(const char *path, sc_results *results) {
    sc_table_reader table = {.kind = &kind, .path = path, .state = results};
    shapecut_status status = sc_table_reader_open(&table);
    if (status == SHAPECUT_OK)
        status = sc_table_reader_rows(&table, take_row);
    if (status == SHAPECUT_OK && !results->rows.count)
        status = sc_invalid("%s: there are no results", path);
    sc_table_reader_close(&table);
    results->report = (sc_report){results->device, NULL, results->rows.items, results->rows.count};
    for (size_t i = 0; i < results->rows.count; i++) {
        results->rows.items[i].shape = &results->shapes.items[i];
        if (results->rows.items[i].others[SC_PEER] > 0)
            results->report.peer = "peer"; /* the file does not keep its name */
    }
    return status;
}

void sc_results_free(sc_results *results) {
    free(results->device);
    free(results->rows.items);
    sc_shapes_free(&results->shapes);
    *results = (sc_results){0};
}
