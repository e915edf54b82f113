#include "runtime/plan/plan.h"

#include "runtime/plan/rule_order.h"

#include <stdlib.h>
#include <string.h>

static bool implies(const sc_launch *launch, const sc_guard *wanted) {
    for (uint32_t i = 0; i < launch->guard_count; i++) {
        const sc_guard *guard = &launch->guards[i];
        if (guard->slot == wanted->slot && guard->least >= wanted->least && guard->most <= wanted->most &&
            guard->multiple % wanted->multiple == 0)
            return true;
    }
    return false;
}

/* Whether `earlier` takes every launch that `later` would, so that loading `later` is a waste. */
static bool shadows(const sc_rule *earlier, const sc_rule *later) {
    if (earlier->origin != SC_GENERAL && sc_rule_compare_sizes(earlier, later))
        return false;
    for (uint32_t i = 0; i < earlier->launch.guard_count; i++) {
        const sc_guard *guard = &earlier->launch.guards[i];
        if (earlier->launch.op->slots[guard->slot].stage != SC_AT_PLAN && !implies(&later->launch, guard))
            return false;
    }
    return true;
}

static void say_no_kernel(const shapecut_plan *plan, const sc_override *forced, const char *what) {
    const sc_device *device = plan->device;
    const shapecut_objective objective = plan->demands.objective;
    sc_set_error("no loaded pack has a %s%s%skernel for %s on %s",
                 plan->demands.require_tuned ? "tuned " : "",
                 objective == SHAPECUT_FASTEST ? "" : sc_objective_name(objective),
                 objective == SHAPECUT_FASTEST ? "" : " ", what, device->name);
    if (*device->unsupported)
        sc_set_error("%s (%s) is not supported; %s", device->name, device->arch, device->unsupported);
    else if (forced)
        sc_set_error("%s that is '%s', which %s forces", shapecut_last_error(), forced->kernel,
                     forced->source);
    else if (plan->demands.require_tuned)
        sc_set_error("%s; make one with 'shapecut tune -o'", shapecut_last_error());
    else if (objective == SHAPECUT_FASTEST)
        sc_set_error("%s; make one with 'shapecut build --arch %s -o FILE \"%s\"'", shapecut_last_error(),
                     device->arch, sc_problem_spell(&plan->signature.problem).text);
}

#define no_kernel(...) (say_no_kernel(__VA_ARGS__), SHAPECUT_ERROR_UNSUPPORTED)

/* Adds to the message of a plan that has no kernel what may lie behind that. */
static shapecut_status explain_absence(const sc_candidates *candidates) {
    if (candidates->newer)
        sc_set_error("%s, or upgrade the library, which has passed over rules of a pack: %s",
                     shapecut_last_error(), candidates->newer->unknown);
    else if (!candidates->has_kernels && !*candidates->device->unsupported && sc_builtin_pack_bytes)
        sc_set_error(
            "%s. No kernel at all was loaded for this device. To have the library hold some, build it "
            "again with a compiler for %s (NVRTC for NVIDIA's GPUs, clang for AMD's), and with that "
            "architecture in SHAPECUT_GENERAL_ARCHS",
            shapecut_last_error(), candidates->device->arch);
    for (size_t i = 0; i < candidates->count; i++) {
        const sc_kernel *kernel = candidates->items[i].kernel;
        if (kernel->refusal)
            return sc_fail(
                SHAPECUT_ERROR_DRIVER,
                "%s. The driver has refused the code for %s with error %d, and may be older than the "
                "compiler that made it",
                shapecut_last_error(), kernel->rule->arch, kernel->refusal);
    }
    return SHAPECUT_ERROR_UNSUPPORTED;
}

