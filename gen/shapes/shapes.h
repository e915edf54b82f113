/* Shape lists: CSV files with a problem's keys as columns, and optionally `op`, `name` and `count`. */
#ifndef SC_SHAPES_H
#define SC_SHAPES_H

#include "gen/support/buffer.h"
#include "runtime/schema/problem.h"

enum { SC_MOST_SHAPES = 1000000 };

typedef struct {
    sc_problem problem;
    char *name;    /* may be empty */
    char *origin;  /* "shapes.csv:7", for messages */
    int64_t count; /* how often the model runs it */
} sc_shape;

/* Starts as {0}. A problem that comes again adds to the count of its first entry. */
typedef struct {
    sc_shape *items;
    size_t count, capacity;
    size_t *index, index_size; /* a hash table of positions in `items`, each plus one */
    bool keeps_repeats;        /* set this first to have each addition be an entry of its own */
    sc_strings notes;          /* on what reading has ignored */
} sc_shapes;

/* Returns the entry, which moves with the next call. */
sc_shape *sc_shapes_add(sc_shapes *shapes, const sc_problem *problem, const char *name, const char *origin,
                        int64_t count);

/* An entry for the problem, or NULL. */
const sc_shape *sc_shapes_find(const sc_shapes *shapes, const sc_problem *problem);

/* Both fail with SHAPECUT_ERROR_INVALID and a message of the form "file:line: cause". */
shapecut_status sc_shapes_read(const char *path, sc_shapes *shapes);
shapecut_status sc_shapes_parse(const char *file_name, const char *bytes, size_t size, sc_shapes *shapes);

void sc_shapes_free(sc_shapes *shapes);

/* As sc_problem_set, for a cell of any table: a number may be in the forms of sc_number_whole. */
shapecut_status sc_problem_set_cell(sc_problem *problem, const char *key, const char *cell);

#endif
