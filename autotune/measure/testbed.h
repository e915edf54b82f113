/* All that it takes to go from a variant to a reading on one device. */
#ifndef SC_TESTBED_H
#define SC_TESTBED_H

#include "autotune/measure/client.h"
#include "gen/pack/build.h"

/* Starts as {0}, then the generator, the compiler and the client's options are set. */
typedef struct {
    sc_generator *generator;
    sc_compiler *compiler;
    sc_client client;
    sc_target target;
    sc_formats formats;
    const char *compiler_identity; /* set by those who need a compiler */
} sc_testbed;

/* Call sc_testbed_close whatever this returns. */
shapecut_status sc_testbed_open(sc_testbed *testbed);
void sc_testbed_close(sc_testbed *testbed);

/* A variant on its way through the compiler. */
typedef struct {
    const sc_problem *problem;
    const char *variant;
    sc_source source; /* without its text */
    sc_hash hash;
    sc_job *job;
    sc_buffer pack; /* has this kernel alone */
    bool unbuilt;   /* the compiler crashed or hung: perhaps no fault of the code */
} sc_candidate;

/* Keeps both pointers. Fails if the templates refuse the variant. Call sc_candidate_free in any case. */
shapecut_status sc_candidate_begin(const sc_testbed *testbed, const sc_problem *problem, const char *variant,
                                   sc_candidate *candidate);

/* Waits for the compiler and makes the candidate's pack, unless it has one. If it still has none, the reading
 * says why: the deadline came first, or the code does not compile. */
shapecut_status sc_candidate_build(const sc_testbed *testbed, sc_candidate *candidate, double deadline,
                                   sc_reading *reading);

/* On any thread: waits for the compiler if need be, then measures. The request's problem and pack are set
 * here. Code that does not compile gets a verdict, like any other fault of the candidate's. */
shapecut_status sc_candidate_measure(const sc_testbed *testbed, sc_client *client, sc_candidate *candidate,
                                     sc_request request, sc_reading *reading);
void sc_candidate_free(sc_candidate *candidate);

/* The hash of a variant's source as it is now; empty if the templates refuse it. */
sc_hash sc_variant_hash(sc_generator *generator, const sc_problem *problem, const sc_target *target,
                        const char *variant);

typedef enum {
    SC_GENERALS_IF_NEEDED, /* for the problems that have no kernel of their own */
    SC_GENERALS_TOO,
    SC_GENERALS_ONLY,
} sc_generals_wanted;

shapecut_status sc_testbed_add_generals(const sc_testbed *testbed, const sc_shapes *shapes,
                                        sc_generals_wanted generals, sc_build *build);

/* Puts a pack of the problems' tuned or default kernels in an empty buffer. */
shapecut_status sc_testbed_pack(const sc_testbed *testbed, const sc_tuning_source *tunings,
                                const sc_shapes *shapes, sc_generals_wanted generals, sc_buffer *pack);

/* Measures how many bytes the device reads in a microsecond. */
shapecut_status sc_testbed_bandwidth(sc_testbed *testbed, double *bandwidth);

/* The time in which a problem's bytes can move at that rate; 0 if either is unknown. */
double sc_testbed_floor(const sc_testbed *testbed, const sc_problem *problem, double bandwidth);
double sc_testbed_sequence_floor(const sc_testbed *testbed, const sc_sequence *sequence, double bandwidth);

#endif
