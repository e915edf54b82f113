/* Trials and winners in SQLite. Any number of processes may share a file, and die at any moment. */
#ifndef SC_DATABASE_H
#define SC_DATABASE_H

#include "autotune/db/row.h"

typedef struct sc_database sc_database;

/* A winner is keyed by problem, architecture, device and context; a trial by its variant too. */
typedef enum { SC_TRIALS, SC_WINNERS, SC_TABLE_COUNT } sc_table;

/* A NULL path gives an empty database in memory. With `create` the file is opened for writing: it is made if
 * need be, and one of an earlier version is upgraded. Without it, the file must exist, and is left as it is.
 */
shapecut_status sc_database_open(const char *path, bool create, sc_database **database);
void sc_database_close(sc_database *database); /* NULL is allowed */

/* The user's own database, which need not exist yet. The caller frees the path. */
shapecut_status sc_database_default_path(char **path);

/* Writes happen between these two. The end commits if `status` is SHAPECUT_OK, and otherwise passes it on. */
shapecut_status sc_database_begin(sc_database *database);
shapecut_status sc_database_end(sc_database *database, shapecut_status status);

/* Replaces the row with the row's key, and dates it after that row whatever the clocks say. */
shapecut_status sc_database_put(sc_database *database, sc_table table, const sc_row *row);

/* Keeps the later of the two rows. All other columns break ties, so the order of merges never matters. */
shapecut_status sc_database_merge(sc_database *database, sc_table table, const sc_row *row);

shapecut_status sc_database_remove(sc_database *database, sc_table table, const sc_row *row);

/* Gives the space of removed rows back. Not inside a transaction. */
shapecut_status sc_database_compact(sc_database *database);

/* Reads the whole file, and refuses it if its pages or its index disagree with each other. */
shapecut_status sc_database_verify(sc_database *database);

/* NULL matches anything. */
typedef struct {
    const char *problem, *arch, *device, *context;
} sc_filter;

typedef shapecut_status (*sc_visitor)(void *state, const sc_row *row);

/* In the order of the keys. Stops at the visitor's first failure. */
shapecut_status sc_database_visit(sc_database *database, sc_table table, sc_filter filter, sc_visitor visit,
                                  void *state);
shapecut_status sc_database_read(sc_database *database, sc_table table, sc_filter filter, sc_rows *rows);

#endif
