/* A pool of threads, each of which looks in the cache and otherwise asks a worker process of its own. NVRTC
 * scales badly across threads, and a process can be killed when a compiler hangs. */
#include "gen/compile/compile.h"

#include "gen/compile/toolchain.h"
#include "gen/support/environment.h"
#include "gen/support/files.h"
#include "gen/support/pack_fields.h"
#include "gen/support/worker.h"

#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

enum { DEFAULT_SECONDS = 300 };

/* The compiler for one architecture, or why there is none. */
typedef struct backend {
    sc_target target;
    shapecut_status status;
    sc_buffer found; /* the compiler's path, a NUL and its identity; or the message */
    struct backend *next;
} backend;

/* All who submit the same code hold the same job. */
struct sc_job {
    sc_hash key;
    sc_compiler *compiler;
    sc_target target;
    char *code;
    sc_hash twin; /* the key of the job whose binary is a by-product of this one, or empty */
    size_t holders;
    bool done;
    shapecut_status status;
    sc_buffer result; /* the binary, or the message */
    sc_job *next;     /* in the queue */
};

typedef struct {
    sc_compiler *compiler;
    pthread_t thread;
    sc_worker *worker;
    const sc_job *job; /* the one that is running */
    bool asking, interrupted;
} seat;

struct sc_compiler {
    char *cache_folder;
    double seconds;            /* for one compilation */
    pthread_mutex_t searching; /* over `backends` and `scout`, and taken before `lock` */
    backend *backends;
    seat scout; /* has no thread; its worker looks for compilers */
    pthread_mutex_t lock;
    pthread_cond_t queued, finished;
    void *jobs; /* a search tree of those that are held, queued or running */
    sc_job *first, *last;
    bool closing;
    size_t seat_count;
    seat seats[];
};

/* ---- Keys ---- */

static void describe_code(const sc_source *source, const sc_target *target, sc_buffer *text) {
    const sc_toolchain *toolchain = sc_toolchain_find(target->language);
    sc_strings flags = {0};
    if (toolchain)
        toolchain->flags(target->arch, &flags);
    sc_buffer_printf(text, "%s %s", target->language, target->arch);
    for (size_t i = 0; i < flags.count; i++)
        sc_buffer_printf(text, " %s", flags.items[i]);
    sc_buffer_printf(text, "\n%s", source->text.data + source->code_start);
    sc_strings_free(&flags);
}

static sc_hash hash_and_free(sc_buffer *text) {
    const sc_hash hash = sc_hash_bytes(text->data, text->size);
    sc_buffer_free(text);
    return hash;
}

sc_hash sc_source_hash(const sc_source *source, const sc_target *target) {
    sc_buffer text = {0};
    sc_put_launch(&text, &source->launch);
    describe_code(source, target, &text);
    return hash_and_free(&text);
}

/* ---- Asking a worker; toolchain.c has the other side ---- */

static char *scratch_name(void) {
    const char *folder = getenv("TMPDIR");
    unsigned long long unique = 0; /* if it stays 0, a clash is an error, and no more */
    if (getentropy(&unique, sizeof unique) != 0)
        unique = 0;
    return sc_sprintf("%s/shapecut-%016llx", folder && *folder ? folder : "/tmp", unique);
}

/* While a seat is marked as asking, sc_compiler_close may interrupt its worker. False once it is closing. */
static bool mark_asking(seat *place, bool asking) {
    pthread_mutex_lock(&place->compiler->lock);
    place->asking = asking && !place->compiler->closing;
    const bool marked = place->asking;
    pthread_mutex_unlock(&place->compiler->lock);
    return marked;
}

static shapecut_status exchange(seat *place, const sc_message *request, sc_message *reply) {
    if (!place->worker)
        SC_TRY(sc_worker_start("compile", &place->worker));
    if (!mark_asking(place, true))
        return sc_fail(SHAPECUT_ERROR_IO, "the compilation was abandoned");
    const sc_worker_outcome outcome = sc_worker_ask(place->worker, request, place->compiler->seconds, reply);
    mark_asking(place, false);
    if (outcome == SC_WORKER_ANSWERED) {
        const shapecut_status status =
            (shapecut_status)json_integer_value(json_object_get(reply->fields, "status"));
        return status == SHAPECUT_OK ? status : sc_fail(status, "%s", reply->payload.data);
    }
    sc_worker_stop(place->worker);
    place->worker = NULL;
    return sc_fail_at(SHAPECUT_ERROR_IO, "the compiler %s",
                      outcome == SC_WORKER_TIMED_OUT ? "was stopped" : "crashed");
}

