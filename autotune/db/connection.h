/* What database.c and database_file.c share. */
#ifndef SC_CONNECTION_H
#define SC_CONNECTION_H

#include "autotune/db/database.h"

#include <sqlite3.h>

typedef enum {
    SC_PUT,
    SC_MERGE,
    SC_REMOVE,
    SC_SELECT_ALL,
    SC_SELECT_PROBLEM,
    SC_STATEMENT_COUNT
} sc_statement;

struct sc_database {
    sqlite3 *sql;
    char *path;
    sqlite3_stmt *statements[SC_TABLE_COUNT][SC_STATEMENT_COUNT]; /* prepared at their first use */
};

typedef struct {
    const char *name, *key, *key_parameters;
} sc_table_key;

extern const sc_table_key sc_tables[SC_TABLE_COUNT];

/* Turns SQLite's result code into a status, with a message that names the file. */
shapecut_status sc_sql_check(const sc_database *database, int code);
shapecut_status sc_sql_execute(const sc_database *database, const char *text);

/* The names of the first `count` columns, each after the prefix, with commas between them. The caller frees
 * it. */
char *sc_sql_columns(const char *prefix, int count);

#endif
