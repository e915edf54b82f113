/* A child process of this executable, for work that may crash, hang or hold a global lock. */
#ifndef SC_WORKER_H
#define SC_WORKER_H

#include "gen/support/buffer.h"

#include <jansson.h>

/* One side of the conversation: an object, and bytes that may be empty. */
typedef struct {
    json_t *fields;
    sc_buffer payload;
} sc_message;

void sc_message_free(sc_message *message);

/* Not thread-safe, but each thread may have workers of its own. */
typedef struct sc_worker sc_worker;

/* Runs "shapecut worker ROLE". The child ignores Ctrl-C, and ends when this process does. */
shapecut_status sc_worker_start(const char *role, sc_worker **worker);

/* Kills the child if it is busy. NULL is allowed. */
void sc_worker_stop(sc_worker *worker);

/* Makes the present or next sc_worker_ask end at once, as a crash. Any thread may call this. */
void sc_worker_interrupt(sc_worker *worker);

typedef enum {
    SC_WORKER_ANSWERED,
    SC_WORKER_CRASHED,   /* shapecut_last_error says how; the worker is of no further use */
    SC_WORKER_TIMED_OUT, /* likewise */
} sc_worker_outcome;

sc_worker_outcome sc_worker_ask(sc_worker *worker, const sc_message *request, double seconds,
                                sc_message *reply);

/* In the child: answers requests until the parent hangs up, and returns the exit code. `reply->fields` starts
 * as an empty object. */
int sc_worker_serve(void (*answer)(void *state, const sc_message *request, sc_message *reply), void *state);

#endif
