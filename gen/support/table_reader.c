#include "gen/support/table_reader.h"

#include "gen/support/number.h"
#include "gen/support/text.h"

#include <ctype.h>
#include <string.h>

enum { MOST_TITLE_LINES = 100, MOST_FIXED_COLUMNS = 256 };

/* ---- Cells ---- */

bool sc_table_same_title(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, " _-");
        b += strspn(b, " _-");
        if (tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return false;
        if (!*a)
            return true;
    }
}

/* The first column from `from` on that has the title, or `titles->count` if there is none. */
static size_t column_of(const sc_strings *titles, const char *title, size_t from) {
    while (from < titles->count && !sc_table_same_title(titles->items[from], title))
        from++;
    return from;
}

bool sc_table_reader_has(const sc_table_reader *table, const char *title) {
    return column_of(&table->titles, title, 0) < table->titles.count;
}

const char *sc_table_reader_cell_at(const sc_table_reader *table, size_t column) {
    return column < table->titles.count && column < table->cells.count
               ? sc_csv_unguarded(table->cells.items[column])
               : "";
}

const char *sc_table_reader_cell(const sc_table_reader *table, const char *title) {
    return sc_table_reader_cell_at(table, column_of(&table->titles, title, 0));
}

/* Spreadsheets separate cells with semicolons where the comma is the decimal mark. A cell such as 0,01 in the
 * same row shows it too. */
static bool has_decimal_commas(const sc_table_reader *table) {
    for (size_t i = 0; i < table->cells.count; i++)
        if (strncmp(table->cells.items[i], "0,", 2) == 0)
            return true;
    return table->csv.separator == ';';
}

shapecut_status sc_table_reader_number(const sc_table_reader *table, const char *title, double *number) {
    const char *text = sc_table_reader_cell(table, title);
    if (sc_number_is_ambiguous(text) && !has_decimal_commas(table))
        return sc_invalid(
            "%s is '%.40s', whose comma could mark decimals or thousands; write numbers like 1250.5", title,
            text);
    if (!sc_number_decimal(text, number))
        return sc_invalid("%s is '%.40s', not a number such as 12.5", title, text);
    return SHAPECUT_OK;
}

/* ---- The header ---- */

/* A row of data may hold the first title as a name, but hardly a second one too. */
static bool is_header(const sc_table_reader *table, const sc_strings *cells) {
    if (table->kind->is_header)
        return table->kind->is_header(table->state, cells);
    const char *const *required = table->kind->required;
    size_t found = 0;
    for (size_t i = 0; required[i] && (!i || found) && found < 2; i++)
        found += column_of(cells, required[i], 0) < cells->count;
    return found == 2;
}

static shapecut_status check_fixed_titles(const sc_table_reader *table) {
    const sc_strings *titles = &table->titles;
    for (const char *const *title = table->kind->required; *title; title++)
        if (!sc_table_reader_has(table, *title))
            return sc_invalid("the header has no column '%s'", *title);
    for (size_t i = 0; i < titles->count; i++) {
        if (*titles->items[i] && i >= MOST_FIXED_COLUMNS)
            return sc_invalid("%s has at most %d columns", table->kind->what, MOST_FIXED_COLUMNS);
        if (*titles->items[i] && column_of(titles, titles->items[i], i + 1) < titles->count)
            return sc_invalid("two columns are called '%.40s'", titles->items[i]);
    }
    return SHAPECUT_OK;
}

static shapecut_status take_header(sc_table_reader *table) {
    sc_strings_free(&table->titles);
    table->titles = table->cells;
    table->cells = (sc_strings){0};
    return table->kind->take_header ? table->kind->take_header(table->state, table)
                                    : check_fixed_titles(table);
}

/* Tries the line that the reader is at, with the reader's separator. A line that starts with '#' is a
 * comment, unless its first cell is "#" alone: the title of a column of row numbers. */
static bool is_at_header(const sc_table_reader *table, bool *too_wide) {
    sc_csv line = table->csv;
    sc_strings cells = {0};
    const bool is_whole = sc_csv_read(&line, &cells) == SHAPECUT_OK;
    const bool is_comment = sc_csv_at_comment(&table->csv) && strcmp(cells.items[0], "#") != 0;
    *too_wide = !is_whole && !is_comment && cells.count == SC_CSV_MOST_CELLS;
    const bool found = (is_whole || *too_wide) && !is_comment && is_header(table, &cells);
    sc_strings_free(&cells);
    return found;
}

