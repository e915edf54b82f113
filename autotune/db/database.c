/* Transactions and rows. database_file.c opens and closes. */
#include "autotune/db/connection.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

const sc_table_key sc_tables[SC_TABLE_COUNT] = {
    [SC_TRIALS] = {"trials", "problem, arch, device, context, variant",
                   ":problem, :arch, :device, :context, :variant"},
    [SC_WINNERS] = {"winners", "problem, arch, device, context", ":problem, :arch, :device, :context"},
};

shapecut_status sc_sql_check(const sc_database *database, int code) {
    if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE)
        return SHAPECUT_OK;
    if (code == SQLITE_NOMEM)
        return sc_no_memory();
    if (code == SQLITE_NOTADB)
        return sc_invalid(
            "%s: this is not a tuning database; 'shapecut db import' reads exported text into one",
            database->path);
    if (code == SQLITE_CORRUPT || code == SQLITE_TOOBIG)
        return sc_invalid("%s: the database is damaged or cut short", database->path);
    if (code == SQLITE_ERROR) /* our statements are sound, so the tables are not ours */
        return sc_invalid("%s: the database has been altered: %s", database->path,
                          sqlite3_errmsg(database->sql));
    const int cause =
        code == SQLITE_CANTOPEN || code == SQLITE_IOERR ? sqlite3_system_errno(database->sql) : 0;
    return sc_fail(SHAPECUT_ERROR_IO, "%s: %s%s%s", database->path, sqlite3_errmsg(database->sql),
                   cause ? ": " : "", cause ? strerror(cause) : "");
}

shapecut_status sc_sql_execute(const sc_database *database, const char *text) {
    return sc_sql_check(database, sqlite3_exec(database->sql, text, NULL, NULL, NULL));
}

shapecut_status sc_database_begin(sc_database *database) {
    return sc_sql_execute(database, "BEGIN IMMEDIATE");
}

shapecut_status sc_database_end(sc_database *database, shapecut_status status) {
    if (status == SHAPECUT_OK)
        status = sc_sql_execute(database, "COMMIT");
    if (status != SHAPECUT_OK)
        sqlite3_exec(database->sql, "ROLLBACK", NULL, NULL, NULL);
    return status;
}

shapecut_status sc_database_compact(sc_database *database) {
    return sc_sql_execute(database, "VACUUM");
}

shapecut_status sc_database_verify(sc_database *database) {
    sqlite3_stmt *statement = NULL;
    SC_TRY(sc_sql_check(
        database, sqlite3_prepare_v2(database->sql, "PRAGMA integrity_check(1)", -1, &statement, NULL)));
    int code = sqlite3_step(statement);
    if (code == SQLITE_ROW && sqlite3_stricmp((const char *)sqlite3_column_text(statement, 0), "ok") != 0)
        code = SQLITE_CORRUPT;
    const shapecut_status status = sc_sql_check(database, code);
    sqlite3_finalize(statement);
    return status;
}

char *sc_sql_columns(const char *prefix, int count) {
    sc_buffer list = {0};
    for (int i = 0; i < count; i++)
        sc_buffer_printf(&list, "%s%s%s", i ? ", " : "", prefix, sc_columns[i].name);
    return list.data;
}

static char *spell_statement(sc_table table, sc_statement kind) {
    const char *name = sc_tables[table].name, *key = sc_tables[table].key;
    char *columns = sc_sql_columns("", SC_COLUMN_COUNT), *values = sc_sql_columns(":", SC_COLUMN_COUNT);
    sc_buffer text = {0};
    if (kind == SC_PUT || kind == SC_MERGE)
        sc_buffer_printf(&text, "INSERT INTO %s (%s) VALUES (%s) ON CONFLICT (%s) DO UPDATE SET (%s) = (%s)",
                         name, columns, values, key, columns, values);
    if (kind == SC_PUT) /* of two assignments to a column, the last counts */
        sc_buffer_printf(&text, ", measured = max(:measured, measured + 1)");
    if (kind == SC_MERGE)
        sc_buffer_printf(&text, " WHERE (:measured, %s) > (measured, %s)", values, columns);
    if (kind == SC_REMOVE)
        sc_buffer_printf(&text, "DELETE FROM %s WHERE (%s) = (%s)", name, key,
                         sc_tables[table].key_parameters);
    if (kind == SC_SELECT_ALL || kind == SC_SELECT_PROBLEM)
        sc_buffer_printf(
            &text,
            "SELECT %s FROM %s WHERE %s (?2 IS NULL OR arch = ?2) AND (?3 IS NULL OR device = ?3) "
            "AND (?4 IS NULL OR context = ?4) ORDER BY %s",
            columns, name, kind == SC_SELECT_PROBLEM ? "problem = ?1 AND" : "", key);
    free(columns);
    free(values);
    return text.data;
}

static shapecut_status prepare(sc_database *database, sc_table table, sc_statement kind,
                               sqlite3_stmt **statement) {
    sqlite3_stmt **kept = &database->statements[table][kind];
    int code = SQLITE_OK;
    if (!*kept) {
        char *text = spell_statement(table, kind);
        code = sqlite3_prepare_v2(database->sql, text, -1, kept, NULL);
        free(text);
    }
    *statement = *kept;
    return sc_sql_check(database, code);
}

