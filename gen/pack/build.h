/* From problems, targets and tunings to a pack. */
#ifndef SC_BUILD_H
#define SC_BUILD_H

#include "gen/compile/compile.h"
#include "gen/pack/pack_writer.h"
#include "gen/step/model_step.h"

/* A winner on one device. */
typedef struct {
    char device[128];
    uint32_t sm_count, bandwidth_gbs;
    char variant[256];
    sc_hash hash; /* of the source that was timed */
    double microseconds;
} sc_tuning;

typedef SC_LIST(sc_tuning) sc_tunings;

/* Appends the winners for exactly this problem and architecture. Of several for one device, the first that is
 * still valid is used. */
typedef struct {
    shapecut_status (*find)(void *state, const sc_problem *problem, const char *arch, sc_tunings *tunings);
    void *state;
} sc_tuning_source;

/* A specialised kernel for a problem: tuned, or else with the default parameters. */
typedef struct {
    sc_origin origin;
    sc_tuning tuning; /* only `variant` unless tuned; the time is 0 if it is borrowed or stale */
    sc_source source;
} sc_choice;

typedef SC_LIST(sc_choice) sc_choices;

/* One choice for each device that has a usable tuning, its own or that of a similar problem. Failing
 * that, the default. None if only general kernels serve the problem. `tunings` may be NULL. */
shapecut_status sc_pack_variants(sc_generator *generator, const sc_tuning_source *tunings,
                                 const sc_problem *problem, const sc_target *target, sc_choices *choices);
void sc_choices_free(sc_choices *choices);

/* Collects kernels, which compile in the background meanwhile. */
typedef struct sc_build sc_build;

/* All three must outlive the build. `tunings` may be NULL. With no compiler the pack has rules and no code,
 * which is enough to explain them. */
sc_build *sc_build_begin(sc_generator *generator, sc_compiler *compiler, const sc_tuning_source *tunings);

/* The kernels of sc_pack_variants. */
shapecut_status sc_build_add_problem(sc_build *build, const sc_problem *problem, const sc_target *target);

/* One variant, as a specialised kernel. One that cannot serve the problem is SHAPECUT_ERROR_INVALID. */
shapecut_status sc_build_add_variant(sc_build *build, const sc_problem *problem, const sc_target *target,
                                     const char *variant);

/* The general kernels for the ops and types of `shapes`. */
shapecut_status sc_build_add_generals(sc_build *build, const sc_shapes *shapes, const sc_target *target);
/* Those, and all that the library has built in. PTX that follows an older one, which serves its GPUs too,
 * gets only the kernels that a decode step may run. */
shapecut_status sc_build_add_library(sc_build *build, const sc_shapes *shapes, const sc_target *target);
/* Only those of `shapes` that the library lacks. If there are none, this needs no compiler. */
shapecut_status sc_build_add_supplement(sc_build *build, const sc_shapes *shapes, const sc_target *target);
bool sc_build_is_empty(const sc_build *build);

/* The pack will carry this step program, which must outlive the build. */
void sc_build_set_program(sc_build *build, const char *program);

/* The step's program, and in place of sc_build_add_generals, the general kernels of all that it may launch.
 */
shapecut_status sc_build_add_step(sc_build *build, const sc_model_step *step, const sc_target *target);

/* Waits for the compilers and puts the pack in an empty buffer. `progress` may be NULL. */
shapecut_status sc_build_finish(sc_build *build, void (*progress)(size_t done, size_t total),
                                sc_buffer *pack);
void sc_build_free(sc_build *build);

#endif
