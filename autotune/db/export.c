#include "autotune/db/export.h"

#include "autotune/db/variant.h"
#include "gen/support/table_reader.h"
#include "gen/support/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define BANNER "# shapecut tunings, version "

enum { TEXT_VERSION = 2, MOST_BYTES = 128 << 20, MOST_ROWS = 250000 };

/* An export holds only winners, and only failures have a reason. */
static bool is_exported(const sc_column *column) {
    return column->offset != offsetof(sc_row, result.reason);
}

/* With no row, the header. */
static void add_line(const sc_row *row, int columns, sc_buffer *text) {
    for (int i = 0; i < columns; i++) {
        if (!is_exported(&sc_columns[i]))
            continue;
        if (row)
            sc_row_print(row, &sc_columns[i], text);
        else
            sc_buffer_printf(text, "%s", sc_columns[i].name);
        sc_buffer_append(text, i + 1 < columns ? "\t" : "\n", 1);
    }
}

/* Version 1 is written unless a row has a context, so that earlier releases can read the file. */
shapecut_status sc_export(sc_database *database, sc_filter filter, sc_buffer *text) {
    sc_rows rows = {0};
    const shapecut_status status = sc_database_read(database, SC_WINNERS, filter, &rows);
    bool has_contexts = false;
    for (size_t i = 0; i < rows.count; i++)
        has_contexts = has_contexts || *rows.items[i].context.text;
    const int columns = has_contexts ? SC_COLUMN_COUNT : SC_VERSION_1_COLUMN_COUNT;
    sc_buffer_printf(text, BANNER "%d\n", has_contexts ? TEXT_VERSION : 1);
    add_line(NULL, columns, text);
    for (size_t i = 0; i < rows.count; i++)
        add_line(&rows.items[i], columns, text);
    free(rows.items);
    return status;
}

static shapecut_status scan_cell(const sc_table_reader *table, const sc_column *column, sc_row *row) {
    if (column->kind != SC_INTEGER && column->kind != SC_DECIMAL)
        return sc_row_scan(row, column, sc_table_reader_cell(table, column->name));
    double number = 0;
    SC_TRY(sc_table_reader_number(table, column->name, &number));
    return sc_row_set_number(row, column, number);
}

static void lower(char *text) {
    for (; *text; text++)
        *text = (char)tolower((unsigned char)*text);
}

static shapecut_status import_row(void *database, const sc_table_reader *table) {
    sc_row row = {0};
    for (int i = 0; i < SC_COLUMN_COUNT; i++)
        if (is_exported(&sc_columns[i]))
            SC_TRY(scan_cell(table, &sc_columns[i], &row));
    lower(row.variant);
    lower(row.arch);
    lower(row.context.text);
    sc_problem problem;
    SC_TRY(sc_problem_parse(row.problem, &problem));
    SC_SET_TEXT(row.problem, sc_problem_spell(&problem).text);
    sc_variant variant;
    SC_TRY(sc_variant_parse(row.variant, &variant));
    if (!*row.arch || !*row.device)
        return sc_invalid("%s is empty", *row.arch ? "device" : "arch");
    if (row.result.verdict != SC_SETTLED && row.result.verdict != SC_PARTIAL)
        return sc_invalid("status is '%s', but a winner is settled or partial",
                          sc_verdict_name(row.result.verdict));
    return sc_database_merge(database, SC_WINNERS, &row);
}

/* Files that were joined have a banner each, and one that went through `grep` or a script may have none. */
static shapecut_status check_versions(const char *path, const char *text) {
    for (const char *at = text; at && (at = strstr(at, BANNER)); at++) {
        const char *version = at + strlen(BANNER);
        const long number = strtol(version, NULL, 10);
        if (number < 1 || number > TEXT_VERSION)
            return sc_invalid(
                "%s:%zu: the tunings have version %.*s, but this shapecut reads up to version %d", path,
                sc_text_line(text, at), (int)strspn(version, "0123456789"), version, TEXT_VERSION);
    }
    return SHAPECUT_OK;
}

/* The version is checked before the header, since a later version may have other columns. */
static shapecut_status import_table(sc_database *database, sc_table_reader *table) {
    const shapecut_status opened = sc_table_reader_open(table);
    SC_TRY(check_versions(table->path, table->text.data));
    SC_TRY(opened);
    SC_TRY(sc_database_begin(database));
    return sc_database_end(database, sc_table_reader_rows(table, import_row));
}

shapecut_status sc_import(sc_database *database, const char *path) {
    const char *titles[SC_COLUMN_COUNT + 1] = {0};
    for (int i = 0, count = 0; i < SC_VERSION_1_COLUMN_COUNT; i++)
        if (is_exported(&sc_columns[i]))
            titles[count++] = sc_columns[i].name;
    const sc_table_kind kind = {"an export of tunings", "the columns problem and variant", MOST_BYTES,
                                MOST_ROWS, .required = titles};
    sc_table_reader table = {.kind = &kind, .path = path, .state = database};
    const shapecut_status status = import_table(database, &table);
    sc_table_reader_close(&table);
    return status;
}

static bool starts_as_sqlite(const char *path) {
    static const char magic[] = "SQLite format 3";
    char start[sizeof magic] = "";
    FILE *file = fopen(path, "rbe");
    if (!file)
        return false;
    const size_t got = fread(start, 1, sizeof start, file);
    fclose(file);
    return memcmp(start, magic, got) == 0;
}

shapecut_status sc_database_open_any(const char *path, sc_database **database) {
    struct stat about;
    *database = NULL;
    if (stat(path, &about) != 0)
        return sc_invalid("%s: %s", path, strerror(errno));
    if (S_ISREG(about.st_mode) && starts_as_sqlite(path))
        return sc_database_open(path, false, database);
    SC_TRY(sc_database_open(NULL, true, database));
    const shapecut_status status = sc_import(*database, path);
    if (status != SHAPECUT_OK) {
        sc_database_close(*database);
        *database = NULL;
    }
    return status;
}