static shapecut_status ask(seat *place, const sc_target *target, const char *path, const char *code,
                           sc_buffer *answer, sc_buffer *by_product) {
    char *scratch = scratch_name();
    sc_message request = {.fields = json_pack("{sssssb}", "language", target->language, "arch", target->arch,
                                              "twin", by_product != NULL)};
    const char *const parts[] = {scratch, path, code};
    for (size_t i = 0; i < SC_COUNT(parts); i++)
        sc_buffer_append(&request.payload, parts[i], strlen(parts[i]) + 1);
    sc_message reply = {0};
    const shapecut_status status = exchange(place, &request, &reply);
    if (status == SHAPECUT_OK) {
        const size_t extra = (size_t)json_integer_value(json_object_get(reply.fields, "twin"));
        sc_buffer_append(answer, reply.payload.data, reply.payload.size - extra);
        if (by_product)
            sc_buffer_append(by_product, reply.payload.data + reply.payload.size - extra, extra);
    } else {
        sc_folder_remove(scratch);
    }
    sc_message_free(&reply);
    sc_message_free(&request);
    free(scratch);
    return status;
}

/* ---- Finding compilers ---- */

static backend *add_backend(sc_compiler *compiler, const sc_target *target) {
    backend *added = sc_allocate(1, sizeof *added);
    *added = (backend){.target = *target, .next = compiler->backends};
    compiler->backends = added;
    if (sc_toolchain_find(target->language))
        added->status = ask(&compiler->scout, target, "", "", &added->found, NULL);
    else
        added->status = sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "there is no compiler for the language '%s'",
                                target->language);
    if (added->status != SHAPECUT_OK)
        sc_buffer_printf(&added->found, "%s", shapecut_last_error());
    return added;
}

static shapecut_status find_compiler(sc_compiler *compiler, const sc_target *target, const char **path,
                                     const char **identity) {
    pthread_mutex_lock(&compiler->searching);
    const backend *known = compiler->backends;
    while (known && (strcmp(known->target.arch, target->arch) != 0 ||
                     strcmp(known->target.language, target->language) != 0))
        known = known->next;
    if (!known)
        known = add_backend(compiler, target);
    pthread_mutex_unlock(&compiler->searching);
    if (known->status != SHAPECUT_OK)
        return sc_fail(known->status, "%s", known->found.data);
    *path = known->found.data;
    *identity = *path + strlen(*path) + 1;
    return SHAPECUT_OK;
}

shapecut_status sc_compiler_identity(sc_compiler *compiler, const sc_target *target, const char **identity) {
    const char *path = NULL;
    return find_compiler(compiler, target, &path, identity);
}

/* ---- Jobs ---- */

static int by_key(const void *a, const void *b) {
    return strcmp(((const sc_job *)a)->key.hex, ((const sc_job *)b)->key.hex);
}

static sc_hash cache_key(const sc_hash *key, const char *identity) {
    sc_buffer text = {0};
    sc_buffer_printf(&text, "%s %s", key->hex, identity);
    return hash_and_free(&text);
}

static bool twin_is_wanted(const sc_job *job) {
    pthread_mutex_lock(&job->compiler->lock);
    const bool wanted = tfind(&(sc_job){.key = job->twin}, &job->compiler->jobs, by_key);
    pthread_mutex_unlock(&job->compiler->lock);
    return wanted;
}

/* A twin that waits in the queue will find its binary in the cache. */
static shapecut_status obtain_binary(seat *place, sc_job *job) {
    const char *path = NULL, *identity = NULL, *folder = place->compiler->cache_folder;
    SC_TRY(find_compiler(place->compiler, &job->target, &path, &identity));
    const sc_hash key = cache_key(&job->key, identity), twin_key = cache_key(&job->twin, identity);
    if (sc_cache_read(folder, &key, &job->result))
        return SHAPECUT_OK;
    sc_buffer by_product = {0};
    SC_TRY(ask(place, &job->target, path, job->code, &job->result, twin_is_wanted(job) ? &by_product : NULL));
    sc_cache_write(folder, &key, &job->result);
    if (by_product.size)
        sc_cache_write(folder, &twin_key, &by_product);
    sc_buffer_free(&by_product);
    return SHAPECUT_OK;
}