/* Adds the kernels for the launches that `forced` governs, or with NULL for those that no override does. */
static shapecut_status add_attempts(const sc_candidates *candidates, const sc_override *forced,
                                    shapecut_plan *plan) {
    const size_t first = plan->attempt_count;
    for (size_t i = 0; i < candidates->count; i++) {
        sc_kernel *kernel = candidates->items[i].kernel;
        bool needed = !sc_candidates_objects(candidates, kernel, forced, NULL);
        for (size_t j = first; needed && j < plan->attempt_count; j++)
            needed = !candidates->one_kernel && !shadows(plan->attempts[j].kernel->rule, kernel->rule);
        if (needed)
            plan->attempts[plan->attempt_count++] =
                (sc_attempt){kernel, forced, sc_launch_open_guards(&kernel->rule->launch)};
    }
    if (plan->attempt_count > first)
        return SHAPECUT_OK;
    say_no_kernel(plan, forced, "it");
    return explain_absence(candidates);
}

static shapecut_status fill_outline(const sc_candidates *candidates, shapecut_plan *plan) {
    sc_overrides *overrides = &plan->demands.overrides;
    for (size_t i = 0; i < candidates->demands.overrides.count; i++)
        SC_TRY(sc_overrides_add(overrides, &candidates->demands.overrides.items[i]));
    for (size_t i = 0; i < overrides->count; i++)
        SC_TRY(add_attempts(candidates, &overrides->items[i], plan));
    return sc_overrides_at(overrides, 0) ? SHAPECUT_OK : add_attempts(candidates, NULL, plan);
}

shapecut_status sc_plan_outline(const sc_candidates *candidates, shapecut_plan **plan) {
    const size_t most = candidates->count * (candidates->demands.overrides.count + 1);
    *plan = malloc(sizeof **plan + most * sizeof(sc_attempt));
    if (!*plan)
        return sc_no_memory();
    **plan = (shapecut_plan){
        .device = candidates->device,
        .signature = candidates->signature,
        .chained = sc_problem_is(&candidates->signature.problem, "launch", "chained"),
        .demands = {candidates->demands.objective, candidates->demands.require_tuned, {0}},
    };
    const shapecut_status status = fill_outline(candidates, *plan);
    if (status != SHAPECUT_OK) {
        shapecut_plan_destroy(*plan);
        *plan = NULL;
    }
    return status;
}

static shapecut_status load_kernels(shapecut_context *context, const shapecut_plan *plan, bool *refused) {
    shapecut_status status = SHAPECUT_OK;
    pthread_mutex_lock(&context->lock);
    for (size_t i = 0; status == SHAPECUT_OK && i < plan->attempt_count; i++) {
        status = sc_context_load(context, plan->attempts[i].kernel);
        *refused = status != SHAPECUT_OK && plan->attempts[i].kernel->refusal;
    }
    pthread_mutex_unlock(&context->lock);
    return status;
}

/* A kernel whose code the driver refuses is no candidate from then on, so the next ones take its place. */
static shapecut_status outline_and_load(shapecut_context *context, const sc_candidates *candidates,
                                        shapecut_plan **plan) {
    shapecut_status status = SHAPECUT_OK;
    for (bool refused = true; refused;) {
        shapecut_plan_destroy(*plan);
        SC_TRY(sc_plan_outline(candidates, plan));
        refused = false;
        status = load_kernels(context, *plan, &refused);
    }
    return status;
}

shapecut_status sc_plan_create(shapecut_context *context, sc_problem *problem,
                               const shapecut_selection *selection, shapecut_plan **plan) {
    if (plan)
        *plan = NULL;
    if (!context || !plan)
        return sc_invalid("planning needs a context and somewhere to put the plan");
    SC_TRY(sc_problem_finish(problem));
    sc_candidates candidates;
    shapecut_status status = sc_candidates_make(context, problem, selection, &candidates);
    if (status == SHAPECUT_OK)
        status = outline_and_load(context, &candidates, plan);
    if (status == SHAPECUT_OK)
        status = sc_untuned_log_watch(problem, &(*plan)->sighting);
    sc_candidates_free(&candidates);
    if (status == SHAPECUT_OK)
        return status;
    shapecut_plan_destroy(*plan);
    *plan = NULL;
    return sc_fail_at(status, "%s", sc_spell_at_any_batch(problem).text);
}

