#include "runtime/plan/untuned_log.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#define VARIABLE "SHAPECUT_RECORD"

enum { MOST_BATCH = 64 }; /* larger ones have no kernels of their own to tune */

struct sc_sighting {
    sc_problem problem;
    atomic_uint_least64_t met; /* bit b - 1 for batch b */
    uint64_t written;
    sc_sighting *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over all but `met` */
static sc_sighting *sightings;
static char *path; /* absolute, since the process may change its folder; NULL until the first sighting */

void sc_sighting_note(sc_sighting *sighting, uint64_t batch) {
    const uint64_t bit = batch >= 1 && batch <= MOST_BATCH ? UINT64_C(1) << (batch - 1) : 0;
    if (bit & ~atomic_load_explicit(&sighting->met, memory_order_relaxed))
        atomic_fetch_or_explicit(&sighting->met, bit, memory_order_relaxed);
}

/* The columns never change, since the ranks of a job, and its later runs, add to one file. */
static const char *const columns[] = {"n",   "k",      "batch",  "dtype", "weights", "bias",     "launch",
                                      "out", "scales", "layout", "norm",  "glu",     "residual", "act"};

SC_PRINTF(2, 3) static void extend(sc_spelling *row, const char *format, ...) {
    const size_t length = strlen(row->text);
    va_list args;
    va_start(args, format);
    vsnprintf(row->text + length, sizeof row->text - length, format, args);
    va_end(args);
}

static sc_spelling spell_header(void) {
    sc_spelling row = {"op"};
    for (size_t i = 0; i < SC_COUNT(columns); i++)
        extend(&row, ",%s", columns[i]);
    return row;
}

/* A key that has no column follows the op's name, in the first cell. */
static sc_spelling spell_row(const sc_problem *problem) {
    const sc_op *op = problem->op;
    sc_spelling row = {""};
    unsigned in_columns = 0;
    for (size_t i = 0; i < SC_COUNT(columns); i++)
        in_columns |= sc_problem_bit(problem, columns[i]);
    extend(&row, "%s", op->name);
    for (int key = 0; key < op->key_count; key++)
        if (!(in_columns & 1U << key) && !sc_problem_omits(problem, key))
            extend(&row, " %s=%s", op->keys[key].name, sc_problem_spell_value(problem, key).word);
    for (size_t i = 0; i < SC_COUNT(columns); i++) {
        const int key = sc_op_key(op, columns[i]);
        extend(&row, ",%s", key == SC_NONE ? "" : sc_problem_spell_value(problem, key).word);
    }
    return row;
}

/* Reads a line, without its end. The lock is held meanwhile, but no launch ever waits for that. */
static bool read_line(FILE *file, sc_spelling *line, bool *ended) {
    size_t length = 0;
    int next = getc(file); /* NOLINT(clang-analyzer-unix.BlockInCriticalSection) */
    if (next == EOF)
        return false;
    for (; next != EOF && next != '\n';
         next = getc(file)) /* NOLINT(clang-analyzer-unix.BlockInCriticalSection) */
        if (next != '\r' && length + 1 < sizeof line->text)
            line->text[length++] = (char)next;
    line->text[length] = '\0';
    *ended = next == '\n';
    return true;
}

/* Rows are few and each is written once, so the file is simply read again for each. */
static void add_row(FILE *file, const char *row) {
    sc_spelling line;
    bool ended = true;
    fseek(file, 0, SEEK_SET);
    while (read_line(file, &line, &ended))
        if (strcmp(line.text, row) == 0)
            return;
    fseek(file, 0, SEEK_END);
    fprintf(file, "%s%s\n", ended ? "" : "\n", row);
}

static shapecut_status io_failure(void) {
    return sc_fail(SHAPECUT_ERROR_IO, "%s", strerror(errno));
}

static shapecut_status add_rows(FILE *file) {
    const sc_spelling header = spell_header();
    sc_spelling line;
    bool ended = true;
    if (flock(fileno(file), LOCK_EX) != 0) /* the ranks of one job share the file */
        return io_failure();
    if (!read_line(file, &line, &ended))
        add_row(file, header.text);
    else if (strcmp(line.text, header.text) != 0)
        return sc_invalid("its first line is not '%s'; name a new file", header.text);
    for (sc_sighting *sighting = sightings; sighting; sighting = sighting->next) {
        const uint64_t met = atomic_load(&sighting->met);
        sc_problem problem = sighting->problem;
        for (int64_t batch = 1; batch <= MOST_BATCH; batch++) {
            sc_problem_put_number(&problem, "batch", batch);
            if ((met & ~sighting->written) >> (batch - 1) & 1)
                add_row(file, spell_row(&problem).text);
        }
        if (fflush(file) != 0 || ferror(file))
            return io_failure();
        sighting->written = met;
    }
    return fflush(file) == 0 ? SHAPECUT_OK : io_failure();
}

static shapecut_status update(const char *name) {
    FILE *file = fopen(name, "a+e");
    const shapecut_status status = file ? add_rows(file) : io_failure();
    if (file)
        fclose(file);
    return status == SHAPECUT_OK ? status : sc_fail_at(status, VARIABLE ": %s", name);
}

static shapecut_status flush_locked(void) {
    for (const sc_sighting *sighting = sightings; sighting; sighting = sighting->next)
        if (atomic_load(&sighting->met) != sighting->written)
            return update(path);
    return SHAPECUT_OK;
}

static shapecut_status watch_locked(const char *name, const sc_problem *problem, sc_sighting **sighting) {
    if (!path) {
        SC_TRY(update(name));
        path = realpath(name, NULL);
        if (!path)
            return sc_fail_at(io_failure(), VARIABLE ": %s", name);
    }
    flush_locked(); /* a disk that has filled up since must not stop a running server from planning */
    sc_sighting **place = &sightings;
    while (*place && sc_problem_mismatch(&(*place)->problem, problem) & ~sc_problem_bit(problem, "batch"))
        place = &(*place)->next;
    if (!*place) {
        *place = calloc(1, sizeof **place);
        if (!*place)
            return sc_no_memory();
        (*place)->problem = *problem;
    }
    *sighting = *place;
    return SHAPECUT_OK;
}

/* A problem with an empty dimension has nothing to tune. */
static bool is_recorded(const sc_problem *problem) {
    bool recorded = problem->op->recorded;
    for (int i = 0; i < problem->op->key_count; i++) {
        const sc_key *key = &problem->op->keys[i];
        recorded &= key->kind != SC_DIMENSION || key->fallback || problem->values[i].number;
    }
    return recorded;
}

shapecut_status sc_untuned_log_watch(const sc_problem *problem, sc_sighting **sighting) {
    const char *name = secure_getenv(VARIABLE);
    *sighting = NULL;
    if (!name || !*name || !is_recorded(problem))
        return SHAPECUT_OK;
    pthread_mutex_lock(&lock);
    const shapecut_status status = watch_locked(name, problem, sighting);
    pthread_mutex_unlock(&lock);
    return status;
}

shapecut_status shapecut_flush_record(void) {
    pthread_mutex_lock(&lock);
    const shapecut_status status = flush_locked();
    pthread_mutex_unlock(&lock);
    return status;
}

/* Also at exit, since many programs never close a context. After a fork the lock may never come free. */
__attribute__((destructor)) void sc_untuned_log_try_flush(void) {
    if (pthread_mutex_trylock(&lock) != 0)
        return;
    flush_locked();
    pthread_mutex_unlock(&lock);
}
