#include "runtime/plan/rule_order.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* 90 for "sm_90" with the prefix "sm_"; 0 if the name has another form. */
static long nvidia_version(const char *arch, const char *prefix) {
    return strncmp(arch, prefix, strlen(prefix)) == 0 ? strtol(arch + strlen(prefix), NULL, 10) : 0;
}

/* How many versions older than the device the binary is, or -1 if it cannot run there. A cubin runs on later
 * GPUs of its major version, and PTX on all later ones. */
static long arch_distance(const char *arch, const sc_device *device) {
    if (strcmp(arch, device->arch) == 0)
        return 0;
    const long ours = nvidia_version(device->arch, "sm_");
    const long cubin = nvidia_version(arch, "sm_");
    const long ptx = nvidia_version(arch, "compute_");
    if (cubin && cubin <= ours && cubin / 10 == ours / 10)
        return ours - cubin;
    return ptx && ptx <= ours ? ours - ptx : -1;
}

sc_tier sc_rule_tier(const sc_rule *rule, const sc_device *device) {
    if (nvidia_version(rule->arch, "compute_"))
        return rule->origin == SC_GENERAL ? SC_TIER_PTX : SC_TIER_SPECIALISED_PTX;
    if (rule->origin == SC_TUNED)
        return strcmp(rule->device, device->name) == 0 ? SC_TIER_TUNED : SC_TIER_TUNED_NEARBY;
    return rule->origin == SC_SPECIALISED ? SC_TIER_SPECIALISED : SC_TIER_GENERAL;
}

const char *sc_tier_name(sc_tier tier) {
    static const char *const names[] = {"tuned",       "tuned on another device",
                                        "specialised", "specialised, from PTX",
                                        "general",     "general, from PTX"};
    return names[tier];
}

bool sc_rule_runs_on(const sc_rule *rule, const sc_device *device) {
    return arch_distance(rule->arch, device) >= 0;
}

static bool has_word(const char *words, const char *word, size_t length) {
    for (; *(words += strspn(words, " ")); words += strcspn(words, " "))
        if (strcspn(words, " ") == length && strncmp(words, word, length) == 0)
            return true;
    return false;
}

bool sc_rule_has_tag(const sc_rule *rule, const char *tag) {
    return has_word(rule->tags, tag, strlen(tag));
}

bool sc_rule_is_named(const sc_rule *rule, const char *kernel) {
    if (!sc_op_same_family(rule->problem.op, rule->variant, kernel))
        return false;
    for (kernel += strcspn(kernel, " "); *(kernel += strspn(kernel, " ")); kernel += strcspn(kernel, " "))
        if (!has_word(rule->variant, kernel, strcspn(kernel, " ")))
            return false;
    return true;
}

/* In thousandths. */
static int64_t relative_gap(int64_t a, int64_t b) {
    return a + b ? 1000 * llabs(a - b) / (a + b) : 0;
}

/* Lower is better. */
static void rank(const sc_rule *rule, const sc_device *device, const sc_problem *problem,
                 int64_t criteria[SC_BY_PACK]) {
    const bool tuned = rule->origin == SC_TUNED;
    criteria[SC_BY_TIER] = sc_rule_tier(rule, device);
    criteria[SC_BY_ARCH] = arch_distance(rule->arch, device);
    criteria[SC_BY_DEVICE] = tuned ? relative_gap(rule->sm_count, device->sm_count) +
                                         relative_gap(rule->bandwidth_gbs, device->bandwidth_gbs)
                                   : 0;
    criteria[SC_BY_LAUNCH] = sc_problem_mismatch(&rule->problem, problem) & sc_problem_bit(problem, "launch");
}

int sc_rule_compare_sizes(const sc_rule *a, const sc_rule *b) {
    if (a->origin == SC_GENERAL || b->origin == SC_GENERAL)
        return (a->origin == SC_GENERAL) - (b->origin == SC_GENERAL);
    const sc_op *op = a->problem.op;
    for (int i = 0; i < op->key_count; i++) {
        const int64_t first = a->problem.values[i].number, second = b->problem.values[i].number;
        if (op->keys[i].kind == SC_TUNED_SIZE && first != second)
            return first < second ? -1 : 1;
    }
    return 0;
}

int sc_rule_compare(const sc_rule *a, const sc_rule *b, const sc_device *device, const sc_problem *problem,
                    sc_criterion *decisive) {
    int64_t first[SC_BY_PACK] = {[SC_BY_BATCH] = sc_rule_compare_sizes(a, b)}, second[SC_BY_PACK] = {0};
    rank(a, device, problem, first);
    rank(b, device, problem, second);
    for (*decisive = 0; *decisive < SC_BY_PACK; ++*decisive)
        if (first[*decisive] != second[*decisive])
            return first[*decisive] < second[*decisive] ? -1 : 1;
    return 0;
}

shapecut_status sc_objective_check(int64_t objective) {
    if (objective < SHAPECUT_DEFAULT_OBJECTIVE || objective > SHAPECUT_PORTABLE)
        return sc_invalid("objective=%" PRId64 " is not a shapecut_objective", objective);
    return SHAPECUT_OK;
}

const char *sc_objective_name(shapecut_objective objective) {
    return objective == SHAPECUT_BATCH_INVARIANT ? "batch-invariant"
           : objective == SHAPECUT_PORTABLE      ? "portable"
                                                 : "fastest";
}
