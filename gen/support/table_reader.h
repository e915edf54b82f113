/* Reads a table with named columns, in any of the forms of csv.h. Titles above the header, comments and empty
 * rows are passed over, and a later header replaces the first, so that files can be joined. */
#ifndef SC_TABLE_READER_H
#define SC_TABLE_READER_H

#include "gen/support/csv.h"

typedef struct {
    const char *what;            /* for messages: "a table of times" */
    const char *const *required; /* titles, ending with NULL. The header is the row that has the first. */
    size_t most_bytes, most_rows;
} sc_table_kind;

/* Starts as {0}. */
typedef struct {
    const sc_table_kind *kind;
    const char *path;
    sc_buffer text;
    sc_csv csv;
    size_t line; /* of the row at hand */
    sc_strings titles, cells;
} sc_table_reader;

/* Reads up to and including the header. Call sc_table_reader_close whatever this returns. */
shapecut_status sc_table_reader_open(const char *path, const sc_table_kind *kind, sc_table_reader *table);
void sc_table_reader_close(sc_table_reader *table);

/* Calls `take` for each row, and puts "file:line" before its failure. */
shapecut_status sc_table_reader_rows(sc_table_reader *table,
                                     shapecut_status (*take)(void *state, const sc_table_reader *row),
                                     void *state);

/* Titles match as sc_csv_same_title says. A cell is empty if the row or the header lacks it. */
bool sc_table_reader_has(const sc_table_reader *table, const char *title);
const char *sc_table_reader_cell(const sc_table_reader *table, const char *title);

/* A finite number, with a point or, where that is certain, a comma as its decimal mark. */
shapecut_status sc_table_reader_number(const sc_table_reader *table, const char *title, double *number);

#endif
