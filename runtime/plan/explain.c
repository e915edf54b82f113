#include "runtime/plan/explain.h"

#include "runtime/plan/plan.h"
#include "runtime/plan/rule_order.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    FILE *out;
    const sc_candidates *candidates;
    sc_values values;
    const sc_override *forced;
    const sc_scored_kernel *winner; /* or NULL */
} report;

static void print_kernel(const report *to, const char *indent, const sc_rule *rule) {
    const sc_tier tier = sc_rule_tier(rule, to->candidates->device);
    fprintf(to->out, "%s%s (%s", indent, rule->variant, sc_tier_name(tier));
    if (tier == SC_TIER_TUNED_NEARBY)
        fprintf(to->out, ", %s", rule->device);
    fprintf(to->out, ", %s", rule->arch);
    const sc_op *op = rule->problem.op;
    for (int i = 0; rule->origin != SC_GENERAL && i < op->key_count; i++)
        if (op->keys[i].kind == SC_TUNED_SIZE)
            fprintf(to->out, ", %s %" PRId64, op->keys[i].name, rule->problem.values[i].number);
    if (rule->nanoseconds)
        fprintf(to->out, ", %" PRIu64 ".%02" PRIu64 " us)\n", (rule->nanoseconds + 5) / 1000,
                (rule->nanoseconds + 5) % 1000 / 10);
    else
        fputs(rule->origin == SC_TUNED ? ", time borrowed or stale)\n" : ", not timed)\n", to->out);
}

static const char *why_outranked(const report *to, const sc_scored_kernel *loser) {
    static const char *const reasons[] = {
        [SC_BY_BATCH] = "the chosen one was made for a nearer batch",
        [SC_BY_TIER] = "the chosen one is of a better tier",
        [SC_BY_ARCH] = "the chosen one was compiled for a nearer architecture",
        [SC_BY_DEVICE] = "the chosen one was tuned on a device more like this one",
        [SC_BY_LAUNCH] = "it was made for the other launch mode",
        [SC_BY_PACK] = "the chosen one is of a later pack, or has a higher priority in the same one",
    };
    const sc_rule *best = to->winner->kernel->rule, *rule = loser->kernel->rule;
    if (loser->score != to->winner->score)
        return "the oracle scored it lower";
    sc_criterion decisive = SC_BY_PACK;
    sc_rule_compare(best, rule, to->candidates->device, &to->candidates->signature.problem, &decisive);
    return reasons[decisive == SC_BY_BATCH && rule->origin == SC_GENERAL ? SC_BY_TIER : decisive];
}

static void print_loser(const report *to, const sc_scored_kernel *loser) {
    const sc_rule *rule = loser->kernel->rule;
    sc_reason objection;
    const char *why = objection.text;
    if (!sc_candidates_objects(to->candidates, loser->kernel, to->forced, &objection) &&
        !sc_guards_object(rule, &to->values, SC_AT_LAUNCH, &objection))
        why = !sc_rule_suits_sizes(rule, &to->values) ? "it was made for twice as many rows, or more"
              : to->winner                            ? why_outranked(to, loser)
                                                      : "it would serve, but the plan cannot be made";
    print_kernel(to, "  ", rule);
    fprintf(to->out, "      %s\n", why);
}

/* Asks a real plan. If none serves, there is no winner and the thread's message says why. */
static shapecut_status find_winner(report *to) {
    const sc_candidates *candidates = to->candidates;
    shapecut_plan *plan = NULL;
    const sc_kernel *chosen = NULL;
    const shapecut_status status = sc_plan_outline(candidates, &plan);
    if (status == SHAPECUT_OK)
        sc_plan_choose(plan, &to->values, &chosen);
    shapecut_plan_destroy(plan);
    for (size_t i = 0; i < candidates->count; i++)
        if (candidates->items[i].kernel == chosen)
            to->winner = &candidates->items[i];
    return status == SHAPECUT_ERROR_NO_MEMORY ? status : SHAPECUT_OK;
}

static void print_report(const report *to) {
    const sc_candidates *candidates = to->candidates;
    fprintf(to->out, "problem    %s\n", sc_problem_spell(&candidates->signature.problem).text);
    fprintf(to->out, "device     %s (%s)\n", candidates->device->name, candidates->device->arch);
    fprintf(to->out, "objective  %s%s\n", sc_objective_name(candidates->demands.objective),
            candidates->demands.require_tuned ? ", tuned kernels only" : "");
    if (to->forced)
        fprintf(to->out, "override   %s, from %s\n", to->forced->kernel, to->forced->source);
    if (to->winner)
        print_kernel(to, "chosen     ", to->winner->kernel->rule);
    else
        fprintf(to->out, "chosen     none: %s\n", shapecut_last_error());
    if (candidates->newer)
        fprintf(to->out, "note       %" PRIu32 " rules of a pack need a newer library: %s\n",
                candidates->newer->passed_over, candidates->newer->unknown);
    if (candidates->count > (to->winner ? 1U : 0U))
        fputs("\nnot chosen\n", to->out);
    for (size_t i = 0; i < candidates->count; i++)
        if (&candidates->items[i] != to->winner)
            print_loser(to, &candidates->items[i]);
}

static shapecut_status write_text(const sc_candidates *candidates, char **text, bool *served) {
    const sc_problem *problem = &candidates->signature.problem;
    size_t size = 0;
    report to = {.candidates = candidates};
    sc_bind_example(&candidates->signature, SC_OWN_BATCH, &to.values);
    to.forced = sc_overrides_at(&candidates->demands.overrides, sc_op_batch(problem->op, &to.values));
    SC_TRY(find_winner(&to));
    to.out = open_memstream(text, &size);
    if (!to.out)
        return sc_no_memory();
    *served = to.winner;
    print_report(&to);
    const bool failed = ferror(to.out);
    if (fclose(to.out) == 0 && !failed)
        return SHAPECUT_OK;
    free(*text);
    *text = NULL;
    return sc_no_memory();
}

shapecut_status sc_explain(shapecut_context *context, const sc_problem *problem,
                           const shapecut_selection *selection, char **text, bool *served) {
    sc_candidates candidates;
    shapecut_status status = sc_candidates_make(context, problem, selection, &candidates);
    if (status == SHAPECUT_OK)
        status = write_text(&candidates, text, served);
    sc_candidates_free(&candidates);
    return status;
}

shapecut_status shapecut_explain(shapecut_context *context, const char *problem,
                                 const shapecut_selection *selection, char **text) {
    if (text)
        *text = NULL;
    if (!context || !problem || !text)
        return sc_invalid("shapecut_explain needs a context, a problem and somewhere to put the text");
    sc_problem parsed;
    bool served = false;
    SC_TRY(sc_context_read_problem(context, problem, &parsed));
    SC_TRY(sc_problem_finish(&parsed));
    return sc_explain(context, &parsed, selection, text, &served);
}
