#include "autotune/db/kin.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH_KEY " context="

/* Further off, attention wants another number of splits, and its default is the better guess. */
static const double NEAR_RATIO = 1.5;

/* A problem's spelling, cut around its length of context, which is 0 if it has none. */
typedef struct {
    size_t head_size;
    int64_t length;
    const char *tail;
} cut_spelling;

static cut_spelling cut(const char *problem) {
    const char *key = strstr(problem, LENGTH_KEY);
    if (!key)
        return (cut_spelling){strlen(problem), 0, ""};
    char *tail = NULL;
    const int64_t length = strtoll(key + strlen(LENGTH_KEY), &tail, 10);
    return (cut_spelling){(size_t)(key - problem), length, tail};
}

static double ratio(int64_t first, int64_t second) {
    const double a = fmax(1, (double)first), b = fmax(1, (double)second);
    return fmax(a / b, b / a);
}

static bool serves(const char *tuned, const char *wanted) {
    const cut_spelling a = cut(tuned), b = cut(wanted);
    return a.head_size == b.head_size && strncmp(tuned, wanted, a.head_size) == 0 &&
           strcmp(a.tail, b.tail) == 0 && ratio(a.length, b.length) <= NEAR_RATIO;
}

/* A step's rows hold its length only in their problems. */
static int64_t length_of(const sc_rows *winners, const sc_tuning_context *step) {
    int64_t longest = 0;
    for (const sc_row *row = winners->items; row < winners->items + winners->count; row++)
        if (strcmp(row->context.text, step->text) == 0 && cut(row->problem).length > longest)
            longest = cut(row->problem).length;
    return longest;
}

typedef struct {
    const sc_row *row;
    double distance;
} relative;

static int by_distance(const void *first, const void *second) {
    const relative *a = first, *b = second;
    if (a->distance != b->distance)
        return a->distance < b->distance ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

void sc_kin_find(const sc_rows *winners, const sc_tuning_context *step, int64_t length, sc_filter wanted,
                 sc_kin *found) {
    SC_LIST(relative) all = {0};
    for (const sc_row *row = winners->items; row < winners->items + winners->count; row++)
        if (sc_tuning_contexts_are_kin(step, &row->context) && strcmp(row->arch, wanted.arch) == 0 &&
            serves(row->problem, wanted.problem))
            *SC_PUSH(&all) = (relative){row, ratio(length, length_of(winners, &row->context))};
    if (all.count)
        qsort(all.items, all.count, sizeof *all.items, by_distance);
    for (size_t i = 0; i < all.count; i++)
        *SC_PUSH(found) = all.items[i].row;
    free(all.items);
}
