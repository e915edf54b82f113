/* Opens, creates and upgrades the file. The journal is SQLite's default one: a write-ahead log needs shared
 * memory, which machines that share a file system do not have. */
#include "autotune/db/connection.h"

#include "gen/support/overwrite.h"

#include <stdlib.h>
#include <sys/stat.h>

enum {
    APPLICATION_ID = 0x73637574, /* "scut" */
    SCHEMA_VERSION = 2,
    PATIENCE_MS = 120000,    /* for another process's transaction */
    OLDEST_SQLITE = 3031000, /* the first with all the settings of `connect_to` */
    LONGEST_ROW = 1 << 20,
};

static shapecut_status create_tables(const sc_database *database) {
    static const char *const types[] = {[SC_TEXT] = "TEXT",
                                        [SC_INTEGER] = "INTEGER",
                                        [SC_DECIMAL] = "REAL",
                                        [SC_MOMENT] = "INTEGER",
                                        [SC_VERDICT] = "TEXT"};
    sc_buffer text = {0};
    for (sc_table table = 0; table < SC_TABLE_COUNT; table++) {
        sc_buffer_printf(&text, "CREATE TABLE %s (", sc_tables[table].name);
        for (int i = 0; i < SC_COLUMN_COUNT; i++)
            sc_buffer_printf(&text, "%s %s NOT NULL, ", sc_columns[i].name, types[sc_columns[i].kind]);
        sc_buffer_printf(&text, "PRIMARY KEY (%s));", sc_tables[table].key);
    }
    sc_buffer_printf(&text, "PRAGMA application_id = %d; PRAGMA user_version = %d", APPLICATION_ID,
                     SCHEMA_VERSION);
    const shapecut_status status = sc_sql_execute(database, text.data);
    sc_buffer_free(&text);
    return status;
}

/* A table's key cannot be altered, so the rows move to new tables, where they have the empty context. */
static shapecut_status upgrade_version_1(sc_database *database) {
    SC_TRY(sc_database_verify(database));
    SC_TRY(sc_sql_execute(
        database, "ALTER TABLE trials RENAME TO old_trials; ALTER TABLE winners RENAME TO old_winners"));
    SC_TRY(create_tables(database));
    char *columns = sc_sql_columns("", SC_VERSION_1_COLUMN_COUNT);
    sc_buffer text = {0};
    for (sc_table table = 0; table < SC_TABLE_COUNT; table++) {
        const char *name = sc_tables[table].name;
        sc_buffer_printf(&text, "INSERT INTO %s SELECT %s, '' FROM old_%s; DROP TABLE old_%s;", name, columns,
                         name, name);
    }
    const shapecut_status status = sc_sql_execute(database, text.data);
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
    SC_TRY(sc_sql_check(database, sqlite3_prepare_v2(database->sql, query, -1, &statement, NULL)));
    int code = sqlite3_step(statement);
    if (code == SQLITE_ROW && /* while the statement still holds its lock */
        ends_within_a_page(database, sqlite3_column_int64(statement, 3), sqlite3_column_int64(statement, 4)))
        code = SQLITE_CORRUPT;
    const shapecut_status status = sc_sql_check(database, code);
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
    SC_TRY(sc_sql_check(database, code));
    for (size_t i = 0; i < SC_COUNT(settings); i++)
        SC_TRY(sc_sql_check(database,
                            sqlite3_db_config(database->sql, settings[i][0], settings[i][1], (int *)NULL)));
    sqlite3_limit(database->sql, SQLITE_LIMIT_LENGTH, LONGEST_ROW);
    return sc_sql_check(database, sqlite3_busy_timeout(database->sql, PATIENCE_MS));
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
        status = sc_sql_check(database, code);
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
        for (sc_statement kind = 0; kind < SC_STATEMENT_COUNT; kind++)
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
