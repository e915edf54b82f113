#include "runtime/schema/expression.h"

#include <string.h>

#define DIGITS "0123456789"
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyz_." DIGITS

enum { DEEPEST = 32 };

typedef enum {
    CONSTANT = SC_CONSTANT_TERM,
    SLOT,
    NOT,
    CHOICE,
    OR,
    AND,
    EQUAL,
    UNEQUAL,
    AT_MOST,
    AT_LEAST,
    LESS,
    GREATER,
    SUM,
    DIFFERENCE,
    PRODUCT,
    QUOTIENT,
    REMAINDER
} term_kind;

_Static_assert((int)SLOT == SC_SLOT_TERM, "the header knows the two kinds of leaf");

/* A sign stands before any shorter one that it starts with. */
static const struct {
    const char *sign;
    term_kind kind;
    int precedence;
} operators[] = {
    {"||", OR, 1},       {"&&", AND, 2},     {"==", EQUAL, 3},    {"!=", UNEQUAL, 3}, {"<=", AT_MOST, 4},
    {">=", AT_LEAST, 4}, {"<", LESS, 4},     {">", GREATER, 4},   {"+", SUM, 5},      {"-", DIFFERENCE, 5},
    {"*", PRODUCT, 6},   {"/", QUOTIENT, 6}, {"%", REMAINDER, 6},
};

typedef struct {
    const char *at;
    sc_resolver resolve;
    void *state;
    sc_terms *terms;
    int depth;
} parser;

static bool take(parser *in, const char *sign) {
    in->at += strspn(in->at, " ");
    const bool found = strncmp(in->at, sign, strlen(sign)) == 0;
    in->at += found ? strlen(sign) : 0;
    return found;
}

static shapecut_status expected(const parser *in, const char *what) {
    if (*in->at)
        return sc_invalid("%s must come before '%.20s'", what, in->at);
    return sc_invalid("%s is missing at the end", what);
}

static shapecut_status add_term(parser *in, sc_term term, uint16_t *index) {
    if (in->terms->count == SC_MAX_TERMS)
        return sc_invalid("an op's expressions have at most %d terms in all", SC_MAX_TERMS);
    *index = in->terms->count++;
    in->terms->items[*index] = term;
    return SHAPECUT_OK;
}

static shapecut_status parse_leaf(parser *in, uint16_t *index) {
    const bool quoted = take(in, "'");
    const size_t length = strspn(in->at, NAME_LETTERS);
    char name[SC_NAME_BYTES] = {0};
    if (!length || length >= sizeof name)
        return expected(in, "a name or a number");
    memcpy(name, in->at, length);
    in->at += length;
    sc_term term = {.kind = CONSTANT};
    if (quoted) {
        if (!take(in, "'"))
            return expected(in, "a closing quote");
        memcpy(&term.value, name, sizeof term.value);
    } else if (strspn(name, DIGITS) == length && length <= 18) {
        for (size_t i = 0; i < length; i++)
            term.value = term.value * 10 + (name[i] - '0');
    } else {
        sc_slot slot = 0;
        SC_TRY(in->resolve(in->state, name, &slot));
        term = (sc_term){.kind = SLOT, .value = slot};
    }
    return add_term(in, term, index);
}

/* NOLINTBEGIN(misc-no-recursion): DEEPEST bounds the parser, and SC_MAX_TERMS the trees */
static shapecut_status parse_whole(parser *in, uint16_t *index);

static shapecut_status parse_factor(parser *in, uint16_t *index) {
    int negations = 0;
    while (take(in, "!"))
        negations++;
    if (take(in, "(")) {
        SC_TRY(parse_whole(in, index));
        if (!take(in, ")"))
            return expected(in, "')'");
    } else {
        SC_TRY(parse_leaf(in, index));
    }
    while (negations--)
        SC_TRY(add_term(in, (sc_term){.kind = NOT, .parts = {*index}}, index));
    return SHAPECUT_OK;
}

