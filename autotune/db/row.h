/* A row of the tuning database: one variant of one problem, as it fared on one device. */
#ifndef SC_ROW_H
#define SC_ROW_H

#include "autotune/db/tuning_context.h"
#include "gen/compile/compile.h"

typedef enum {
    SC_TIMED,
    SC_DROPPED, /* right, but so far behind the leader that it was timed only once */
    SC_WRONG,
    SC_REFUSED, /* by the templates, the compiler or the driver */
    SC_CRASHED,
    SC_TIMED_OUT,
    SC_STALE,   /* the source, the compiler or the driver has changed since */
    SC_PARTIAL, /* a winner whose search was cut short */
    SC_SETTLED, /* a winner whose search ran to its end */
    SC_VERDICT_COUNT
} sc_verdict;

const char *sc_verdict_name(sc_verdict verdict);
bool sc_verdict_find(const char *name, sc_verdict *verdict);

static inline bool sc_verdict_is_right(sc_verdict verdict) {
    return verdict == SC_TIMED || verdict == SC_DROPPED;
}

typedef struct {
    sc_verdict verdict;
    char reason[320]; /* of a failure */
    double microseconds;
    double spread; /* of the timings, as a fraction of their median */
    double error;  /* relative L2, against float64 */
} sc_result;

/* Sets the verdict and a reason of one line, and forgets the time. */
void sc_result_reject(sc_result *result, sc_verdict verdict, const char *reason);

typedef struct {
    char problem[SC_PROBLEM_BYTES], arch[SC_WORD_BYTES], device[128], variant[256];
    int64_t sm_count, bandwidth_gbs;
    char driver[64], compiler[160];
    sc_hash source;
    sc_hash search; /* of a winner: the variants that it was chosen from, and how */
    sc_result result;
    int64_t measured; /* milliseconds since 1970 */
    sc_tuning_context context;
} sc_row;

#define SC_LAST_MOMENT 2.5e14 /* in milliseconds; later years have five digits */

typedef SC_LIST(sc_row) sc_rows;

typedef enum { SC_TEXT, SC_INTEGER, SC_DECIMAL, SC_MOMENT, SC_VERDICT } sc_column_kind;

/* The one description of a row's fields, for SQL and for text. */
typedef struct {
    const char *name;
    sc_column_kind kind;
    size_t offset, size;
    const char *format; /* of a decimal: the digits that are kept */
} sc_column;

/* Version 1 of the database and of the export lacks the last column, the context. */
enum { SC_COLUMN_COUNT = 17, SC_VERSION_1_COLUMN_COUNT = 16 };

extern const sc_column sc_columns[SC_COLUMN_COUNT];

/* Appends a field as the cell of a table. */
void sc_row_print(const sc_row *row, const sc_column *column, sc_buffer *text);

/* sc_row_set_number sets an integer or a decimal. sc_row_scan reads a field of any other kind from text. */
shapecut_status sc_row_set_number(sc_row *row, const sc_column *column, double value);
shapecut_status sc_row_scan(sc_row *row, const sc_column *column, const char *text);

/* Sets the time of measurement to now, and rounds the numbers to what an export keeps of them. */
void sc_row_stamp(sc_row *row);

/* Copies as much as fits into an array, with control characters as spaces. */
#define SC_SET_TEXT(array, text) sc_set_text(array, sizeof(array), text)
void sc_set_text(char *array, size_t size, const char *text);

#endif
