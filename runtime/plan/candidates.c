#include "runtime/plan/candidates.h"

#include "runtime/base/sized.h"
#include "runtime/plan/rule_order.h"
#include "runtime/schema/bind.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Needs the lock. The newest pack's come first. */
static shapecut_status gather(const shapecut_context *context, const char *forced,
                              sc_candidates *candidates) {
    const sc_problem *problem = &candidates->signature.problem;
    const unsigned free_keys = sc_problem_tuned_keys(problem) | sc_problem_bit(problem, "launch");
    SC_TRY(sc_overrides_gather(problem, forced, &context->overrides, &candidates->demands.overrides));
    size_t rule_count = 1;
    for (const sc_shelf *shelf = context->newest; shelf; shelf = shelf->older) {
        rule_count += shelf->pack.rule_count;
        if (!shelf->retired && shelf->pack.passed_over)
            candidates->newer = &shelf->pack;
    }
    candidates->count = 0;
    candidates->items = calloc(rule_count, sizeof *candidates->items);
    if (!candidates->items)
        return sc_no_memory();
    for (const sc_shelf *shelf = context->newest; shelf; shelf = shelf->older)
        for (uint32_t i = 0; !shelf->retired && i < shelf->pack.rule_count; i++)
            if (!(sc_problem_mismatch(&shelf->pack.rules[i].problem, problem) & ~free_keys))
                candidates->items[candidates->count++].kernel = &shelf->kernels[i];
    return SHAPECUT_OK;
}

static void consult(shapecut_oracle oracle, void *state, sc_candidates *candidates) {
    const sc_spelling problem = sc_spell_at_any_batch(&candidates->signature.problem);
    for (size_t i = 0; i < candidates->count; i++) {
        const sc_rule *rule = candidates->items[i].kernel->rule;
        const shapecut_candidate candidate = {
            .size = sizeof candidate,
            .variant = rule->variant,
            .tier = sc_tier_name(sc_rule_tier(rule, candidates->device)),
            .tags = rule->tags,
            .device = rule->device,
            .batch = rule->origin == SC_GENERAL ? 0 : sc_problem_number(&rule->problem, "batch"),
            .microseconds = (double)rule->nanoseconds / 1e3,
        };
        if (!sc_candidates_objects(candidates, candidates->items[i].kernel, NULL, NULL))
            candidates->items[i].score = oracle(state, problem.text, &candidate);
    }
}

static bool precedes(const sc_candidates *candidates, const sc_scored_kernel *a, const sc_scored_kernel *b) {
    sc_criterion decisive = SC_BY_PACK;
    if (a->score != b->score)
        return a->score > b->score;
    return sc_rule_compare(a->kernel->rule, b->kernel->rule, candidates->device,
                           &candidates->signature.problem, &decisive) < 0;
}

/* Insertion keeps equals in their order. */
static void sort(sc_candidates *candidates) {
    for (size_t i = 1; i < candidates->count; i++) {
        const sc_scored_kernel moved = candidates->items[i];
        size_t at = i;
        for (; at && precedes(candidates, &moved, &candidates->items[at - 1]); at--)
            candidates->items[at] = candidates->items[at - 1];
        candidates->items[at] = moved;
    }
}

shapecut_status sc_candidates_make(shapecut_context *context, const sc_problem *problem,
                                   const shapecut_selection *selection, sc_candidates *candidates) {
    *candidates = (sc_candidates){.device = &context->device, .has_kernels = sc_context_has_kernels(context)};
    shapecut_selection wishes = {0};
    if (selection)
        SC_TRY(SC_READ_SIZED(shapecut_selection, kernel, selection, &wishes));
    SC_TRY(sc_objective_check(wishes.objective));
    sc_demands *demands = &candidates->demands;
    demands->objective = wishes.objective     ? (shapecut_objective)wishes.objective
                         : context->objective ? context->objective
                                              : SHAPECUT_FASTEST;
    demands->require_tuned = wishes.require_tuned;
    candidates->one_kernel = demands->objective == SHAPECUT_BATCH_INVARIANT && !problem->op->kernels_agree &&
                             problem->op->batch != SC_NONE;
    SC_TRY(sc_context_signature(context, problem, &candidates->signature));
    pthread_mutex_lock(&context->lock);
    const shapecut_status status = gather(context, wishes.kernel, candidates);
    const shapecut_oracle oracle = context->oracle;
    void *state = context->oracle_state;
    pthread_mutex_unlock(&context->lock);
    SC_TRY(status);
    if (candidates->one_kernel && demands->overrides.count && demands->overrides.items[0].batch)
        return sc_invalid("%s forces a kernel for one batch, but a batch-invariant plan has one for all",
                          demands->overrides.items[0].source);
    if (oracle)
        consult(oracle, state, candidates);
    sort(candidates);
    return SHAPECUT_OK;
}

