/* The journal is SQLite's default one: a write-ahead log needs shared memory, which machines that share a
 * file system do not have. */
#include "autotune/db/database.h"

#include "gen/support/overwrite.h"

#include <float.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    APPLICATION_ID = 0x73637574, /* "scut" */
    SCHEMA_VERSION = 2,
    PATIENCE_MS = 120000,    /* for another process's transaction */
    OLDEST_SQLITE = 3031000, /* the first with all the settings of `connect_to` */
    LONGEST_ROW = 1 << 20,
};

typedef enum { PUT, MERGE, REMOVE, SELECT_ALL, SELECT_PROBLEM, STATEMENT_COUNT } statement_kind;

struct sc_database {
    sqlite3 *sql;
    char *path;
    sqlite3_stmt *statements[SC_TABLE_COUNT][STATEMENT_COUNT]; /* prepared at their first use */
};

static const struct {
    const char *name, *key, *key_parameters;
} tables[SC_TABLE_COUNT] = {
    [SC_TRIALS] = {"trials", "problem, arch, device, context, variant",
                   ":problem, :arch, :device, :context, :variant"},
    [SC_WINNERS] = {"winners", "problem, arch, device, context", ":problem, :arch, :device, :context"},
};

static shapecut_status check(const sc_database *database, int code) {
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

static shapecut_status execute(const sc_database *database, const char *text) {
    return check(database, sqlite3_exec(database->sql, text, NULL, NULL, NULL));
}

shapecut_status sc_database_begin(sc_database *database) {
    return execute(database, "BEGIN IMMEDIATE");
}

shapecut_status sc_database_end(sc_database *database, shapecut_status status) {
    if (status == SHAPECUT_OK)
        status = execute(database, "COMMIT");
    if (status != SHAPECUT_OK)
        sqlite3_exec(database->sql, "ROLLBACK", NULL, NULL, NULL);
    return status;
}

shapecut_status sc_database_compact(sc_database *database) {
    return execute(database, "VACUUM");
}

shapecut_status sc_database_verify(sc_database *database) {
    sqlite3_stmt *statement = NULL;
    SC_TRY(check(database,
                 sqlite3_prepare_v2(database->sql, "PRAGMA integrity_check(1)", -1, &statement, NULL)));
    int code = sqlite3_step(statement);
    if (code == SQLITE_ROW && sqlite3_stricmp((const char *)sqlite3_column_text(statement, 0), "ok") != 0)
        code = SQLITE_CORRUPT;
    const shapecut_status status = check(database, code);
    sqlite3_finalize(statement);
    return status;
}

static char *list_columns(const char *prefix, int count) {
    sc_buffer list = {0};
    for (int i = 0; i < count; i++)
        sc_buffer_printf(&list, "%s%s%s", i ? ", " : "", prefix, sc_columns[i].name);
    return list.data;
}

static shapecut_status create_tables(const sc_database *database) {
    static const char *const types[] = {[SC_TEXT] = "TEXT",
                                        [SC_INTEGER] = "INTEGER",
                                        [SC_DECIMAL] = "REAL",
                                        [SC_MOMENT] = "INTEGER",
                                        [SC_VERDICT] = "TEXT"};
    sc_buffer text = {0};
    for (sc_table table = 0; table < SC_TABLE_COUNT; table++) {
        sc_buffer_printf(&text, "CREATE TABLE %s (", tables[table].name);
        for (int i = 0; i < SC_COLUMN_COUNT; i++)
            sc_buffer_printf(&text, "%s %s NOT NULL, ", sc_columns[i].name, types[sc_columns[i].kind]);
        sc_buffer_printf(&text, "PRIMARY KEY (%s));", tables[table].key);
    }
    sc_buffer_printf(&text, "PRAGMA application_id = %d; PRAGMA user_version = %d", APPLICATION_ID,
                     SCHEMA_VERSION);
    const shapecut_status status = execute(database, text.data);
    sc_buffer_free(&text);
    return status;
}

/* A table's key cannot be altered, so the rows move to new tables, where they have the empty context. */
static shapecut_status upgrade_version_1(sc_database *database) {
    SC_TRY(sc_database_verify(database));
    SC_TRY(execute(database,
                   "ALTER TABLE trials RENAME TO old_trials; ALTER TABLE winners RENAME TO old_winners"));
    SC_TRY(create_tables(database));
    char *columns = list_columns("", SC_VERSION_1_COLUMN_COUNT);
    sc_buffer text = {0};
    for (sc_table table = 0; table < SC_TABLE_COUNT; table++) {
        const char *name = tables[table].name;
        sc_buffer_printf(&text, "INSERT INTO %s SELECT %s, '' FROM old_%s; DROP TABLE old_%s;", name, columns,
                         name, name);
    }
    const shapecut_status status = execute(database, text.data);
    sc_buffer_free(&text);
    free(columns);
    return status;
}

/* SQLite notices missing pages, but reads the missing end of the last page as zeros. */
static bool ends_within_a_page(const sc_database *database, int64_t pages, int64_t page_bytes) {
    struct stat about;
    const char *file = sqlite3_db_filename(database->sql, "main");
    return file && stat(file, &about) == 0 && about.st_size % page_bytes &&
           (!pages || about.st_size < pages * page_bytes);
}

/* The version is 0 for a blank file. A file is blank when it is new, or when the process that made it died
 * before the first commit. */
static shapecut_status identify(const sc_database *database, int *version) {
    static const char query[] =
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master), page_count, page_size "
        "FROM pragma_application_id, pragma_user_version, pragma_page_count, pragma_page_size";
    sqlite3_stmt *statement = NULL;
    SC_TRY(check(database, sqlite3_prepare_v2(database->sql, query, -1, &statement, NULL)));
    int code = sqlite3_step(statement);
    if (code == SQLITE_ROW && /* while the statement still holds its lock */
        ends_within_a_page(database, sqlite3_column_int64(statement, 3), sqlite3_column_int64(statement, 4)))
        code = SQLITE_CORRUPT;
    const shapecut_status status = check(database, code);
    const int application = code == SQLITE_ROW ? sqlite3_column_int(statement, 0) : 0;
    *version = code == SQLITE_ROW ? sqlite3_column_int(statement, 1) : 0;
    const bool blank = code == SQLITE_ROW && !application && !*version && !sqlite3_column_int(statement, 2);
    sqlite3_finalize(statement);
    if (status != SHAPECUT_OK || blank)
        return status;
    if (application != APPLICATION_ID)
        return sc_invalid("%s: this SQLite database belongs to another program", database->path);
    if (*version < 1 || *version > SCHEMA_VERSION)
        return sc_invalid(
            "%s: the database has version %d, but this shapecut reads up to version %d; use a later one",
            database->path, *version, SCHEMA_VERSION);
    return SHAPECUT_OK;
}

