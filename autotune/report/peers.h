/* Another library's times, from a table with the columns format, n, k and batch. */
#ifndef SC_PEERS_H
#define SC_PEERS_H

#include "gen/support/buffer.h"
#include "runtime/schema/problem.h"

typedef struct {
    sc_problem problem; /* only its weights and dimensions count */
    double microseconds;
} sc_peer_time;

/* Starts as {0}. */
typedef struct {
    char *name; /* "ggml", for the column ggml_us */
    SC_LIST(sc_peer_time) times;
} sc_peer;

/* `column` names the times. NULL takes the first column whose name ends in _us, other than floor_us. Call
 * sc_peer_free whatever this returns. */
shapecut_status sc_peer_read(const char *path, const char *column, sc_peer *peer);
void sc_peer_free(sc_peer *peer);

/* 0 if the table has no time for it. */
double sc_peer_find(const sc_peer *peer, const sc_problem *problem);

#endif
