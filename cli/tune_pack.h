/* The pack of "tune -o". Under a budget, all of it that does not depend on the search is compiled first, so
 * that finishing it compiles nothing, and takes a time that can be set aside. */
#ifndef SC_TUNE_PACK_H
#define SC_TUNE_PACK_H

#include "autotune/search/problem_search.h"

/* Starts as {0}, then the first group of fields is set. */
typedef struct {
    const sc_testbed *testbed;
    sc_overlay *overlay;
    const sc_shapes *shapes;
    const sc_model_step *step; /* or NULL */
    sc_generals_wanted generals;
    bool has_sequences;

    sc_build *build;          /* holds the general kernels */
    sc_tuning_source tunings; /* which `build` asks */
    sc_rows earlier_winners;  /* as they were before the search */
    bool compiled_ahead;
} sc_tune_pack;

/* Compiles the general kernels and each problem's present choice. Gives the time that finishing will take. */
shapecut_status sc_tune_pack_compile_ahead(sc_tune_pack *pack, double *seconds);

/* `searches` has one for each shape. */
shapecut_status sc_tune_pack_write(sc_tune_pack *pack, const sc_problem_search *searches, const char *path);
void sc_tune_pack_free(sc_tune_pack *pack);

#endif