void sc_candidates_free(sc_candidates *candidates) {
    sc_overrides_free(&candidates->demands.overrides);
    free(candidates->items);
}

SC_PRINTF(2, 3) static bool object(sc_reason *why, const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (why)
        vsnprintf(why->text, sizeof why->text, format, args);
    va_end(args);
    return true;
}

bool sc_guards_object(const sc_rule *rule, const sc_values *values, sc_stage known, sc_reason *why) {
    const sc_guard *guard = sc_launch_refusal(&rule->launch, values, known);
    if (!guard)
        return false;
    const uint64_t value = values->slots[guard->slot];
    const bool low = value < guard->least;
    const bool high = value > guard->most;
    const char *bound = guard->least == guard->most ? ""
                        : low                       ? "at least "
                        : high                      ? "at most "
                                                    : "a multiple of ";
    return object(why, "%s is %" PRIu64 ", and it needs %s%" PRIu64, rule->launch.op->slots[guard->slot].name,
                  value, bound,
                  low    ? guard->least
                  : high ? guard->most
                         : guard->multiple);
}

static bool depends_on_batch(const sc_rule *rule) {
    bool depends = rule->origin != SC_GENERAL;
    for (uint32_t i = 0; i < rule->launch.guard_count; i++)
        depends |= rule->launch.guards[i].slot == sc_op_slot(rule->launch.op, "batch");
    return depends;
}

static bool demands_object(const sc_candidates *candidates, const sc_rule *rule, sc_reason *why) {
    const sc_demands *demands = &candidates->demands;
    const char *tag = sc_objective_name(demands->objective);
    if (demands->objective != SHAPECUT_FASTEST && !sc_rule_has_tag(rule, tag))
        return object(why, "it is not tagged %s", tag);
    if (candidates->one_kernel && depends_on_batch(rule))
        return object(why, "it does not take every batch");
    if (demands->require_tuned && sc_rule_tier(rule, candidates->device) != SC_TIER_TUNED)
        return object(why, "it was not tuned on this device");
    return false;
}

bool sc_candidates_objects(const sc_candidates *candidates, const sc_kernel *kernel,
                           const sc_override *forced, sc_reason *why) {
    const sc_device *device = candidates->device;
    const sc_rule *rule = kernel->rule;
    if (!sc_rule_runs_on(rule, device))
        return object(why, "code for %s does not run on %s", rule->arch, device->arch);
    if (kernel->refusal)
        return object(why, "the driver has refused its code, with error %d", kernel->refusal);
    if (rule->launch.shared_bytes > device->shared_bytes_per_block)
        return object(why, "it needs %" PRIu32 " bytes of shared memory, and a block has %" PRIu32,
                      rule->launch.shared_bytes, device->shared_bytes_per_block);
    if (forced && !sc_rule_is_named(rule, forced->kernel))
        return object(why, "%s forces '%s'", forced->source, forced->kernel);
    /* A launch of one row has dense strides whatever the caller's are, so a plan's only kernel must take
     * those. */
    const int64_t batch = forced ? forced->batch : 0;
    sc_values values;
    sc_bind_example(&candidates->signature, batch ? batch : 1, &values);
    const sc_stage known = candidates->one_kernel ? SC_AT_LAUNCH : batch ? SC_AT_SIZES : SC_AT_PLAN;
    return demands_object(candidates, rule, why) || sc_guards_object(rule, &values, known, why);
}
