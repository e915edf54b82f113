#include "autotune/db/export.h"

#include "autotune/search/space.h"
#include "gen/support/table_reader.h"
#include "gen/support/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define BANNER "# shapecut tunings, version "

enum { TEXT_VERSION = 1, MOST_BYTES = 128 << 20, MOST_ROWS = 250000 };

/* Only failures have a reason, and none of them wins. */
static bool is_exported(const sc_column *column) {
    return column->offset != offsetof(sc_record, result.reason);
}

static shapecut_status export_row(void *text, const sc_record *record) {
    for (int i = 0; i < SC_COLUMN_COUNT; i++)
        if (is_exported(&sc_columns[i])) {
            sc_record_print(record, &sc_columns[i], text);
            sc_buffer_append(text, i + 1 < SC_COLUMN_COUNT ? "\t" : "\n", 1);
        }
    return SHAPECUT_OK;
}

shapecut_status sc_export(sc_database *database, sc_filter filter, sc_buffer *text) {
    sc_buffer_printf(text, BANNER "%d\n", TEXT_VERSION);
    for (int i = 0; i < SC_COLUMN_COUNT; i++)
        if (is_exported(&sc_columns[i]))
            sc_buffer_printf(text, "%s%c", sc_columns[i].name, i + 1 < SC_COLUMN_COUNT ? '\t' : '\n');
    return sc_database_visit(database, SC_WINNERS, filter, export_row, text);
}

static shapecut_status scan_cell(const sc_sheet *row, const sc_column *column, sc_record *record) {
    if (column->kind != SC_INTEGER && column->kind != SC_DECIMAL)
        return sc_record_scan(record, column, sc_sheet_cell(row, column->name));
    double number = 0;
    SC_TRY(sc_sheet_number(row, column->name, &number));
    return sc_record_set_number(record, column, number);
}

static void lower(char *text) {
    for (; *text; text++)
        *text = (char)tolower((unsigned char)*text);
}

static shapecut_status import_row(void *database, const sc_sheet *row) {
    sc_record record = {0};
    for (int i = 0; i < SC_COLUMN_COUNT; i++)
        if (is_exported(&sc_columns[i]))
            SC_TRY(scan_cell(row, &sc_columns[i], &record));
    lower(record.variant);
    lower(record.arch);
    sc_problem problem;
    SC_TRY(sc_problem_parse(record.problem, &problem));
    SC_SET_TEXT(record.problem, sc_problem_spell(&problem).text);
    sc_variant variant;
    SC_TRY(sc_variant_parse(record.variant, &variant));
    if (!*record.arch || !*record.device)
        return sc_invalid("%s is empty", *record.arch ? "device" : "arch");
    if (record.result.verdict != SC_SETTLED && record.result.verdict != SC_PARTIAL)
        return sc_invalid("status is '%s', but a winner is settled or partial",
                          sc_verdict_name(record.result.verdict));
    return sc_database_merge(database, SC_WINNERS, &record);
}

/* Files that were joined have a banner each, and one that went through `grep` or a script may have none. */
static shapecut_status check_versions(const char *path, const char *text) {
    for (const char *at = text; at && (at = strstr(at, BANNER)); at++) {
        const char *version = at + strlen(BANNER);
        if (strtol(version, NULL, 10) != TEXT_VERSION)
            return sc_invalid("%s:%zu: the tunings have version %.*s, but this shapecut reads version %d",
                              path, sc_text_line(text, at), (int)strspn(version, "0123456789"), version,
                              TEXT_VERSION);
    }
    return SHAPECUT_OK;
}

/* A later version's columns may be others, so its number is the first thing to complain of. */
static shapecut_status import_sheet(sc_database *database, const char *path, const sc_sheet_kind *kind,
                                    sc_sheet *sheet) {
    const shapecut_status opened = sc_sheet_open(path, kind, sheet);
    SC_TRY(check_versions(path, sheet->text.data));
    SC_TRY(opened);
    SC_TRY(sc_database_begin(database));
    return sc_database_end(database, sc_sheet_rows(sheet, import_row, database));
}

shapecut_status sc_import(sc_database *database, const char *path) {
    const char *titles[SC_COLUMN_COUNT + 1] = {0};
    for (int i = 0, count = 0; i < SC_COLUMN_COUNT; i++)
        if (is_exported(&sc_columns[i]))
            titles[count++] = sc_columns[i].name;
    const sc_sheet_kind kind = {"an export of tunings", titles, MOST_BYTES, MOST_ROWS};
    sc_sheet sheet = {0};
    const shapecut_status status = import_sheet(database, path, &kind, &sheet);
    sc_sheet_close(&sheet);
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
