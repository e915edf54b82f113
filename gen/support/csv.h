/* The syntax of CSV, as spreadsheets save it and people type it. table_reader.h reads whole tables. */
#ifndef SC_CSV_H
#define SC_CSV_H

#include "gen/support/buffer.h"

#include <stdbool.h>

enum { SC_CSV_MOST_CELLS = 16384 }; /* as many as a spreadsheet has columns */

#define SC_CSV_SEPARATORS ",;\t|"

typedef struct {
    const char *at; /* in text that text.h has decoded; at its NUL when all is read */
    size_t line;    /* of `at`, from 1 */
    char separator;
} sc_csv;

/* Appends the cells of one row, unquoted and trimmed, with control characters as spaces. */
shapecut_status sc_csv_read(sc_csv *csv, sc_strings *cells);
void sc_csv_skip_line(sc_csv *csv);

/* Whether the next line starts with '#'. */
bool sc_csv_at_comment(const sc_csv *csv);

/* Appends a cell, fit for any separator. A spreadsheet would run text that starts like a formula, so that
 * gets an apostrophe, which sc_csv_unguarded takes off again. */
void sc_csv_write(sc_buffer *out, const char *text);
const char *sc_csv_unguarded(const char *cell);

#endif