shapecut_status shapecut_plan_text_with(shapecut_context *context, const char *problem,
                                        const shapecut_selection *selection, shapecut_plan **plan) {
    if (plan)
        *plan = NULL;
    sc_problem parsed;
    SC_TRY(sc_context_read_problem(context, problem, &parsed));
    return sc_plan_create(context, &parsed, selection, plan);
}

shapecut_status shapecut_plan_text(shapecut_context *context, const char *problem, shapecut_plan **plan) {
    return shapecut_plan_text_with(context, problem, NULL, plan);
}

void shapecut_plan_destroy(shapecut_plan *plan) {
    if (plan)
        sc_overrides_free(&plan->demands.overrides);
    free(plan);
}

shapecut_status sc_plan_expect(const shapecut_plan *plan, const char *op) {
    if (!plan)
        return sc_invalid("the plan is NULL");
    if (strcmp(plan->signature.problem.op->name, op) != 0)
        return sc_invalid("the plan was made for %s, not for %s", plan->signature.problem.op->name, op);
    return SHAPECUT_OK;
}

shapecut_status sc_plan_choose(const shapecut_plan *plan, const sc_values *values, const sc_kernel **kernel) {
    const sc_override *forced =
        sc_overrides_at(&plan->demands.overrides, sc_op_batch(plan->signature.problem.op, values));
    const sc_kernel *oversized = NULL;
    for (size_t i = 0; i < plan->attempt_count; i++) {
        const sc_kernel *tried = plan->attempts[i].kernel;
        if (plan->attempts[i].forced != forced || !sc_open_guards_hold(&plan->attempts[i].guards, values))
            continue;
        if (sc_rule_suits_sizes(tried->rule, values)) {
            *kernel = tried;
            return SHAPECUT_OK;
        }
        oversized = oversized ? oversized : tried;
    }
    if (!forced || !oversized)
        return no_kernel(plan, forced, "this batch, these strides and this alignment");
    *kernel = oversized; /* a poor choice, but the one that was asked for */
    return SHAPECUT_OK;
}

static shapecut_status launch_once(const shapecut_plan *plan, const sc_values *values, void *stream) {
    const sc_kernel *kernel = NULL;
    SC_TRY(sc_plan_choose(plan, values, &kernel));
    if (plan->sighting && sc_rule_tier(kernel->rule, plan->device) != SC_TIER_TUNED)
        sc_sighting_note(plan->sighting, sc_op_batch(plan->signature.problem.op, values));
    const sc_launch *launch = &kernel->rule->launch;
    sc_dispatch dispatch = {
        .function = &kernel->function,
        .launch = launch,
        .values = values,
        .early = plan->chained && launch->waits,
        .stream = stream,
    };
    if (!sc_launch_grid(launch, values, dispatch.grid))
        return sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "%s needs more blocks than a grid can have",
                       kernel->label);
    if (!dispatch.grid[0] || !dispatch.grid[1] || !dispatch.grid[2])
        return SHAPECUT_OK;
    return plan->device->driver->launch(plan->device, &dispatch);
}

shapecut_status sc_plan_launch(const shapecut_plan *plan, sc_binding *binding, void *stream) {
    for (bool more = !binding->idle; more; more = sc_bind_next_rows(&plan->signature, binding))
        SC_TRY(launch_once(plan, &binding->values, stream));
    return SHAPECUT_OK;
}

shapecut_status sc_plan_label(const shapecut_plan *plan, const sc_binding *binding, const char **kernel) {
    const sc_kernel *chosen = NULL;
    if (!kernel)
        return sc_invalid("there must be somewhere to put the kernel's name");
    if (!binding->idle)
        SC_TRY(sc_plan_choose(plan, &binding->values, &chosen));
    *kernel = chosen ? chosen->label : "none";
    return SHAPECUT_OK;
}

shapecut_status sc_plan_call(const shapecut_plan *plan, const sc_call *call, void *stream) {
    sc_binding binding;
    SC_TRY(sc_bind(&plan->signature, call, &binding));
    return sc_plan_launch(plan, &binding, stream);
}
