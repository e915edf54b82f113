#include "gen/shapes/shapes.h"

#include "gen/support/csv.h"
#include "gen/support/text.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define DIGITS "0123456789"

enum { MOST_BYTES = 64 << 20, LONGEST_NAME = 256 };

/* ---- The list ---- */

/* Where the problem's position is in the index, or would go. */
static size_t *index_entry(const sc_shapes *shapes, const sc_problem *problem) {
    const sc_spelling spelling = sc_problem_spell(problem);
    for (size_t at = XXH3_64bits(spelling.text, strlen(spelling.text));; at++) {
        size_t *entry = &shapes->index[at % shapes->index_size];
        if (!*entry || *entry > shapes->count)
            return entry;
        const sc_problem *listed = &shapes->items[*entry - 1].problem;
        if (listed->any == problem->any && !sc_problem_mismatch(listed, problem))
            return entry;
    }
}

static void grow_index(sc_shapes *shapes) {
    free(shapes->index);
    shapes->index_size = 4 * shapes->count + 16;
    shapes->index = sc_allocate(shapes->index_size, sizeof *shapes->index);
    for (size_t i = 0; i < shapes->count; i++)
        *index_entry(shapes, &shapes->items[i].problem) = i + 1;
}

sc_shape *sc_shapes_add(sc_shapes *shapes, const sc_problem *problem, const char *name, const char *origin,
                        int64_t count) {
    if (2 * shapes->count >= shapes->index_size)
        grow_index(shapes);
    size_t *entry = index_entry(shapes, problem);
    if (*entry && *entry <= shapes->count) {
        int64_t *total = &shapes->items[*entry - 1].count;
        if (__builtin_add_overflow(*total, count, total))
            *total = INT64_MAX;
        return &shapes->items[*entry - 1];
    }
    const sc_shape shape = {*problem, sc_sprintf("%s", name), sc_sprintf("%s", origin), count};
    *SC_PUSH(shapes) = shape;
    *entry = shapes->count;
    return &shapes->items[*entry - 1];
}

void sc_shapes_free(sc_shapes *shapes) {
    for (size_t i = 0; i < shapes->count; i++) {
        free(shapes->items[i].name);
        free(shapes->items[i].origin);
    }
    free(shapes->items);
    free(shapes->index);
    sc_strings_free(&shapes->notes);
    *shapes = (sc_shapes){0};
}

/* ---- The header ---- */

/* What a column holds: an sc_key, or one of these. */
enum { OP = SC_KEY_COUNT, NAME, COUNT, IGNORED };

typedef struct {
    size_t column[IGNORED]; /* from 1; 0 if there is none */
    size_t width, known;
    const char *twice; /* the title of a column that repeats another, while its cells last */
} header;

static int field_of(const char *title) {
    static const struct {
        const char *title;
        int field;
    } others[] = {
        {"op", OP},
        {"name", NAME},
        {"count", COUNT},
        {"out_features", SC_KEY_N},
        {"in_features", SC_KEY_K},
        {"batch_size", SC_KEY_BATCH},
        {"weight", SC_KEY_WEIGHTS},
    };
    for (size_t i = 0; i < SC_COUNT(others); i++)
        if (sc_csv_same_title(others[i].title, title))
            return others[i].field;
    sc_key key = 0;
    return sc_key_find(title, &key) ? (int)key : IGNORED;
}

static header header_of(const sc_strings *cells) {
    header found = {.width = cells->count};
    for (size_t i = 0; i < cells->count; i++) {
        const int field = field_of(cells->items[i]);
        if (field == IGNORED)
            continue;
        if (found.column[field])
            found.twice = cells->items[i];
        found.column[field] = i + 1;
        found.known++;
    }
    return found;
}

/* Every op has an n. */
static bool is_header(const header *columns) {
    return columns->column[SC_KEY_N] && columns->known >= 2;
}

static bool is_header_row(const void *, const sc_strings *cells) {
    const header columns = header_of(cells);
    return is_header(&columns);
}

/* A misspelt title would otherwise leave its key at the default without a word. */
static void note_ignored(const sc_strings *titles, const char *origin, sc_strings *notes) {
    enum { MOST_NOTES = 8 };
    for (size_t i = 0; i < titles->count && notes->count < MOST_NOTES; i++)
        if (*titles->items[i] && field_of(titles->items[i]) == IGNORED)
            *SC_PUSH(notes) = sc_sprintf("%s: the column '%.40s' is ignored", origin, titles->items[i]);
}

/* ---- The rows ---- */

static char *cell_of(const header *columns, const sc_strings *cells, int field) {
    static char empty[] = "";
    const size_t column = columns->column[field];
    return column && column <= cells->count ? cells->items[column - 1] : empty;
}

/* 4.096E+03 is 4096, but 1.28E+05 may have been 128256, and so is left to be refused. */
static void drop_exponent(char *number) {
    const size_t places = *number && number[1] && strchr(".,", number[1]) ? strspn(number + 2, DIGITS) : 0;
    if (!places || !strchr(DIGITS, *number) || strncasecmp(number + 2 + places, "e+0", 3) != 0)
        return;
    const char *power = number + 2 + places + 3;
    const size_t shift = (size_t)(*power - '0');
    if (strspn(power, DIGITS) != 1 || power[1] || shift > places ||
        shift + strspn(number + 2 + shift, "0") != places)
        return;
    memmove(number + 1, number + 2, shift);
    number[1 + shift] = '\0';
}

