/* Reads every table that users give the tool: shape lists, exported tunings and tables of times. A table has
 * named columns, and may be in any of the forms of csv.h and text.h. A title above the header, comments and
 * empty rows are passed over. A later header replaces the first, so that files can be joined. */
#ifndef SC_TABLE_READER_H
#define SC_TABLE_READER_H

#include "gen/support/csv.h"

typedef struct sc_table_reader sc_table_reader;

/* Receives the reader at a header or a row. The reader puts "file:line" before a failure's message. */
typedef shapecut_status (*sc_table_visitor)(void *state, const sc_table_reader *table);

typedef struct {
    const char *what;   /* for messages: "a table of times" */
    const char *header; /* for messages: "the columns format and n" */
    size_t most_bytes, most_rows;

    /* The titles that a header must have, ending with NULL. A row with the first and another is a header. */
    const char *const *required;

    /* A table whose titles are not fixed has these instead. */
    bool (*is_header)(void *state, const sc_strings *cells);
    sc_table_visitor take_header;
} sc_table_kind;

/* Starts as {.kind, .path, .state}. */
struct sc_table_reader {
    const sc_table_kind *kind;
    const char *path;
    void *state; /* for the callbacks */
    sc_buffer text;
    sc_csv csv;
    size_t line; /* of the present row */
    sc_strings titles, cells;
};

/* Both read up to and including the header: of the file at `path`, or of bytes that `path` only names. Call
 * sc_table_reader_close whatever they return. */
shapecut_status sc_table_reader_open(sc_table_reader *table);
shapecut_status sc_table_reader_open_bytes(sc_table_reader *table, const char *bytes, size_t size);
void sc_table_reader_close(sc_table_reader *table);

/* Calls `take` for each row of data. */
shapecut_status sc_table_reader_rows(sc_table_reader *table, sc_table_visitor take);

/* "Batch Size" and "batchsize" are both "batch_size". */
bool sc_table_same_title(const char *a, const char *b);

bool sc_table_reader_has(const sc_table_reader *table, const char *title);

/* A cell of the present row, by its title or by its column from 0. It is empty if there is no such cell. */
const char *sc_table_reader_cell(const sc_table_reader *table, const char *title);
const char *sc_table_reader_cell_at(const sc_table_reader *table, size_t column);

/* A finite number, with a point or, where that is certain, a comma as its decimal mark. */
shapecut_status sc_table_reader_number(const sc_table_reader *table, const char *title, double *number);

#endif