/* Leaves the reader at the header, with the header's separator. */
static shapecut_status find_header(sc_table_reader *table) {
    sc_csv *csv = &table->csv;
    size_t titles = 0, wide_line = 0;
    for (*csv = (sc_csv){.at = table->text.data, .line = 1}; *csv->at; sc_csv_skip_line(csv)) {
        for (const char *separator = SC_CSV_SEPARATORS; *separator && *csv->at != '\n'; separator++) {
            bool too_wide = false;
            csv->separator = *separator;
            if (is_at_header(table, &too_wide))
                return SHAPECUT_OK;
            if (too_wide && !wide_line)
                wide_line = csv->line;
        }
        titles += !sc_csv_at_comment(csv) && *csv->at != '\n';
        if (titles > MOST_TITLE_LINES)
            break;
    }
    if (wide_line)
        return sc_invalid("%s:%zu: a row has at most %d cells", table->path, wide_line, SC_CSV_MOST_CELLS);
    if (titles > MOST_TITLE_LINES)
        return sc_invalid(
            "%s:%zu: there is no header with %s up to here, and a title above it has at most %d "
            "lines; start further lines with #",
            table->path, csv->line, table->kind->header, MOST_TITLE_LINES);
    return sc_invalid("%s:1: this is not %s: there is no header with %s", table->path, table->kind->what,
                      table->kind->header);
}

/* ---- The rows ---- */

/* Refuses a long table before any memory is spent on its rows. Empty rows do not count, since a spreadsheet
 * may save a million of them. */
static shapecut_status check_length(const sc_table_reader *table) {
    size_t rows = 0;
    for (sc_csv csv = {.at = table->text.data, .line = 1}; *csv.at; sc_csv_skip_line(&csv)) {
        const char first = csv.at[strspn(csv.at, SC_CSV_SEPARATORS " \"")];
        if (first && first != '\n' && first != '#' && rows++ > table->kind->most_rows)
            return sc_invalid("%s:%zu: %s has at most %zu rows", table->path, csv.line, table->kind->what,
                              table->kind->most_rows);
    }
    return SHAPECUT_OK;
}

/* False for an empty row, for a comment that a spreadsheet has put quotes around, and for the fence below a
 * table that was pasted from Markdown. */
static bool holds_data(const sc_strings *cells) {
    if (cells->count == 1 && strcmp(cells->items[0], "```") == 0)
        return false;
    for (size_t i = 0; i < cells->count; i++)
        if (*cells->items[i] && (i || *cells->items[i] != '#'))
            return true;
    return false;
}

static shapecut_status check_width(const sc_table_reader *table) {
    for (size_t i = table->titles.count; i < table->cells.count; i++)
        if (*table->cells.items[i])
            return sc_invalid("the row has %zu cells, but the header has %zu; write numbers in plain digits, "
                              "and put quotes around text that holds the separator",
                              table->cells.count, table->titles.count);
    return SHAPECUT_OK;
}

static shapecut_status next_row(sc_table_reader *table, bool *has_data) {
    *has_data = false;
    table->line = table->csv.line;
    sc_strings_free(&table->cells);
    if (table->titles.count && (sc_csv_at_comment(&table->csv) || *table->csv.at == '\n')) {
        sc_csv_skip_line(&table->csv);
        return SHAPECUT_OK;
    }
    SC_TRY(sc_csv_read(&table->csv, &table->cells));
    if (is_header(table, &table->cells))
        return take_header(table);
    *has_data = holds_data(&table->cells);
    return *has_data ? check_width(table) : SHAPECUT_OK;
}

static shapecut_status read_header(sc_table_reader *table) {
    SC_TRY(check_length(table));
    SC_TRY(find_header(table));
    bool has_data = false;
    const shapecut_status status = next_row(table, &has_data);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s:%zu", table->path, table->line);
}

shapecut_status sc_table_reader_open(sc_table_reader *table) {
    SC_TRY(sc_text_read(table->path, table->kind->most_bytes, &table->text));
    return read_header(table);
}

shapecut_status sc_table_reader_open_bytes(sc_table_reader *table, const char *bytes, size_t size) {
    SC_TRY(sc_text_decode(table->path, bytes, size, &table->text));
    return read_header(table);
}

void sc_table_reader_close(sc_table_reader *table) {
    sc_buffer_free(&table->text);
    sc_strings_free(&table->titles);
    sc_strings_free(&table->cells);
}

shapecut_status sc_table_reader_rows(sc_table_reader *table, sc_table_visitor take) {
    while (*table->csv.at) {
        bool has_data = false;
        shapecut_status status = next_row(table, &has_data);
        if (status == SHAPECUT_OK && has_data)
            status = take(table->state, table);
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "%s:%zu", table->path, table->line);
    }
    return SHAPECUT_OK;
}
