/* Measures kernels in a child process, which is replaced when one of them crashes it, hangs it or ruins its
 * GPU context. Not thread-safe, but each thread may have a client of its own. */
#ifndef SC_CLIENT_H
#define SC_CLIENT_H

#include "autotune/db/row.h"
#include "gen/shapes/sequence.h"
#include "gen/support/worker.h"

/* Starts as {0}, then the first three fields are set. */
typedef struct {
    const char *device_option; /* as in shapecut_options */
    const sc_strings *template_folders;
    bool exact_buffers; /* see sc_buffers.exact */

    sc_device device; /* only its description; the parent never opens it */
    char driver[SC_WORD_BYTES];
    int device_count; /* of that driver */
    bool emulated;
    sc_worker *worker;
} sc_client;

/* Call sc_client_close whatever this returns. */
shapecut_status sc_client_open(sc_client *client);
void sc_client_close(sc_client *client);

typedef enum { SC_SUBJECT_PACK, SC_SUBJECT_CUBLAS, SC_SUBJECT_CUBLASLT } sc_subject;

typedef enum {
    SC_TIME_ONCE,
    SC_TIME_IN_ROUNDS, /* the median of several timings */
    SC_TIME_OP_BY_OP   /* and then again without each problem's launches */
} sc_step_timing;

typedef struct {
    const sc_problem *problem;
    sc_subject subject;
    const sc_buffer *pack; /* the runtime picks the kernel */
    bool verify, outliers, time;
    double leader;         /* the time to beat, or 0 */
    double seconds;        /* the time limit, or 0 for one that suits the problem and the device */
    double deadline;       /* on sc_now's clock, or 0. It cuts the limit short. */
    sc_step_timing timing; /* of a sequence that is a step */
} sc_request;

typedef struct {
    sc_result result;
    char kernel[320]; /* as the runtime names it */
    bool cut_short;   /* the deadline came first, and the result means nothing */
} sc_reading;

/* Whatever the kernel does ends up in the reading. A failure means that the problem cannot be measured. */
shapecut_status sc_client_measure(sc_client *client, const sc_request *request, sc_reading *reading);

/* Starts as {0}. The two lists have an entry for each problem of a sequence. */
typedef struct {
    sc_strings kernels;
    double added[SC_MOST_SEQUENCE_PROBLEMS]; /* the microseconds that its launches add to a step */
    double distinct; /* the mean number of values in a step's activations of ids, or 0 if it has none */
} sc_cycle_details;

/* The same for one cycle of a sequence, with the kernels that the runtime picks from these packs. The
 * request's problem and pack are not used. `details` may be NULL. */
shapecut_status sc_client_measure_sequence(sc_client *client, const sc_sequence *sequence,
                                           const sc_buffer *const *packs, size_t pack_count,
                                           const sc_request *request, sc_reading *reading,
                                           sc_cycle_details *details);

/* The body of "shapecut worker measure". */
int sc_measure_worker_main(void);

#endif
