#include "gen/pack/build.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    sc_problem problem;
    sc_target target;
    sc_choice choice; /* without its text, which the job has */
    sc_job *job;
} pending;

struct sc_build {
    sc_generator *generator;
    sc_compiler *compiler;
    const sc_tuning_source *tunings;
    SC_LIST(pending) kernels;
    const char *program; /* or NULL */
    long whole_ptx;      /* 80 if it has all of the library's kernels for compute_80; or 0 */
};

sc_build *sc_build_begin(sc_generator *generator, sc_compiler *compiler, const sc_tuning_source *tunings) {
    sc_build *build = sc_allocate(1, sizeof *build);
    *build = (sc_build){.generator = generator, .compiler = compiler, .tunings = tunings};
    return build;
}

static void submit(sc_build *build, const sc_problem *problem, const sc_target *target,
                   const sc_choice *choice) {
    pending *kernel = SC_PUSH(&build->kernels);
    *kernel = (pending){*problem, *target, *choice, NULL};
    if (build->compiler)
        kernel->job = sc_compiler_submit(build->compiler, &choice->source, target);
    kernel->choice.source.text = (sc_buffer){0};
}

static shapecut_status need_compiler(const sc_build *build, const sc_target *target) {
    const char *identity = NULL;
    return build->compiler ? sc_compiler_identity(build->compiler, target, &identity) : SHAPECUT_OK;
}

shapecut_status sc_build_add_problem(sc_build *build, const sc_problem *problem, const sc_target *target) {
    SC_TRY(need_compiler(build, target));
    sc_choices choices = {0};
    const shapecut_status status =
        sc_pack_variants(build->generator, build->tunings, problem, target, &choices);
    for (size_t i = 0; status == SHAPECUT_OK && i < choices.count; i++)
        submit(build, problem, target, &choices.items[i]);
    sc_choices_free(&choices);
    return status;
}

shapecut_status sc_build_add_variant(sc_build *build, const sc_problem *problem, const sc_target *target,
                                     const char *variant) {
    SC_TRY(need_compiler(build, target));
    sc_choice choice = {.origin = SC_SPECIALISED};
    strncat(choice.tuning.variant, variant, sizeof choice.tuning.variant - 1);
    if (sc_generator_emit(build->generator, problem, target, choice.tuning.variant, &choice.source) !=
        SHAPECUT_OK)
        return sc_fail_at(SHAPECUT_ERROR_INVALID, "%s", sc_problem_spell(problem).text);
    submit(build, problem, target, &choice);
    sc_source_free(&choice.source);
    return SHAPECUT_OK;
}

/* A type's general kernels go in all together, whatever sizes they suit. Among equals the later pack wins, so
 * one that held only the slower ones would hide the faster ones of the packs before it. */
static bool is_wanted(const sc_shapes *shapes, const sc_general *general) {
    for (size_t i = 0; i < shapes->count; i++)
        if (!sc_problem_mismatch(&general->pattern, &shapes->items[i].problem))
            return true;
    return false;
}

typedef enum { WANTED, WANTED_OR_BUILT_IN, WANTED_OR_ON_PATH, WANTED_UNLESS_BUILT_IN } selection;

static bool is_selected(const sc_shapes *shapes, selection which, const sc_general *general) {
    if (!general->built_in || which == WANTED)
        return is_wanted(shapes, general);
    return which == WANTED_OR_ON_PATH ? !general->off_path : which == WANTED_OR_BUILT_IN;
}

static shapecut_status add_general(sc_build *build, const sc_general *general, const sc_target *target) {
    sc_choice choice = {.origin = SC_GENERAL};
    _Static_assert(sizeof choice.tuning.variant == sizeof general->variant, "a variant must fit");
    memcpy(choice.tuning.variant, general->variant, sizeof general->variant);
    SC_TRY(sc_generator_emit(build->generator, &general->pattern, target, general->variant, &choice.source));
    memcpy(choice.source.tags, general->tags, sizeof choice.source.tags);
    sc_launch *launch = &choice.source.launch;
    shapecut_status status = SHAPECUT_OK;
    if (launch->guard_count + general->guard_count > SC_MAX_GUARDS)
        status = sc_invalid("%s has more than %d guards", general->variant, SC_MAX_GUARDS);
    for (uint32_t i = 0; status == SHAPECUT_OK && i < general->guard_count; i++)
        launch->guards[launch->guard_count++] = general->guards[i];
    if (status == SHAPECUT_OK)
        submit(build, &general->pattern, target, &choice);
    sc_source_free(&choice.source);
    return status;
}

/* Whether a later kernel is a choice for all that this one is. The last of such a chain has none. */
static bool has_fallback(const sc_generals *generals, size_t index) {
    const sc_problem *pattern = &generals->items[index].pattern;
    for (const sc_general *later = &generals->items[index + 1]; later < generals->items + generals->count;
         later++)
        if (!later->guard_count && !(pattern->any & ~later->pattern.any) &&
            !sc_problem_mismatch(&later->pattern, pattern))
            return true;
    return false;
}

