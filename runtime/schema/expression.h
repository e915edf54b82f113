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

int64_t sc_expression_value(const sc_terms *terms, uint16_t root, const uint64_t *slots);

/* The slot, if the expression is a bare name; otherwise -1. */
int sc_expression_slot(const sc_terms *terms, uint16_t root);

#endif
