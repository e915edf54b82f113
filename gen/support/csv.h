/* The records of a CSV file, as spreadsheets save them and people type them. */
#ifndef SC_CSV_H
#define SC_CSV_H

#include "gen/support/buffer.h"

#include <stdbool.h>

enum { SC_CSV_MOST_CELLS = 16384 }; /* as many as a spreadsheet has columns */

#define SC_CSV_SEPARATORS ",;\t|"

typedef struct {
    const char *at; /* in the text of text.h; at its NUL when all is read */
    size_t line;    /* of `at`, from 1 */
    char separator;
} sc_csv;

typedef bool (*sc_csv_judge)(const void *state, const sc_strings *cells);

/* Starts `csv` at the header, past any title, and with the header's separator. */
bool sc_csv_find_header(const char *text, sc_csv_judge is_header, const void *state, sc_csv *csv);

/* Refuses more rows than these and a header, before any memory is spent on them. `what` is "a shape list". */
shapecut_status sc_csv_check_length(const char *file_name, const char *text, const char *what,
                                    size_t most_rows);

/* Appends the cells of one record, unquoted and trimmed, with control characters as spaces. */
shapecut_status sc_csv_read(sc_csv *csv, sc_strings *cells);
void sc_csv_skip_line(sc_csv *csv);

/* Whether the next line starts with '#'. */
bool sc_csv_at_comment(const sc_csv *csv);

/* "Batch Size" and "batchsize" are both "batch_size". */
bool sc_csv_same_title(const char *a, const char *b);

/* Whether a record is empty, or a comment that a spreadsheet has put quotes around. */
bool sc_csv_says_nothing(const sc_strings *cells);

/* Refuses a record that has something beyond the header's last column. */
shapecut_status sc_csv_check_width(const sc_strings *cells, size_t width);

/* Appends a cell, fit for any separator. A spreadsheet would run text that starts like a formula, so that
 * gets an apostrophe, which sc_csv_unguarded takes off again. */
void sc_csv_write(sc_buffer *out, const char *text);
const char *sc_csv_unguarded(const char *cell);

#endif
