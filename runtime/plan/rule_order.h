/* Which rules run on a device, and which of two is better. */
#ifndef SC_RULE_ORDER_H
#define SC_RULE_ORDER_H

#include "runtime/drivers/driver.h"

/* Best first. */
typedef enum {
    SC_TIER_TUNED,
    SC_TIER_TUNED_NEARBY, /* on another device that runs the same binaries */
    SC_TIER_SPECIALISED,
    SC_TIER_SPECIALISED_PTX,
    SC_TIER_GENERAL,
    SC_TIER_PTX,
} sc_tier;

sc_tier sc_rule_tier(const sc_rule *rule, const sc_device *device);
const char *sc_tier_name(sc_tier tier);

bool sc_rule_runs_on(const sc_rule *rule, const sc_device *device);
bool sc_rule_has_tag(const sc_rule *rule, const char *tag);

/* Whether the rule is of the family that `kernel` starts with, and has each parameter that follows. */
bool sc_rule_is_named(const sc_rule *rule, const char *kernel);

/* What rules are ranked by, the weightiest first. */
typedef enum { SC_BY_BATCH, SC_BY_TIER, SC_BY_ARCH, SC_BY_DEVICE, SC_BY_LAUNCH, SC_BY_PACK } sc_criterion;

/* Negative if a launch should try `a` before `b`; 0 if the order of the packs decides. */
int sc_rule_compare(const sc_rule *a, const sc_rule *b, const sc_device *device, const sc_problem *problem,
                    sc_criterion *decisive);

shapecut_status sc_objective_check(int64_t objective);

/* That of an objective other than the fastest is also the tag that it asks of a kernel. */
const char *sc_objective_name(shapecut_objective objective);

/* A kernel made for one batch also takes smaller ones, but is a poor choice for half as many rows or fewer.
 * The same holds for an op's other tuned sizes. */
static inline bool sc_rule_suits_sizes(const sc_rule *rule, const sc_values *values) {
    const sc_op *op = rule->problem.op;
    for (const sc_size *size = op->sizes; rule->origin != SC_GENERAL && size < op->sizes + op->size_count;
         size++)
        if (size->key != SC_NONE &&
            2 * values->slots[size->slot] <= (uint64_t)rule->problem.values[size->key].number)
            return false;
    return true;
}

/* Orders rules by the tuned sizes that they were made for, the smallest first and the general ones last. */
int sc_rule_compare_sizes(const sc_rule *a, const sc_rule *b);

#endif