static shapecut_status add_generals(sc_build *build, const sc_shapes *shapes, selection which,
                                    const sc_target *target) {
    sc_generals generals = {0};
    shapecut_status status = sc_generator_generals(build->generator, target, &generals);
    for (size_t i = 0; status == SHAPECUT_OK && i < generals.count; i++) {
        if (!is_selected(shapes, which, &generals.items[i]))
            continue;
        status = need_compiler(build, target);
        if (status != SHAPECUT_OK)
            break;
        status = add_general(build, &generals.items[i], target);
        if (status == SHAPECUT_ERROR_UNSUPPORTED && has_fallback(&generals, i))
            status = SHAPECUT_OK;
        else if (status != SHAPECUT_OK)
            status = sc_fail_at(status, "%s, for %s", sc_problem_spell(&generals.items[i].pattern).text,
                                target->arch);
    }
    free(generals.items);
    return status;
}

shapecut_status sc_build_add_generals(sc_build *build, const sc_shapes *shapes, const sc_target *target) {
    return add_generals(build, shapes, WANTED, target);
}

shapecut_status sc_build_add_library(sc_build *build, const sc_shapes *shapes, const sc_target *target) {
    static const char prefix[] = "compute_";
    const long ptx = strncmp(target->arch, prefix, strlen(prefix)) == 0
                         ? strtol(target->arch + strlen(prefix), NULL, 10)
                         : 0;
    if (build->whole_ptx && ptx > build->whole_ptx)
        return add_generals(build, shapes, WANTED_OR_ON_PATH, target);
    build->whole_ptx = ptx ? ptx : build->whole_ptx;
    return add_generals(build, shapes, WANTED_OR_BUILT_IN, target);
}

shapecut_status sc_build_add_supplement(sc_build *build, const sc_shapes *shapes, const sc_target *target) {
    return add_generals(build, shapes, WANTED_UNLESS_BUILT_IN, target);
}

bool sc_build_is_empty(const sc_build *build) {
    return !build->kernels.count;
}

void sc_build_set_program(sc_build *build, const char *program) {
    build->program = program;
}

shapecut_status sc_build_add_step(sc_build *build, const sc_model_step *step, const sc_target *target) {
    sc_build_set_program(build, step->text.program);
    return sc_build_add_generals(build, &step->general_only, target);
}

static shapecut_status finish_kernel(pending *kernel, sc_pack_writer *writer) {
    const sc_tuning *tuning = &kernel->choice.tuning;
    const sc_rule rule = {
        .problem = kernel->problem,
        .arch = kernel->target.arch,
        .variant = tuning->variant,
        .entry = kernel->choice.source.entry,
        .tags = kernel->choice.source.tags,
        .origin = kernel->choice.origin,
        .device = tuning->device,
        .sm_count = tuning->sm_count,
        .bandwidth_gbs = tuning->bandwidth_gbs,
        .nanoseconds = (uint64_t)llround(tuning->microseconds * 1e3),
        .launch = kernel->choice.source.launch,
    };
    sc_buffer binary = {0};
    sc_buffer_append(&binary, "", 0);
    shapecut_status status = kernel->job ? sc_job_finish(kernel->job, &binary) : SHAPECUT_OK;
    kernel->job = NULL;
    if (status == SHAPECUT_OK)
        sc_pack_writer_add(writer, &rule, &binary);
    else
        status = sc_fail_at(status, "%s, as %s for %s", sc_problem_spell(&rule.problem).text, rule.variant,
                            rule.arch);
    sc_buffer_free(&binary);
    return status;
}

shapecut_status sc_build_finish(sc_build *build, void (*progress)(size_t done, size_t total),
                                sc_buffer *pack) {
    sc_pack_writer writer = {.compresses = true};
    sc_formats formats = {0};
    shapecut_status status = sc_generator_formats(build->generator, &formats);
    for (size_t i = 0; status == SHAPECUT_OK && i < build->kernels.count; i++) {
        status = finish_kernel(&build->kernels.items[i], &writer);
        if (progress && status == SHAPECUT_OK)
            progress(i + 1, build->kernels.count);
    }
    if (build->program)
        sc_pack_writer_add_program(&writer, build->program);
    if (status == SHAPECUT_OK)
        sc_pack_writer_finish(&writer, &formats, pack);
    free(formats.items);
    sc_pack_writer_free(&writer);
    return status;
}

void sc_build_free(sc_build *build) {
    if (!build)
        return;
    for (size_t i = 0; i < build->kernels.count; i++)
        if (build->kernels.items[i].job)
            sc_job_cancel(build->kernels.items[i].job);
    free(build->kernels.items);
    free(build);
}