/* Another process may have got there first, so the version is read again under the lock. */
static shapecut_status bring_up_to_date(sc_database *database) {
    SC_TRY(sc_database_begin(database));
    int version = 0;
    shapecut_status status = identify(database, &version);
    if (status == SHAPECUT_OK && version < SCHEMA_VERSION)
        status = version ? upgrade_version_1(database) : create_tables(database);
    return sc_database_end(database, status);
}

/* People pass databases around, so one may not bring SQL of its own, in views or triggers. */
static shapecut_status connect_to(sc_database *database, const char *path, bool create) {
    static const int settings[][2] = {{SQLITE_DBCONFIG_DEFENSIVE, 1},
                                      {SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0},
                                      {SQLITE_DBCONFIG_ENABLE_TRIGGER, 0},
                                      {SQLITE_DBCONFIG_ENABLE_VIEW, 0}};
    if (sqlite3_libversion_number() < OLDEST_SQLITE)
        return sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "SQLite %s is too old: shapecut needs 3.31",
                       sqlite3_libversion());
    /* SQLite gives names such as ":memory:" and "file:x" meanings of their own. */
    char *name = path ? sc_sprintf("%s%s", *path == '/' ? "" : "./", path) : sc_sprintf(":memory:");
    const int code = sqlite3_open_v2(name, &database->sql,
                                     SQLITE_OPEN_READWRITE | (create ? SQLITE_OPEN_CREATE : 0), NULL);
    free(name);
    SC_TRY(check(database, code));
    for (size_t i = 0; i < SC_COUNT(settings); i++)
        SC_TRY(
            check(database, sqlite3_db_config(database->sql, settings[i][0], settings[i][1], (int *)NULL)));
    sqlite3_limit(database->sql, SQLITE_LIMIT_LENGTH, LONGEST_ROW);
    return check(database, sqlite3_busy_timeout(database->sql, PATIENCE_MS));
}

/* Replaces the connection to a file with one to a copy of it in memory. */
static shapecut_status copy_to_memory(sc_database *database) {
    sqlite3 *file = database->sql;
    database->sql = NULL;
    shapecut_status status = connect_to(database, NULL, true);
    if (status == SHAPECUT_OK) {
        sqlite3_backup *copy = sqlite3_backup_init(database->sql, "main", file, "main");
        const int code = copy ? sqlite3_backup_step(copy, -1) : sqlite3_errcode(database->sql);
        sqlite3_backup_finish(copy);
        status = check(database, code);
    }
    sqlite3_close(file);
    return status;
}

/* Even a reader asks for write access, which it needs to roll back what a killed writer left. Without the
 * right to write, SQLite opens the file for reading and says nothing. */
static shapecut_status attach(sc_database *database, const char *path, bool create) {
    SC_TRY(connect_to(database, path, create));
    if (create && sqlite3_db_readonly(database->sql, "main") == 1)
        return sc_invalid("%s: the database cannot be written", database->path);
    int version = 0;
    SC_TRY(identify(database, &version));
    if (version == SCHEMA_VERSION)
        return SHAPECUT_OK;
    if (path && !create)
        SC_TRY(copy_to_memory(database));
    return bring_up_to_date(database);
}

