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

bool sc_sheet_has(const sc_sheet *sheet, const char *title) {
    return place_of(&sheet->titles, title, 0) < sheet->titles.count;
}

const char *sc_sheet_cell(const sc_sheet *sheet, const char *title) {
    const size_t place = place_of(&sheet->titles, title, 0);
    return place < sheet->titles.count && place < sheet->cells.count
               ? sc_csv_unguarded(sheet->cells.items[place])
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
static bool has_decimal_commas(const sc_sheet *sheet) {
    for (size_t i = 0; i < sheet->cells.count; i++)
        if (strncmp(sheet->cells.items[i], "0,", 2) == 0)
            return true;
    return sheet->csv.separator == ';';
}

shapecut_status sc_sheet_number(const sc_sheet *sheet, const char *title, double *number) {
    const char *text = sc_sheet_cell(sheet, title);
    const size_t whole = strspn(text, DIGITS);
    if (could_be_thousands(text) && !has_decimal_commas(sheet))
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
    const char *const *required = ((const sc_sheet_kind *)state)->required;
    size_t found = 0;
    for (size_t i = 0; required[i] && (!i || found) && found < 2; i++)
        found += place_of(cells, required[i], 0) < cells->count;
    return found == 2;
}

static shapecut_status take_header(sc_sheet *sheet) {
    enum { MOST_COLUMNS = 256 };
    sc_strings_free(&sheet->titles);
    sheet->titles = sheet->cells;
    sheet->cells = (sc_strings){0};
    const sc_strings *titles = &sheet->titles;
    for (const char *const *title = sheet->kind->required; *title; title++)
        if (!sc_sheet_has(sheet, *title))
            return sc_invalid("the header has no column '%s'", *title);
    for (size_t i = 0; i < titles->count; i++) {
        if (*titles->items[i] && i >= MOST_COLUMNS)
            return sc_invalid("%s has at most %d columns", sheet->kind->what, MOST_COLUMNS);
        if (*titles->items[i] && place_of(titles, titles->items[i], i + 1) < titles->count)
            return sc_invalid("two columns are called '%.40s'", titles->items[i]);
    }
    return SHAPECUT_OK;
}

static shapecut_status next_row(sc_sheet *sheet, bool *has_data) {
    *has_data = false;
    sheet->line = sheet->csv.line;
    sc_strings_free(&sheet->cells);
    if (sheet->titles.count && sc_csv_at_comment(&sheet->csv)) {
        sc_csv_skip_line(&sheet->csv);
        return SHAPECUT_OK;
    }
    SC_TRY(sc_csv_read(&sheet->csv, &sheet->cells));
    if (is_header(sheet->kind, &sheet->cells))
        return take_header(sheet);
    *has_data = !sc_csv_says_nothing(&sheet->cells);
    return *has_data ? sc_csv_check_width(&sheet->cells, sheet->titles.count) : SHAPECUT_OK;
}

shapecut_status sc_sheet_open(const char *path, const sc_sheet_kind *kind, sc_sheet *sheet) {
    sheet->kind = kind;
    sheet->path = path;
    SC_TRY(sc_text_read(path, kind->most_bytes, &sheet->text));
    SC_TRY(sc_csv_check_length(path, sheet->text.data, kind->what, kind->most_rows));
    if (!sc_csv_find_header(sheet->text.data, is_header, kind, &sheet->csv))
        return sc_invalid("%s:1: this is not %s: there is no header with the columns %s and %s", path,
                          kind->what, kind->required[0], kind->required[1]);
    bool has_data = false;
    const shapecut_status status = next_row(sheet, &has_data);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "%s:%zu", path, sheet->line);
}

void sc_sheet_close(sc_sheet *sheet) {
    sc_buffer_free(&sheet->text);
    sc_strings_free(&sheet->titles);
    sc_strings_free(&sheet->cells);
}

shapecut_status sc_sheet_rows(sc_sheet *sheet, shapecut_status (*take)(void *state, const sc_sheet *row),
                              void *state) {
    while (*sheet->csv.at) {
        bool has_data = false;
        shapecut_status status = next_row(sheet, &has_data);
        if (status == SHAPECUT_OK && has_data)
            status = take(state, sheet);
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "%s:%zu", sheet->path, sheet->line);
    }
    return SHAPECUT_OK;
}
