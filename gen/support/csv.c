#include "gen/support/csv.h"

#include <stdlib.h>
#include <string.h>

#define FORMULA_STARTS "=+-@"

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

/* Cells get printed, so control characters, which could steer a terminal, become spaces. */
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

/* Whether the text starts like a formula. Leading apostrophes are passed over, so that '=1 is written as ''=1
 * and reads back as it was. */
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