static shapecut_status parse_operators(parser *in, int least_precedence, uint16_t *index) {
    SC_TRY(parse_factor(in, index));
    for (;;) {
        size_t i = 0;
        while (i < SC_COUNT(operators) &&
               (operators[i].precedence < least_precedence || !take(in, operators[i].sign)))
            i++;
        if (i == SC_COUNT(operators))
            return SHAPECUT_OK;
        sc_term term = {.kind = (uint8_t)operators[i].kind, .parts = {*index}};
        SC_TRY(parse_operators(in, operators[i].precedence + 1, &term.parts[1]));
        SC_TRY(add_term(in, term, index));
    }
}

static shapecut_status parse_whole(parser *in, uint16_t *index) {
    if (++in->depth > DEEPEST)
        return sc_invalid("it nests more than %d deep", DEEPEST);
    SC_TRY(parse_operators(in, 0, index));
    if (take(in, "?")) {
        sc_term term = {.kind = CHOICE, .parts = {*index}};
        SC_TRY(parse_whole(in, &term.parts[1]));
        if (!take(in, ":"))
            return expected(in, "':'");
        SC_TRY(parse_whole(in, &term.parts[2]));
        SC_TRY(add_term(in, term, index));
    }
    in->depth--;
    return SHAPECUT_OK;
}

shapecut_status sc_expression_compile(const char *text, sc_resolver resolve, void *state, sc_terms *terms,
                                      uint16_t *root) {
    parser in = {text, resolve, state, terms, 0};
    shapecut_status status = parse_whole(&in, root);
    if (status == SHAPECUT_OK && *in.at)
        status = expected(&in, "an operator");
    return status == SHAPECUT_OK ? status : sc_fail_at(status, "'%.120s'", text);
}

static int64_t saturated(bool negative) {
    return negative ? INT64_MIN : INT64_MAX;
}

static int64_t combine(term_kind kind, int64_t a, int64_t b) {
    int64_t result = 0;
    switch (kind) {
    case EQUAL:
        return a == b;
    case UNEQUAL:
        return a != b;
    case AT_MOST:
        return a <= b;
    case AT_LEAST:
        return a >= b;
    case LESS:
        return a < b;
    case GREATER:
        return a > b;
    case SUM:
        return __builtin_add_overflow(a, b, &result) ? saturated(a < 0) : result;
    case DIFFERENCE:
        return __builtin_sub_overflow(a, b, &result) ? saturated(a < 0) : result;
    case PRODUCT:
        return __builtin_mul_overflow(a, b, &result) ? saturated((a < 0) != (b < 0)) : result;
    case QUOTIENT:
        return b == 0 ? 0 : b == -1 && a == INT64_MIN ? INT64_MAX : a / b;
    default:
        return b == 0 || b == -1 ? 0 : a % b;
    }
}

int64_t sc_expression_operate(const sc_terms *terms, const sc_term *term, const uint64_t *slots) {
    const int64_t first = sc_expression_value(terms, term->parts[0], slots);
    switch (term->kind) {
    case NOT:
        return !first;
    case CHOICE:
        return sc_expression_value(terms, term->parts[first ? 1 : 2], slots);
    case OR:
        return first || sc_expression_value(terms, term->parts[1], slots);
    case AND:
        return first && sc_expression_value(terms, term->parts[1], slots);
    default:
        return combine((term_kind)term->kind, first, sc_expression_value(terms, term->parts[1], slots));
    }
}

bool sc_expression_is_settled(const sc_terms *terms, uint16_t root, const uint64_t *slots,
                              const bool *known) {
    const sc_term *term = &terms->items[root];
    if (term->kind == CONSTANT || term->kind == SLOT)
        return term->kind == CONSTANT || known[term->value];
    const bool first = sc_expression_is_settled(terms, term->parts[0], slots, known);
    if (term->kind == NOT)
        return first;
    const bool holds = first && sc_expression_value(terms, term->parts[0], slots);
    if (term->kind == CHOICE)
        return first && sc_expression_is_settled(terms, term->parts[holds ? 1 : 2], slots, known);
    const bool second = sc_expression_is_settled(terms, term->parts[1], slots, known);
    if (term->kind != OR && term->kind != AND)
        return first && second;
    const bool decisive = term->kind == OR; /* the value with which either side decides alone */
    return (first && (second || holds == decisive)) ||
           (second && (sc_expression_value(terms, term->parts[1], slots) != 0) == decisive);
}
/* NOLINTEND(misc-no-recursion) */
