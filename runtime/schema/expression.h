/* The integer expressions of a schema, written as in C: "glu != 'none' ? 2 * n : n".
 *
 * They have ?:, ||, &&, the comparisons, + - * / %, ! and parentheses. A word in quotes stands for its first
 * eight bytes, as the value of a key does. A result that is out of range saturates, and x / 0 is 0. */
#ifndef SC_EXPRESSION_H
#define SC_EXPRESSION_H

#include "runtime/base/word.h"

enum { SC_MAX_TERMS = 768, SC_NAME_BYTES = 48 };

/* The index of one value of a call. */
typedef uint8_t sc_slot;

enum { SC_CONSTANT_TERM, SC_SLOT_TERM }; /* the other kinds are operators */

typedef struct {
    uint8_t kind;
    uint16_t parts[3];
    int64_t value; /* a constant, or a slot */
} sc_term;

/* The trees of all of an op's expressions. Starts as {0}. */
typedef struct {
    sc_term items[SC_MAX_TERMS];
    uint16_t count;
} sc_terms;

/* Finds the slot for a name such as "n" or "weights.block_bytes", or fails with the reason. */
typedef shapecut_status (*sc_resolver)(void *state, const char *name, sc_slot *slot);

shapecut_status sc_expression_compile(const char *text, sc_resolver resolve, void *state, sc_terms *terms,
                                      uint16_t *root);

int64_t sc_expression_operate(const sc_terms *terms, const sc_term *term, const uint64_t *slots);

/* Most terms are leaves, which a launch reads without a call. */
/* NOLINTNEXTLINE(misc-no-recursion): SC_MAX_TERMS bounds the trees */
static inline int64_t sc_expression_value(const sc_terms *terms, uint16_t root, const uint64_t *slots) {
    const sc_term *term = &terms->items[root];
    if (term->kind == SC_SLOT_TERM)
        return (int64_t)slots[term->value];
    return term->kind == SC_CONSTANT_TERM ? term->value : sc_expression_operate(terms, term, slots);
}

/* Whether the slots that are `known` decide the value, whatever the others hold. */
bool sc_expression_is_settled(const sc_terms *terms, uint16_t root, const uint64_t *slots, const bool *known);

/* The slot, if the expression is a bare name; otherwise -1. */
static inline int sc_expression_slot(const sc_terms *terms, uint16_t root) {
    return terms->items[root].kind == SC_SLOT_TERM ? (int)terms->items[root].value : -1;
}

#endif
