#include "runtime/schema/known_ops.h"

#include "runtime/schema/op_reader.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LIBRARY_OPS = 8 };

/* The schemas, with an empty line between each two. */
extern const char sc_library_schemas[];

__asm__(".pushsection .rodata\n"
        ".globl sc_library_schemas\n"
        ".hidden sc_library_schemas\n"
        "sc_library_schemas:\n"
        ".incbin \"" SC_LIBRARY_SCHEMAS "\"\n"
        ".byte 0\n"
        ".popsection\n");

static sc_op library[MOST_LIBRARY_OPS];
static size_t library_count;

typedef struct learnt {
    sc_op op;
    struct learnt *older;
} learnt;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over the two that follow */
static learnt *newest;
static size_t learnt_count;

static void read_library(void) {
    for (const char *text = sc_library_schemas; *text && library_count < MOST_LIBRARY_OPS;) {
        const char *gap = strstr(text, "\n\n");
        const size_t length = gap ? (size_t)(gap - text) + 1 : strlen(text);
        if (sc_op_read(text, length, &library[library_count]) != SHAPECUT_OK)
            return; /* the tool reports it, when it reads the same schema from its templates */
        library_count++;
        text += length + (gap != NULL);
    }
}

static size_t count_library(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_library);
    return library_count;
}

const sc_op *sc_library_op(const char *name) {
    for (size_t i = 0, count = count_library(); i < count; i++)
        if (strcmp(library[i].name, name) == 0)
            return &library[i];
    return NULL;
}

static shapecut_status read_new(const char *text, learnt **entry) {
    if (learnt_count == SC_MAX_KNOWN_OPS)
        return sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "a process holds at most %d distinct schemas",
                       SC_MAX_KNOWN_OPS);
    *entry = calloc(1, sizeof **entry);
    if (!*entry)
        return sc_no_memory();
    const shapecut_status status = sc_op_read(text, strlen(text), &(*entry)->op);
    if (status == SHAPECUT_OK)
        learnt_count++;
    else
        free(*entry);
    return status;
}

static shapecut_status learn_locked(const char *text, const sc_op **op) {
    learnt **place = &newest;
    while (*place && strcmp((*place)->op.text, text) != 0)
        place = &(*place)->older;
    learnt *entry = *place;
    if (entry)
        *place = entry->older;
    else
        SC_TRY(read_new(text, &entry));
    entry->older = newest;
    newest = entry;
    *op = &entry->op;
    return SHAPECUT_OK;
}

shapecut_status sc_op_learn(const char *text, const sc_op **op) {
    char name[SC_WORD_BYTES] = {0};
    if (strncmp(text, "op ", strlen("op ")) == 0) {
        const size_t length = strcspn(text + strlen("op "), ";\n");
        memcpy(name, text + strlen("op "), length < sizeof name ? length : 0);
    }
    *op = sc_library_op(name);
    if (*op)
        return SHAPECUT_OK;
    pthread_mutex_lock(&lock);
    const shapecut_status status = learn_locked(text, op);
    pthread_mutex_unlock(&lock);
    return status;
}

static const sc_op *find(bool (*matches)(const sc_op *op, const char *name), const char *name) {
    for (size_t i = 0, count = count_library(); i < count; i++)
        if (matches(&library[i], name))
            return &library[i];
    pthread_mutex_lock(&lock);
    const learnt *entry = newest;
    while (entry && !matches(&entry->op, name))
        entry = entry->older;
    pthread_mutex_unlock(&lock);
    return entry ? &entry->op : NULL;
}

static bool is_named(const sc_op *op, const char *name) {
    return strcmp(op->name, name) == 0;
}

static bool has_key(const sc_op *op, const char *name) {
    return sc_op_key(op, name) != SC_NONE;
}

const sc_op *sc_known_op(const char *name) {
    return find(is_named, name);
}

bool sc_known_key(const char *name) {
    return find(has_key, name);
}
