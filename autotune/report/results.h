/* Reads back the CSV of sc_report_csv, so that results can be shown again away from the GPU. */
#ifndef SC_RESULTS_H
#define SC_RESULTS_H

#include "autotune/report/report.h"

/* Starts as {0}. `report` points into the rest. */
typedef struct {
    sc_report report;
    char *device;
    sc_shapes shapes;
    SC_LIST(sc_bench_row) rows;
} sc_results;

/* Fails with SHAPECUT_ERROR_INVALID and "file:line: cause". Call sc_results_free whatever this returns. */
shapecut_status sc_results_read(const char *path, sc_results *results);
void sc_results_free(sc_results *results);

#endif
