#include "gen/support/table_reader.h"

#include "gen/support/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

/* `cells->count` if there is none. */
static size_t place_of(const sc_strings *cells, const char *title, size_t from) {
    while (from < cells->count && !sc_csv_same_title(cells->items[from], title))
        from++;
    return from;
}

bool sc_table_reader_has(const sc_table_reader *table, const char *title) {
    return place_of(&table->titles, title, 0) < table->titles.count;
}

const char *sc_table_reader_cell(const sc_table_reader *table, const char *title) {
    const size_t place = place_of(&table->titles, title, 0);
    return place < table->titles.count && place < table->cells.count
               ? sc_csv_unguarded(table->cells.items[place])
               : "";
}

static bool could_be_thousands(const char *text) {
    const char *comma = strchr(text, ',');
    const size_t whole = strspn(text, DIGITS);
    return whole && whole <= 3 && *text != '0' && comma == text + whole && strspn(comma + 1, DIGITS) == 3 &&
           strcspn(comma + 1, ",.") == 3;
}

/* Semicolons separate the cells where the comma is the decimal mark, and a neighbour such as 0,01 shows it
 * too. */
static bool has_decimal_commas(const sc_table_reader *table) {
    for (size_t i = 0; i < table->cells.count; i++)
        if (strncmp(table->cells.items[i], "0,", 2) == 0)
            return true;
    return table->csv.separator == ';';
}

shapecut_status sc_table_reader_number(const sc_table_reader *table, const char *title, double *number) {
    const char *text = sc_table_reader_cell(table, title);
    const size_t whole = strspn(text, DIGITS);
    if (could_be_thousands(text) && !has_decimal_commas(table))
        return sc_invalid(
            "%s is '%.40s', whose comma could mark decimals or thousands; write numbers like 1250.5", title,
            text);
    char *copy = sc_sprintf("%s", text), *end = NULL;
    if (copy[whole] == ',')
        copy[whole] = '.';
    *number = strtod(copy, &end);
    const bool sound = end != copy && !*end && isfinite(*number);
    free(copy);
    return sound ? SHAPECUT_OK : sc_invalid("%s is '%.40s', not a number such as 12.5", title, text);
}

/* A row of data may hold the first title as a name, but hardly a second one too. */
static bool is_header(const void *state, const sc_strings *cells) {
    const char *const *required = ((const sc_table_kind *)state)->required;
    size_t found = 0;
    for (size_t i = 0; required[i] && (!i || found) && found < 2; i++)
        found += place_of(cells, required[i], 0) < cells->count;
    return found == 2;
}

static shapecut_status take_header(sc_table_reader *table) {
    enum { MOST_COLUMNS = 256 };
    sc_strings_free(&table->titles);
    table->titles = table->cells;
    table->cells = (sc_strings){0};
    const sc_strings *titles = &table->titles;
    for (const char *const *title = table->kind->required; *title; title++)
        if (!sc_table_reader_has(table, *title))
            return sc_invalid("the header has no column '%s'", *title);
    for (size_t i = 0; i < titles->count; i++) {
        if (*titles->items[i] && i >= MOST_COLUMNS)
            return sc_invalid("%s has at most %d columns", table->kind->what, MOST_COLUMNS);
        if (*titles->items[i] && place_of(titles, titles->items[i], i + 1) < titles->count)
            return sc_invalid("two columns are called '%.40s'", titles->items[i]);
    }
    return SHAPECUT_OK;
}

static shapecut_status next_row(sc_table_reader *table, bool *has_data) {
    *has_data = false;
    table->line = table->csv.line;
    sc_strings_free(&table->cells);
    if (table->titles.count && sc_csv_at_comment(&table->csv)) {
        sc_csv_skip_line(&table->csv);
        return SHAPECUT_OK;
    }
    SC_TRY(sc_csv_read(&table->csv, &table->cells));
    if (is_header(table->kind, &table->cells))
        return take_header(table);
    *has_data = !sc_csv_says_nothing(&table->cells);
    return *has_data ? sc_csv_check_width(&table->cells, table->titles.count) : SHAPECUT_OK;
}

shapecut_status sc_table_reader_open(const char *path, const sc_table_kind *kind, sc_table_reader *table) {
    table->kind = kind;
    table->path = path;
    SC_TRY(sc_text_read(path, kind->most_bytes, &table->text));
    SC_TRY(sc_csv_check_length(path, table->text.data, kind->what, kind->most_rows));
    if (!sc_csv_find_header(table->text.data, is_header, kind, &table->csv))
        return sc_invalid("%s:1: this is not %s: there is no header with the columns %s and %s", path,
                          kind->what, kind->required[0], kind->required[1]);
    bool has_data = false;
    const shapecut_status status = next_row(table, &has_data);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s:%zu", path, table->line);
}

void sc_table_reader_close(sc_table_reader *table) {
    sc_buffer_free(&table->text);
    sc_strings_free(&table->titles);
    sc_strings_free(&table->cells);
}

shapecut_status sc_table_reader_rows(sc_table_reader *table,
                                     shapecut_status (*take)(void *state, const sc_table_reader *row),
                                     void *state) {
    while (*table->csv.at) {
        bool has_data = false;
        shapecut_status status = next_row(table, &has_data);
        if (status == SHAPECUT_OK && has_data)
            status = take(state, table);
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "%s:%zu", table->path, table->line);
    }
    return SHAPECUT_OK;
}