/* Where the comma is the decimal mark, a spreadsheet writes 4096.0 as 4096,0. */
static const char *plainly(char *number) {
    drop_exponent(number);
    char *comma = strchr(number, ',');
    if (comma && (strcmp(comma, ",0") == 0 || strcmp(comma, ",00") == 0))
        *comma = '.';
    return number;
}

static shapecut_status read_problem(const header *columns, const sc_strings *cells, sc_problem *problem) {
    const char *op = cell_of(columns, cells, OP);
    SC_TRY(sc_problem_begin(problem, *op ? op : "linear"));
    for (sc_key key = 0; key < SC_KEY_COUNT; key++) {
        char *value = cell_of(columns, cells, (int)key);
        if (*value)
            SC_TRY(sc_problem_set(problem, key, plainly(value)));
    }
    return sc_problem_finish(problem);
}

/* A count is spelt as a dimension is, so it is read as one. */
static shapecut_status read_count(char *text, int64_t *count) {
    sc_problem holder;
    SC_TRY(sc_problem_begin(&holder, "linear"));
    if (sc_problem_set(&holder, SC_KEY_N, *text ? plainly(text) : "1") != SHAPECUT_OK || !holder.n)
        return sc_invalid("count=%.40s is not a whole number from 1 to 2^30 in plain digits", text);
    *count = holder.n;
    return SHAPECUT_OK;
}

/* A later header, as in files that were joined, replaces the first. */
static shapecut_status take_row(header *columns, const sc_strings *cells, const char *origin,
                                sc_shapes *shapes) {
    const header titles = header_of(cells);
    if (is_header(&titles)) {
        *columns = titles;
        note_ignored(cells, origin, &shapes->notes);
        return titles.twice ? sc_invalid("the column '%s' says the same as an earlier one", titles.twice)
                            : SHAPECUT_OK;
    }
    if (sc_csv_says_nothing(cells))
        return SHAPECUT_OK;
    SC_TRY(sc_csv_check_width(cells, columns->width));
    sc_problem problem;
    int64_t count = 0;
    const char *name = sc_csv_unguarded(cell_of(columns, cells, NAME));
    SC_TRY(read_problem(columns, cells, &problem));
    SC_TRY(read_count(cell_of(columns, cells, COUNT), &count));
    if (strlen(name) > LONGEST_NAME)
        return sc_invalid("a name has at most %d bytes", LONGEST_NAME);
    sc_shapes_add(shapes, &problem, name, origin, count);
    return SHAPECUT_OK;
}

static shapecut_status read_row(const char *file_name, sc_csv *csv, header *columns, sc_shapes *shapes) {
    char *origin = sc_sprintf("%s:%zu", file_name, csv->line);
    sc_strings cells = {0};
    shapecut_status status = sc_csv_read(csv, &cells);
    if (status == SHAPECUT_OK)
        status = take_row(columns, &cells, origin, shapes);
    if (status != SHAPECUT_OK)
        sc_prefix_error("%s", origin);
    sc_strings_free(&cells);
    free(origin);
    return status;
}

static void append_all(const sc_shapes *more, sc_shapes *shapes) {
    for (const sc_shape *shape = more->items; shape < more->items + more->count; shape++)
        sc_shapes_add(shapes, &shape->problem, shape->name, shape->origin, shape->count);
    for (size_t i = 0; i < more->notes.count; i++)
        sc_strings_add(&shapes->notes, more->notes.items[i]);
}

static shapecut_status read_rows(const char *file_name, const char *text, sc_shapes *shapes) {
    SC_TRY(sc_csv_check_length(file_name, text, "a shape list", SC_MOST_SHAPES));
    sc_csv csv;
    if (!sc_csv_find_header(text, is_header_row, NULL, &csv))
        return sc_invalid("%s:1: there is no header with a column n, such as n,k,batch,dtype", file_name);
    const size_t header_line = csv.line;
    header columns = {0};
    sc_shapes own = {0};
    shapecut_status status = read_row(file_name, &csv, &columns, &own);
    while (status == SHAPECUT_OK && *csv.at)
        if (sc_csv_at_comment(&csv) || *csv.at == '\n')
            sc_csv_skip_line(&csv);
        else
            status = read_row(file_name, &csv, &columns, &own);
    if (status == SHAPECUT_OK && !own.count)
        status = sc_invalid("%s:%zu: no shapes follow the header", file_name, header_line);
    if (status == SHAPECUT_OK)
        append_all(&own, shapes);
    sc_shapes_free(&own);
    return status;
}

shapecut_status sc_shapes_parse(const char *file_name, const char *bytes, size_t size, sc_shapes *shapes) {
    sc_buffer text = {0};
    shapecut_status status = sc_text_decode(file_name, bytes, size, &text);
    if (status == SHAPECUT_OK)
        status = read_rows(file_name, text.data, shapes);
    sc_buffer_free(&text);
    return status;
}

shapecut_status sc_shapes_read(const char *path, sc_shapes *shapes) {
    sc_buffer text = {0};
    shapecut_status status = sc_text_read(path, MOST_BYTES, &text);
    if (status == SHAPECUT_OK)
        status = read_rows(path, text.data, shapes);
    sc_buffer_free(&text);
    return status;
}
