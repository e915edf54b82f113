/* The benchmark's results, as tables for people and as CSV. */
#ifndef SC_REPORT_H
#define SC_REPORT_H

#include "autotune/measure/client.h"
#include "gen/shapes/shapes.h"

/* What our times are set against. */
typedef enum { SC_FLOOR, SC_CUBLAS, SC_CUBLASLT, SC_PEER, SC_YARDSTICK_COUNT } sc_yardstick;

typedef struct {
    const sc_shape *shape;
    sc_reading ours;
    double others[SC_YARDSTICK_COUNT]; /* microseconds; 0 if unknown */
} sc_bench_row;

typedef struct {
    const char *device;
    const char *peer; /* its name, or NULL */
    const sc_bench_row *rows;
    size_t count;
} sc_report;

/* To standard output: each problem with its launch modes side by side, then the means and the worst cases. */
void sc_report_print(const sc_report *report);

void sc_report_csv(const sc_report *report, sc_buffer *text);

#endif
