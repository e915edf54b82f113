#include "cli/tune_pack.h"

#include "autotune/measure/timing.h"
#include "gen/support/files.h"

#include <stdlib.h>

static shapecut_status begin(sc_tune_pack *pack) {
    const sc_testbed *testbed = pack->testbed;
    pack->build = sc_build_begin(testbed->generator, testbed->compiler, &pack->tunings);
    if (pack->step && pack->generals == SC_GENERALS_TOO)
        return sc_build_add_step(pack->build, pack->step, &testbed->target);
    if (pack->step)
        sc_build_set_program(pack->build, pack->step->text.program);
    return sc_testbed_add_generals(testbed, pack->shapes, pack->generals, pack->build);
}

/* Jobs start in order, so once the problems' kernels are compiled, the general ones are done or nearly so. */
shapecut_status sc_tune_pack_compile_ahead(sc_tune_pack *pack, double *seconds) {
    static const double TO_WRITE_AND_EXIT = 0.5;
    const sc_testbed *testbed = pack->testbed;
    SC_TRY(begin(pack));
    const sc_tuning_source tunings = sc_overlay_source(pack->overlay);
    sc_build *present = sc_build_begin(testbed->generator, testbed->compiler, &tunings);
    const double start = sc_now();
    shapecut_status status = SHAPECUT_OK;
    for (size_t i = 0; status == SHAPECUT_OK && i < pack->shapes->count; i++)
        status = sc_build_add_problem(present, &pack->shapes->items[i].problem, &testbed->target);
    *seconds = TO_WRITE_AND_EXIT + sc_now() - start; /* the templates' work, which finishing does again */
    sc_buffer unused = {0};
    if (status == SHAPECUT_OK)
        status = sc_build_finish(present, NULL, &unused);
    sc_buffer_free(&unused);
    sc_build_free(present);
    pack->earlier_winners = pack->overlay->winners;
    pack->overlay->winners = (sc_rows){0};
    pack->overlay->loaded = false;
    pack->compiled_ahead = true;
    return status;
}

/* A problem that the budget did not reach keeps its earlier choice. Otherwise it might borrow a similar
 * problem's new winner, which would have to be compiled for it. The search of a sequence gives each of its
 * problems a winner. */
shapecut_status sc_tune_pack_write(sc_tune_pack *pack, const sc_problem_search *searches, const char *path) {
    sc_overlay earlier = *pack->overlay;
    earlier.winners = pack->earlier_winners;
    earlier.loaded = true;
    pack->overlay->loaded = false;
    sc_compiler_stop_unwanted(pack->testbed->compiler);
    if (!pack->build)
        SC_TRY(begin(pack));
    for (size_t i = 0; i < pack->shapes->count; i++) {
        const bool unreached =
            pack->compiled_ahead && !pack->has_sequences && !sc_problem_search_winner(&searches[i]);
        pack->tunings = sc_overlay_source(unreached ? &earlier : pack->overlay);
        const shapecut_status status =
            sc_build_add_problem(pack->build, &pack->shapes->items[i].problem, &pack->testbed->target);
        pack->tunings = (sc_tuning_source){0};
        SC_TRY(status);
    }
    sc_buffer bytes = {0};
    shapecut_status status = sc_build_finish(pack->build, NULL, &bytes);
    if (status == SHAPECUT_OK)
        status = sc_output_write(path, &bytes);
    sc_buffer_free(&bytes);
    return status;
}

void sc_tune_pack_free(sc_tune_pack *pack) {
    sc_build_free(pack->build);
    free(pack->earlier_winners.items);
}