static void free_job(void *node) {
    sc_job *job = node;
    sc_buffer_free(&job->result);
    free(job->code);
    free(job);
}

/* Needs the lock. */
static void drop_if_unwanted(sc_job *job) {
    if (job->holders || !job->done)
        return;
    tdelete(job, &job->compiler->jobs, by_key);
    free_job(job);
}

/* Needs the lock, and lets go of it meanwhile. */
static void run_job(seat *place, sc_job *job) {
    place->job = job;
    pthread_mutex_unlock(&place->compiler->lock);
    job->status = obtain_binary(place, job);
    if (job->status != SHAPECUT_OK)
        sc_buffer_printf(&job->result, "%s", shapecut_last_error());
    pthread_mutex_lock(&place->compiler->lock);
    if (place->interrupted) { /* it may have answered first, but its socket is shut all the same */
        sc_worker_stop(place->worker);
        place->worker = NULL;
    }
    place->interrupted = false;
    place->job = NULL;
}

static void *work(void *argument) {
    seat *place = argument;
    sc_compiler *compiler = place->compiler;
    pthread_mutex_lock(&compiler->lock);
    while (!compiler->closing) {
        sc_job *job = compiler->first;
        if (!job) {
            pthread_cond_wait(&compiler->queued, &compiler->lock);
            continue;
        }
        compiler->first = job->next;
        if (job->holders)
            run_job(place, job);
        job->done = true;
        drop_if_unwanted(job);
        pthread_cond_broadcast(&compiler->finished);
    }
    pthread_mutex_unlock(&compiler->lock);
    sc_worker_stop(place->worker);
    return NULL;
}

/* The opening comment is left out, so the compiler is told the line at which the code starts. */
static char *numbered_code(const sc_source *source, const sc_target *target) {
    const sc_toolchain *toolchain = sc_toolchain_find(target->language);
    size_t line = 1;
    for (size_t i = 0; i < source->code_start; i++)
        line += source->text.data[i] == '\n';
    return sc_sprintf("#line %zu \"%s\"\n%s", line, toolchain ? toolchain->file_name : "",
                      source->text.data + source->code_start);
}

static sc_hash job_key(const sc_source *source, const sc_target *target) {
    sc_buffer text = {0};
    describe_code(source, target, &text);
    return hash_and_free(&text);
}

sc_job *sc_compiler_submit(sc_compiler *compiler, const sc_source *source, const sc_target *target) {
    sc_job *fresh = sc_allocate(1, sizeof *fresh);
    *fresh = (sc_job){job_key(source, target), compiler, *target, .code = numbered_code(source, target)};
    const sc_toolchain *toolchain = sc_toolchain_find(target->language);
    sc_target twin = *target;
    if (toolchain && toolchain->twin && toolchain->twin(target->arch, twin.arch, sizeof twin.arch))
        fresh->twin = job_key(source, &twin);
    pthread_mutex_lock(&compiler->lock);
    sc_job *job = *(sc_job **)sc_needed(tsearch(fresh, &compiler->jobs, by_key));
    job->holders++;
    if (job == fresh) {
        *(compiler->first ? &compiler->last->next : &compiler->first) = job;
        compiler->last = job;
        pthread_cond_signal(&compiler->queued);
    } else {
        free_job(fresh);
    }
    pthread_mutex_unlock(&compiler->lock);
    return job;
}

void sc_job_cancel(sc_job *job) {
    sc_compiler *compiler = job->compiler;
    pthread_mutex_lock(&compiler->lock);
    job->holders--;
    drop_if_unwanted(job);
    pthread_mutex_unlock(&compiler->lock);
}

/* Needs the lock. Returns when any job ends, or after this long. */
static void wait_for_a_job(sc_compiler *compiler, double seconds) {
    enum { NANOSECONDS = 1000000000 };
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    const long long total = until.tv_nsec + (long long)(seconds * NANOSECONDS);
    until = (struct timespec){until.tv_sec + total / NANOSECONDS, total % NANOSECONDS};
    pthread_cond_timedwait(&compiler->finished, &compiler->lock, &until);
}