static int bind_field(sqlite3_stmt *statement, int index, const sc_column *column, const sc_row *row) {
    const void *field = (const char *)row + column->offset;
    if (column->kind == SC_TEXT)
        return sqlite3_bind_text(statement, index, field, -1, SQLITE_STATIC);
    if (column->kind == SC_VERDICT)
        return sqlite3_bind_text(statement, index, sc_verdict_name(*(const sc_verdict *)field), -1,
                                 SQLITE_STATIC);
    if (column->kind == SC_DECIMAL)
        return sqlite3_bind_double(statement, index, *(const double *)field);
    return sqlite3_bind_int64(statement, index, *(const int64_t *)field);
}

/* Text that is bound without a copy must last until it is unbound, which resetting does not do. */
static void release(sqlite3_stmt *statement) {
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
}

static shapecut_status change(sc_database *database, sc_table table, sc_statement kind, const sc_row *row) {
    sqlite3_stmt *statement = NULL;
    SC_TRY(prepare(database, table, kind, &statement));
    int code = SQLITE_OK;
    for (int index = 1; code == SQLITE_OK && index <= sqlite3_bind_parameter_count(statement); index++) {
        const sc_column *column = sc_columns;
        while (strcmp(column->name, sqlite3_bind_parameter_name(statement, index) + 1) != 0)
            column++;
        code = bind_field(statement, index, column, row);
    }
    const shapecut_status status = sc_sql_check(database, code == SQLITE_OK ? sqlite3_step(statement) : code);
    release(statement);
    return status;
}

shapecut_status sc_database_put(sc_database *database, sc_table table, const sc_row *row) {
    return change(database, table, SC_PUT, row);
}

shapecut_status sc_database_merge(sc_database *database, sc_table table, const sc_row *row) {
    return change(database, table, SC_MERGE, row);
}

shapecut_status sc_database_remove(sc_database *database, sc_table table, const sc_row *row) {
    return change(database, table, SC_REMOVE, row);
}

/* A column's declared type does not bind SQLite, so any cell may hold anything. */
static shapecut_status read_cell(sqlite3_stmt *statement, int index, sc_row *row) {
    const sc_column *column = &sc_columns[index];
    void *field = (char *)row + column->offset;
    const int type = sqlite3_column_type(statement, index);
    if (column->kind == SC_TEXT || column->kind == SC_VERDICT) {
        if (type != SQLITE_TEXT)
            return sc_invalid("%s is not text", column->name);
        return sc_row_scan(row, column, sc_needed((void *)sqlite3_column_text(statement, index)));
    }
    const double value = sqlite3_column_double(statement, index);
    const double most = column->kind == SC_INTEGER  ? UINT32_MAX
                        : column->kind == SC_MOMENT ? SC_LAST_MOMENT
                                                    : DBL_MAX;
    if (type != (column->kind == SC_DECIMAL ? SQLITE_FLOAT : SQLITE_INTEGER) ||
        !(value >= 0 && value <= most))
        return sc_invalid("%s is not a number from 0 to %g", column->name, most);
    if (column->kind == SC_DECIMAL)
        *(double *)field = value;
    else
        *(int64_t *)field = (int64_t)value;
    return SHAPECUT_OK;
}

static shapecut_status read_row(const sc_database *database, sqlite3_stmt *statement, sc_row *row) {
    for (int i = 0; i < SC_COLUMN_COUNT; i++)
        if (read_cell(statement, i, row) != SHAPECUT_OK)
            return sc_fail_at(SHAPECUT_ERROR_INVALID, "%s: a row is damaged", database->path);
    return SHAPECUT_OK;
}

shapecut_status sc_database_visit(sc_database *database, sc_table table, sc_filter filter, sc_visitor visit,
                                  void *state) {
    sqlite3_stmt *statement = NULL;
    SC_TRY(prepare(database, table, filter.problem ? SC_SELECT_PROBLEM : SC_SELECT_ALL, &statement));
    const char *const wanted[] = {filter.problem, filter.arch, filter.device, filter.context};
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < SC_COUNT(wanted); i++)
        status =
            sc_sql_check(database, sqlite3_bind_text(statement, (int)i + 1, wanted[i], -1, SQLITE_STATIC));
    int code = SQLITE_OK;
    sc_row row = {0};
    while (status == SHAPECUT_OK && (code = sqlite3_step(statement)) == SQLITE_ROW) {
        status = read_row(database, statement, &row);
        if (status == SHAPECUT_OK)
            status = visit(state, &row);
    }
    if (status == SHAPECUT_OK)
        status = sc_sql_check(database, code);
    release(statement);
    return status;
}

static shapecut_status collect(void *state, const sc_row *row) {
    sc_rows *rows = state;
    *SC_PUSH(rows) = *row;
    return SHAPECUT_OK;
}

shapecut_status sc_database_read(sc_database *database, sc_table table, sc_filter filter, sc_rows *rows) {
    return sc_database_visit(database, table, filter, collect, rows);
}
