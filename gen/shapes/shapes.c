#include "gen/shapes/shapes.h"

#include "gen/support/number.h"
#include "gen/support/table_reader.h"
#include "runtime/schema/known_ops.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { LONGEST_NAME = 256 };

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
    if (*entry && *entry <= shapes->count && !shapes->keeps_repeats) {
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

const sc_shape *sc_shapes_find(const sc_shapes *shapes, const sc_problem *problem) {
    const size_t entry = shapes->index ? *index_entry(shapes, problem) : 0;
    return entry && entry <= shapes->count ? &shapes->items[entry - 1] : NULL;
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

enum { MOST_FIELDS = 64 };

/* A column that holds a key of some op, or else `op`, `name` or `count`. */
typedef struct {
    char name[SC_WORD_BYTES];
    size_t column;
} field;

typedef struct {
    field fields[MOST_FIELDS];
    size_t count;
    const char *twice; /* the title of a column that repeats another, while its cells last */
} header;

typedef struct {
    header columns;
    sc_shapes shapes;
} list_reader;

static bool is_key(const char *name) {
    return !sc_word_is_listed("op, name, count", name);
}

/* False for a column that is ignored. */
static bool name_field(const char *title, char name[SC_WORD_BYTES]) {
    static const char *const others[][2] = {
        {"op", "op"},         {"name", "name"},        {"count", "count"},    {"out_features", "n"},
        {"in_features", "k"}, {"batch_size", "batch"}, {"weight", "weights"},
    };
    for (size_t i = 0; i < SC_COUNT(others); i++)
        if (sc_table_same_title(others[i][0], title))
            return sc_word_fold(others[i][1], name);
    return sc_key_spelling(title, name) && sc_known_key(name);
}

static const field *find_field(const header *columns, const char *name) {
    for (size_t i = 0; i < columns->count; i++)
        if (strcmp(columns->fields[i].name, name) == 0)
            return &columns->fields[i];
    return NULL;
}

static header header_of(const sc_strings *cells) {
    header found = {0};
    for (size_t i = 0; i < cells->count && found.count < MOST_FIELDS; i++) {
        field next = {.column = i};
        if (!name_field(cells->items[i], next.name))
            continue;
        if (find_field(&found, next.name))
            found.twice = cells->items[i];
        else
            found.fields[found.count++] = next;
    }
    return found;
}

/* A list without an n is of other ops than the product, so it names them. */
static bool is_header(void *, const sc_strings *cells) {
    const header columns = header_of(cells);
    return (find_field(&columns, "n") || find_field(&columns, "op")) &&
           columns.count + (columns.twice != NULL) >= 2;
}

/* Ignored columns are noted, since a misspelt title would otherwise leave its key at the default in silence.
 */
static shapecut_status take_header(void *state, const sc_table_reader *table) {
    enum { MOST_NOTES = 8 };
    list_reader *reader = state;
    const sc_strings *titles = &table->titles;
    sc_strings *notes = &reader->shapes.notes;
    reader->columns = header_of(titles);
    for (size_t i = 0; i < titles->count && notes->count < MOST_NOTES; i++)
        if (*titles->items[i] && !name_field(titles->items[i], (char[SC_WORD_BYTES]){0}))
            *SC_PUSH(notes) = sc_sprintf("%s:%zu: the column '%.40s' is ignored", table->path, table->line,
                                         titles->items[i]);
    if (reader->columns.twice)
        return sc_invalid("the column '%s' says the same as an earlier one", reader->columns.twice);
    return SHAPECUT_OK;
}

/* ---- The rows ---- */

shapecut_status sc_problem_set_cell(sc_problem *problem, const char *key, const char *cell) {
    const int index = sc_op_key(problem->op, key);
    int64_t number = 0;
    if (index == SC_NONE || !sc_key_is_number(&problem->op->keys[index]) || !sc_number_whole(cell, &number))
        return sc_problem_set(problem, key, cell);
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRId64, number);
    return sc_problem_set(problem, key, digits);
}

static const char *cell_of(const header *columns, const sc_table_reader *row, const char *name) {
    const field *found = find_field(columns, name);
    return found ? sc_table_reader_cell_at(row, found->column) : "";
}

/* Keys that have no column may follow the op's name in its cell. */
static shapecut_status read_problem(const header *columns, const sc_table_reader *row, sc_problem *problem) {
    const char *op = cell_of(columns, row, "op");
    SC_TRY(sc_problem_read(*op ? op : "linear", NULL, false, problem));
    for (const field *own = columns->fields; own < columns->fields + columns->count; own++) {
        const char *value = sc_table_reader_cell_at(row, own->column);
        if (*value && is_key(own->name))
            SC_TRY(sc_problem_set_cell(problem, own->name, value));
    }
    return sc_problem_finish(problem);
}

static shapecut_status take_row(void *state, const sc_table_reader *row) {
    list_reader *reader = state;
    sc_problem problem;
    SC_TRY(read_problem(&reader->columns, row, &problem));
    int64_t count = 1;
    const char *times = cell_of(&reader->columns, row, "count");
    if (*times && (!sc_number_whole(times, &count) || count < 1 || count > SC_MAX_DIMENSION))
        return sc_invalid("count=%.40s is not a whole number from 1 to 2^30 in plain digits", times);
    const char *name = cell_of(&reader->columns, row, "name");
    if (strlen(name) > LONGEST_NAME)
        return sc_invalid("a name has at most %d bytes", LONGEST_NAME);
    char *origin = sc_sprintf("%s:%zu", row->path, row->line);
    sc_shapes_add(&reader->shapes, &problem, name, origin, count);
    free(origin);
    return SHAPECUT_OK;
}

static void append_all(const sc_shapes *more, sc_shapes *shapes) {
    for (const sc_shape *shape = more->items; shape < more->items + more->count; shape++)
        sc_shapes_add(shapes, &shape->problem, shape->name, shape->origin, shape->count);
    for (size_t i = 0; i < more->notes.count; i++)
        sc_strings_add(&shapes->notes, more->notes.items[i]);
}

static const sc_table_kind shape_list = {.what = "a shape list",
                                         .header = "a column n, such as n,k,batch,dtype",
                                         .most_bytes = 64 << 20,
                                         .most_rows = SC_MOST_SHAPES,
                                         .is_header = is_header,
                                         .take_header = take_header};

/* Reads `bytes`, or the file if they are NULL. Nothing of a faulty list is kept. */
static shapecut_status read_list(const char *path, const char *bytes, size_t size, sc_shapes *shapes) {
    list_reader reader = {.shapes.keeps_repeats = shapes->keeps_repeats};
    sc_table_reader table = {.kind = &shape_list, .path = path, .state = &reader};
    shapecut_status status =
        bytes ? sc_table_reader_open_bytes(&table, bytes, size) : sc_table_reader_open(&table);
    const size_t header_line = table.line;
    if (status == SHAPECUT_OK)
        status = sc_table_reader_rows(&table, take_row);
    if (status == SHAPECUT_OK && !reader.shapes.count)
        status = sc_invalid("%s:%zu: no shapes follow the header", path, header_line);
    if (status == SHAPECUT_OK)
        append_all(&reader.shapes, shapes);
    sc_shapes_free(&reader.shapes);
    sc_table_reader_close(&table);
    return status;
}

shapecut_status sc_shapes_parse(const char *file_name, const char *bytes, size_t size, sc_shapes *shapes) {
    return read_list(file_name, bytes ? bytes : "", size, shapes);
}

shapecut_status sc_shapes_read(const char *path, sc_shapes *shapes) {
    return read_list(path, NULL, 0, shapes);
}
