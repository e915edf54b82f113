#include "gen/support/csv.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define FORMULA_STARTS "=+-@"

enum { MOST_TITLE_LINES = 100 };

/* The length of the blank at `at`, or 0. Text pasted from a web page has no-break spaces. */
static size_t blank_bytes(const char *at, char separator) {
    if (*at && *at != '\n' && *at != separator && ((unsigned char)*at <= ' ' || *at == '\x7f'))
        return 1;
    return at[0] == '\xc2' && at[1] == '\xa0' ? 2 : 0;
}

static const char *past_blanks(const char *at, char separator) {
    while (blank_bytes(at, separator))
        at += blank_bytes(at, separator);
    return at;
}

/* Cells are printed, so they may not steer a terminal. */
static char *trimmed(const char *text) {
    const char *start = past_blanks(text, '\0'), *end = start;
    for (const char *at = start; *at; at = past_blanks(at, '\0'))
        end = ++at;
    char *cell = sc_allocate((size_t)(end - start) + 1, 1), *out = cell;
    for (const char *at = start; at < end; out++) {
        const size_t blank = blank_bytes(at, '\0');
        *out = (char)(blank ? ' ' : *at);
        at += blank ? blank : 1;
    }
    return cell;
}

static shapecut_status read_quoted(sc_csv *csv, sc_buffer *cell) {
    for (csv->at++; csv->at[0] != '"' || csv->at[1] == '"'; csv->at++) {
        if (!*csv->at)
            return sc_invalid("a quote is opened and never closed");
        csv->at += *csv->at == '"';
        csv->line += *csv->at == '\n';
        sc_buffer_append(cell, *csv->at == '\n' ? " " : csv->at, 1);
    }
    csv->at = past_blanks(csv->at + 1, csv->separator);
    if (*csv->at && *csv->at != '\n' && *csv->at != csv->separator)
        return sc_invalid("text follows a closing quote; inside quotes, write a quote twice");
    return SHAPECUT_OK;
}

static shapecut_status read_cell(sc_csv *csv, sc_strings *cells) {
    const char ends[] = {csv->separator, '\n', '\0'};
    csv->at = past_blanks(csv->at, csv->separator);
    sc_buffer cell = {0};
    const size_t length = *csv->at == '"' ? 0 : strcspn(csv->at, ends);
    sc_buffer_append(&cell, csv->at, length);
    const shapecut_status status = *csv->at == '"' ? read_quoted(csv, &cell) : SHAPECUT_OK;
    csv->at += length;
    *SC_PUSH(cells) = trimmed(cell.data);
    sc_buffer_free(&cell);
    return status;
}

shapecut_status sc_csv_read(sc_csv *csv, sc_strings *cells) {
    SC_TRY(read_cell(csv, cells));
    while (*csv->at == csv->separator) {
        if (cells->count == SC_CSV_MOST_CELLS)
            return sc_invalid("a row has at most %d cells", SC_CSV_MOST_CELLS);
        csv->at++;
        SC_TRY(read_cell(csv, cells));
    }
    sc_csv_skip_line(csv);
    return SHAPECUT_OK;
}

void sc_csv_skip_line(sc_csv *csv) {
    csv->at += strcspn(csv->at, "\n");
    csv->at += *csv->at == '\n';
    csv->line++;
}

bool sc_csv_at_comment(const sc_csv *csv) {
    return *past_blanks(csv->at, csv->separator) == '#';
}

bool sc_csv_same_title(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, " _-");
        b += strspn(b, " _-");
        if (tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return false;
        if (!*a)
            return true;
    }
}

bool sc_csv_says_nothing(const sc_strings *cells) {
    for (size_t i = 0; i < cells->count; i++)
        if (*cells->items[i] && (i || *cells->items[i] != '#'))
            return false;
    return true;
}

shapecut_status sc_csv_check_width(const sc_strings *cells, size_t width) {
    for (size_t i = width; i < cells->count; i++)
        if (*cells->items[i])
            return sc_invalid("the row has %zu cells, but the header has %zu; write numbers in plain digits, "
                              "and put quotes around text that holds the separator",
                              cells->count, width);
    return SHAPECUT_OK;
}

/* A spreadsheet may save a million empty rows. */
shapecut_status sc_csv_check_length(const char *file_name, const char *text, const char *what,
                                    size_t most_rows) {
    size_t rows = 0;
    for (sc_csv csv = {.at = text, .line = 1}; *csv.at; sc_csv_skip_line(&csv)) {
        const char first = csv.at[strspn(csv.at, SC_CSV_SEPARATORS " \"")];
        if (first && first != '\n' && first != '#' && rows++ > most_rows)
            return sc_invalid("%s:%zu: %s has at most %zu rows", file_name, csv.line, what, most_rows);
    }
    return SHAPECUT_OK;
}

/* A first cell of "#" alone is the title of a column of row numbers, if the rest of the line is a header. */
static bool at_header(const sc_csv *csv, sc_csv_judge is_header, const void *state) {
    sc_csv trial = *csv;
    sc_strings cells = {0};
    const bool found = sc_csv_read(&trial, &cells) == SHAPECUT_OK && is_header(state, &cells) &&
                       (!sc_csv_at_comment(csv) || strcmp(cells.items[0], "#") == 0);
    sc_strings_free(&cells);
    return found;
}

bool sc_csv_find_header(const char *text, sc_csv_judge is_header, const void *state, sc_csv *csv) {
    *csv = (sc_csv){.at = text, .line = 1};
    for (int titles = 0; *csv->at && titles <= MOST_TITLE_LINES; sc_csv_skip_line(csv)) {
        for (const char *separator = SC_CSV_SEPARATORS; *separator && *csv->at != '\n'; separator++) {
            csv->separator = *separator;
            if (at_header(csv, is_header, state))
                return true;
        }
        titles += !sc_csv_at_comment(csv) && *csv->at != '\n';
    }
    return false;
}

/* Text that has apostrophes before such a start gets one more, so that it too reads back as it was. */
static bool needs_guard(const char *text) {
    while (*text && (*text == '\'' || (unsigned char)*text <= ' '))
        text++;
    return *text && strchr(FORMULA_STARTS, *text);
}

void sc_csv_write(sc_buffer *out, const char *text) {
    const char *quote = strpbrk(text, SC_CSV_SEPARATORS "\"") || *text == '#' ? "\"" : "";
    sc_buffer_printf(out, "%s%s", quote, needs_guard(text) ? "'" : "");
    for (; *text; text++) {
        if (*text == '"')
            sc_buffer_append(out, text, 1);
        sc_buffer_append(out, (unsigned char)*text < ' ' ? " " : text, 1);
    }
    sc_buffer_printf(out, "%s", quote);
}

const char *sc_csv_unguarded(const char *cell) {
    return cell + (*cell == '\'' && cell[1] != ' ' && needs_guard(cell));
}
