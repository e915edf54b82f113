#include "runtime/plan/untuned_log.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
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

/* A line of the file: the problem's, or with NULL the header. */
static sc_spelling spell_row(const sc_problem *problem) {
    sc_spelling row;
    int length = snprintf(row.text, sizeof row.text, "%s", problem ? problem->op : "op");
    for (sc_key key = 0; key < SC_KEY_COUNT; key++) {
        char *end = row.text + length;
        const size_t room = sizeof row.text - (size_t)length;
        if (problem && !sc_problem_has(problem, key))
            length += snprintf(end, room, ",");
        else if (problem && sc_key_is_number(key))
            length += snprintf(end, room, ",%" PRId64, sc_problem_number(problem, key));
        else
            length += snprintf(end, room, ",%s", problem ? sc_problem_word(problem, key) : sc_key_name(key));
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
    const sc_spelling header = spell_row(NULL);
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
        for (problem.batch = 1; problem.batch <= MOST_BATCH; problem.batch++)
            if ((met & ~sighting->written) >> (problem.batch - 1) & 1)
                add_row(file, spell_row(&problem).text);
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
    while (*place && sc_problem_mismatch(&(*place)->problem, problem) & ~SC_KEY_BIT(SC_KEY_BATCH))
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

shapecut_status sc_untuned_log_watch(const sc_problem *problem, sc_sighting **sighting) {
    const char *name = secure_getenv(VARIABLE);
    *sighting = NULL;
    if (!name || !*name || strcmp(problem->op, "linear") != 0 || !problem->k)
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