shapecut_status sc_database_open(const char *path, bool create, sc_database **database) {
    *database = sc_allocate(1, sizeof **database);
    (*database)->path = sc_sprintf("%s", path ? path : "the tunings in memory");
    if (path)
        sc_protect_input(path);
    const shapecut_status status = attach(*database, path, create);
    if (status != SHAPECUT_OK) {
        sc_database_close(*database);
        *database = NULL;
    }
    return status;
}

void sc_database_close(sc_database *database) {
    if (!database)
        return;
    for (sc_table table = 0; table < SC_TABLE_COUNT; table++)
        for (statement_kind kind = 0; kind < STATEMENT_COUNT; kind++)
            sqlite3_finalize(database->statements[table][kind]);
    sqlite3_close(database->sql);
    free(database->path);
    free(database);
}

shapecut_status sc_database_default_path(char **path) {
    const char *data = getenv("XDG_DATA_HOME"), *home = getenv("HOME");
    if (data && *data == '/')
        *path = sc_sprintf("%s/shapecut/tunings.db", data);
    else if (home && *home)
        *path = sc_sprintf("%s/.local/share/shapecut/tunings.db", home);
    else
        return sc_invalid("HOME is not set, so there is no default database; name one with --db");
    return SHAPECUT_OK;
}

static char *spell_statement(sc_table table, statement_kind kind) {
    const char *name = tables[table].name, *key = tables[table].key;
    char *columns = list_columns("", SC_COLUMN_COUNT), *values = list_columns(":", SC_COLUMN_COUNT);
    sc_buffer text = {0};
    if (kind == PUT || kind == MERGE)
        sc_buffer_printf(&text, "INSERT INTO %s (%s) VALUES (%s) ON CONFLICT (%s) DO UPDATE SET (%s) = (%s)",
                         name, columns, values, key, columns, values);
    if (kind == PUT) /* of two assignments to a column, the last counts */
        sc_buffer_printf(&text, ", measured = max(:measured, measured + 1)");
    if (kind == MERGE)
        sc_buffer_printf(&text, " WHERE (:measured, %s) > (measured, %s)", values, columns);
    if (kind == REMOVE)
        sc_buffer_printf(&text, "DELETE FROM %s WHERE (%s) = (%s)", name, key, tables[table].key_parameters);
    if (kind == SELECT_ALL || kind == SELECT_PROBLEM)
        sc_buffer_printf(
            &text,
            "SELECT %s FROM %s WHERE %s (?2 IS NULL OR arch = ?2) AND (?3 IS NULL OR device = ?3) "
            "AND (?4 IS NULL OR context = ?4) ORDER BY %s",
            columns, name, kind == SELECT_PROBLEM ? "problem = ?1 AND" : "", key);
    free(columns);
    free(values);
    return text.data;
}

static shapecut_status prepare(sc_database *database, sc_table table, statement_kind kind,
                               sqlite3_stmt **statement) {
    sqlite3_stmt **kept = &database->statements[table][kind];
    int code = SQLITE_OK;
    if (!*kept) {
        char *text = spell_statement(table, kind);
        code = sqlite3_prepare_v2(database->sql, text, -1, kept, NULL);
        free(text);
    }
    *statement = *kept;
    return check(database, code);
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

static shapecut_status change(sc_database *database, sc_table table, statement_kind kind, const sc_row *row) {
    sqlite3_stmt *statement = NULL;
    SC_TRY(prepare(database, table, kind, &statement));
    int code = SQLITE_OK;
    for (int index = 1; code == SQLITE_OK && index <= sqlite3_bind_parameter_count(statement); index++) {
        const sc_column *column = sc_columns;
        while (strcmp(column->name, sqlite3_bind_parameter_name(statement, index) + 1) != 0)
            column++;
        code = bind_field(statement, index, column, row);
    }
    const shapecut_status status = check(database, code == SQLITE_OK ? sqlite3_step(statement) : code);
    release(statement);
    return status;
}

shapecut_status sc_database_put(sc_database *database, sc_table table, const sc_row *row) {
    return change(database, table, PUT, row);
}

shapecut_status sc_database_merge(sc_database *database, sc_table table, const sc_row *row) {
    return change(database, table, MERGE, row);
}

shapecut_status sc_database_remove(sc_database *database, sc_table table, const sc_row *row) {
    return change(database, table, REMOVE, row);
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
    SC_TRY(prepare(database, table, filter.problem ? SELECT_PROBLEM : SELECT_ALL, &statement));
    const char *const wanted[] = {filter.problem, filter.arch, filter.device, filter.context};
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < SC_COUNT(wanted); i++)
        status = check(database, sqlite3_bind_text(statement, (int)i + 1, wanted[i], -1, SQLITE_STATIC));
    int code = SQLITE_OK;
    sc_row row = {0};
    while (status == SHAPECUT_OK && (code = sqlite3_step(statement)) == SQLITE_ROW) {
        status = read_row(database, statement, &row);
        if (status == SHAPECUT_OK)
            status = visit(state, &row);
    }
    if (status == SHAPECUT_OK)
        status = check(database, code);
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
