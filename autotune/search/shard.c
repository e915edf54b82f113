#include "autotune/search/shard.h"

#include "gen/support/number.h"

#include <stdlib.h>
#include <string.h>

static bool read_number(const char *text, int64_t *value) {
    return text && sc_number_whole(text, value) && *value >= 0 && *value <= INT32_MAX;
}

static shapecut_status read_variable(const char *name, int64_t *value) {
    return read_number(getenv(name), value) ? SHAPECUT_OK
                                            : sc_invalid("%s is not set to a number; give --shard I/N", name);
}

static shapecut_status ask_slurm(sc_shard *shard) {
    int64_t task = 0, first = 0, last = 0, stride = 1;
    SC_TRY(read_variable("SLURM_ARRAY_TASK_ID", &task));
    SC_TRY(read_variable("SLURM_ARRAY_TASK_COUNT", &shard->count));
    last = shard->count - 1;
    if (getenv("SLURM_ARRAY_TASK_MIN"))
        SC_TRY(read_variable("SLURM_ARRAY_TASK_MIN", &first));
    if (getenv("SLURM_ARRAY_TASK_STEP"))
        SC_TRY(read_variable("SLURM_ARRAY_TASK_STEP", &stride));
    last = first + last * stride;
    int64_t stated_last = last;
    if (getenv("SLURM_ARRAY_TASK_MAX"))
        SC_TRY(read_variable("SLURM_ARRAY_TASK_MAX", &stated_last));
    if (!stride || stated_last != last || task < first || task > last || (task - first) % stride)
        return sc_invalid("the tasks of this Slurm job array are not evenly spaced; give --shard I/N");
    shard->index = (task - first) / stride;
    return SHAPECUT_OK;
}

shapecut_status sc_shard_parse(const char *text, sc_shard *shard) {
    *shard = (sc_shard){0, 1};
    if (!text)
        return getenv("SLURM_ARRAY_TASK_ID") ? ask_slurm(shard) : SHAPECUT_OK;
    const char *slash = strchrnul(text, '/');
    char *index = sc_sprintf("%.*s", (int)(slash - text), text);
    const bool is_fraction =
        *slash && read_number(index, &shard->index) && read_number(slash + 1, &shard->count);
    free(index);
    if (!is_fraction || !shard->count || shard->index > shard->count)
        return sc_invalid("--shard takes I/N with I from 0 to N, such as 2/8, not '%s'", text);
    shard->index %= shard->count;
    return SHAPECUT_OK;
}

static int by_spelling(const void *first, const void *second) {
    const sc_shape *a = first, *b = second;
    return strcmp(sc_problem_spell(&a->problem).text, sc_problem_spell(&b->problem).text);
}

/* A shard is a consecutive part of the sorted list. That keeps the problems of one shape together, so that
 * they share compilations and seeds. */
void sc_shard_keep(sc_shard shard, sc_shapes *shapes) {
    if (shard.count == 1)
        return;
    qsort(shapes->items, shapes->count, sizeof(sc_shape), by_spelling);
    sc_shapes kept = {0};
    for (size_t i = 0; i < shapes->count; i++) {
        const sc_shape *shape = &shapes->items[i];
        if (i * (size_t)shard.count / shapes->count == (size_t)shard.index)
            sc_shapes_add(&kept, &shape->problem, shape->name, shape->origin, shape->count);
    }
    sc_shapes_free(shapes);
    *shapes = kept;
}