bool sc_job_wait(sc_job *job, double seconds) {
    pthread_mutex_lock(&job->compiler->lock);
    if (!job->done)
        wait_for_a_job(job->compiler, seconds);
    const bool done = job->done;
    pthread_mutex_unlock(&job->compiler->lock);
    return done;
}

/* It waits until they are gone, so that nobody who submits the same code inherits a stopped job. */
void sc_compiler_stop_unwanted(sc_compiler *compiler) {
    pthread_mutex_lock(&compiler->lock);
    for (bool any = true; any;) {
        any = false;
        for (seat *place = compiler->seats; place < compiler->seats + compiler->seat_count; place++) {
            if (!place->job || place->job->holders)
                continue;
            any = true;
            place->interrupted = place->interrupted || place->asking;
            if (place->asking)
                sc_worker_interrupt(place->worker);
        }
        if (any)
            wait_for_a_job(compiler, 0.01);
    }
    pthread_mutex_unlock(&compiler->lock);
}

shapecut_status sc_job_finish(sc_job *job, sc_buffer *binary) {
    sc_compiler *compiler = job->compiler;
    pthread_mutex_lock(&compiler->lock);
    while (!job->done)
        pthread_cond_wait(&compiler->finished, &compiler->lock);
    pthread_mutex_unlock(&compiler->lock);
    const shapecut_status status = job->status;
    if (status == SHAPECUT_OK)
        sc_buffer_append(binary, job->result.data, job->result.size);
    else
        sc_set_error("%s", job->result.data);
    sc_job_cancel(job);
    return status;
}

/* ---- The pool ---- */

static size_t core_count(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed) : 1;
}

shapecut_status sc_compiler_open(const char *cache_folder, int jobs, sc_compiler **compiler) {
    *compiler = NULL;
    double seconds = DEFAULT_SECONDS;
    SC_TRY(sc_environment_seconds("SHAPECUT_COMPILE_SECONDS", &seconds));
    if (cache_folder && !*cache_folder)
        return sc_invalid("the name of the cache folder is empty");
    const size_t wanted = jobs > 0 ? (size_t)jobs : core_count();
    sc_compiler *pool = sc_allocate(1, sizeof *pool + wanted * sizeof(seat));
    pool->cache_folder = cache_folder ? sc_sprintf("%s", cache_folder) : sc_cache_default_folder();
    pool->seconds = seconds;
    pool->scout.compiler = pool;
    pthread_mutex_init(&pool->searching, NULL);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->queued, NULL);
    pthread_cond_init(&pool->finished, NULL);
    int error = 0;
    while (!error && pool->seat_count < wanted) { /* fewer threads than wanted are only slower */
        seat *place = &pool->seats[pool->seat_count];
        place->compiler = pool;
        error = pthread_create(&place->thread, NULL, work, place);
        pool->seat_count += !error;
    }
    if (!pool->seat_count) {
        sc_compiler_close(pool);
        return sc_fail(SHAPECUT_ERROR_NO_MEMORY, "cannot start a thread: %s", strerror(error));
    }
    *compiler = pool;
    return SHAPECUT_OK;
}

void sc_compiler_close(sc_compiler *compiler) {
    if (!compiler)
        return;
    pthread_mutex_lock(&compiler->lock);
    compiler->closing = true;
    for (size_t i = 0; i < compiler->seat_count; i++)
        if (compiler->seats[i].asking)
            sc_worker_interrupt(compiler->seats[i].worker);
    pthread_cond_broadcast(&compiler->queued);
    pthread_mutex_unlock(&compiler->lock);
    for (size_t i = 0; i < compiler->seat_count; i++)
        pthread_join(compiler->seats[i].thread, NULL);
    sc_worker_stop(compiler->scout.worker);
    while (compiler->backends) {
        backend *known = compiler->backends;
        compiler->backends = known->next;
        sc_buffer_free(&known->found);
        free(known);
    }
    tdestroy(compiler->jobs, free_job);
    pthread_cond_destroy(&compiler->finished);
    pthread_cond_destroy(&compiler->queued);
    pthread_mutex_destroy(&compiler->lock);
    pthread_mutex_destroy(&compiler->searching);
    free(compiler->cache_folder);
    free(compiler);
}
