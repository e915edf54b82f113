/* An op's schema: its keys, its operands, and the values that its kernels are given. templates/ops declares
 * it, packs carry it as text, and docs/pack.md has the grammar of that text. */
#ifndef SC_OP_H
#define SC_OP_H

#include "runtime/schema/expression.h"

enum {
    SC_MAX_KEYS = 24,
    SC_MAX_SIZES = 8,
    SC_MAX_SCALARS = 8,
    SC_MAX_OPERANDS = 16,
    SC_MAX_RANK = 4,
    SC_MAX_STEPS = 48,
    SC_MAX_SLOTS = 96,
    SC_SCHEMA_BYTES = 8192,
    SC_NONE = -1,
};

/* Slot 0 holds 1, and the keys follow it in their order. */
enum { SC_SLOT_ONE = 0, SC_FIRST_KEY_SLOT = 1 };

/* The values of one call. Each is 64 bits wide, and strides count bytes. Packs name them, never number them.
 */
typedef struct {
    uint64_t slots[SC_MAX_SLOTS];
} sc_values;

/* When a value becomes known. */
typedef enum {
    SC_AT_PLAN,   /* the keys that a plan fixes */
    SC_AT_SIZES,  /* the batch, and the other sizes that vary from launch to launch */
    SC_AT_CALL,   /* scalars and addresses */
    SC_AT_LAUNCH, /* strides, which need the shapes, and so everything */
    SC_STAGE_COUNT
} sc_stage;

typedef struct {
    const char *text; /* NULL if the schema has none here */
    uint16_t root;
    sc_stage stage;
} sc_formula;

typedef enum {
    SC_DIMENSION,
    SC_TUNED_SIZE, /* a plan takes any value, and has kernels that were tuned for some */
    SC_FLAG,
    SC_CHOICE,
    SC_FORMAT,
} sc_key_kind;

typedef struct {
    const char *name;
    sc_key_kind kind;
    const char *choices;  /* "plain, chained" */
    const char *fallback; /* the default, or NULL */
    int follows;          /* the key whose value is the default, or SC_NONE */
} sc_key;

/* A size that each launch takes from the shapes of its operands. */
typedef struct {
    const char *name;
    sc_slot slot;
    int key;            /* SC_NONE unless it is tuned */
    sc_formula example; /* for the tuner and for explanations, if it is no key */
    int64_t fallback;   /* if no operand shows it; 0 for none */
} sc_size;

typedef struct {
    const char *name;
    sc_slot slot; /* a float's has its bits */
    bool is_float;
    double fallback; /* NaN if a launch must give it */
    double least, most;
} sc_scalar;

typedef enum {
    SC_ROWS,    /* any distance along the first dimension, and contiguous within it */
    SC_DENSE,   /* contiguous */
    SC_STRIDED, /* any strides */
} sc_layout;

typedef struct {
    const char *name, *type; /* the type is a key or a format */
    int type_key;            /* or SC_NONE */
    shapecut_access access;
    sc_layout layout;
    int rank;
    sc_formula shape[SC_MAX_RANK];
    bool batched; /* its first dimension is the batch, which a tensor may spread over several, or none */
    bool optional, early;
    sc_formula when;      /* whether a launch takes it */
    sc_formula otherwise; /* the address that kernels get if it is left out */
    unsigned may_be;      /* the earlier operands of which it may be the very same view */
    sc_slot slot;         /* the address, which is followed by the stride, or if strided by SC_MAX_RANK */
} sc_operand;

/* Works out a value, or with a message checks a requirement. */
typedef struct {
    sc_formula formula;
    sc_slot slot;
    const char *message;
    bool unsupported; /* to fail the requirement is no mistake */
} sc_step;

typedef enum {
    SC_PLAIN_SLOT,
    SC_BLOCK_ELEMENTS,
    SC_BLOCK_BYTES,
    SC_TILE_ROWS,
    SC_TILE_LENGTH,
    SC_SCALED
} sc_format_field;

typedef struct {
    char name[SC_NAME_BYTES];
    sc_stage stage;        /* SC_STAGE_COUNT until its formula has been compiled */
    sc_format_field field; /* of the format that `key` names */
    int key;
} sc_slot_about;

typedef struct {
    const char *name;
    const char *formerly; /* what the family with the op's name was once called, or NULL */
    bool waits_first;     /* its kernels let the next one start only once the one before has ended */
    bool kernels_agree;   /* all its kernels give the same bits */
    bool recorded;        /* SHAPECUT_RECORD lists its untuned problems */
    sc_slot batch_slot;   /* SC_SLOT_ONE if it has no batch */
    sc_slot extents;      /* "extent1" and "extent2", if it has a strided operand; otherwise 0 */
    int batch;            /* the index of the size with that name, or SC_NONE */
    int64_t most_batch;   /* a larger batch takes several launches; 0 for no limit */
    sc_formula skip;      /* whether a call has nothing to do */

    int key_count, size_count, scalar_count, operand_count, step_count, slot_count;
    sc_key keys[SC_MAX_KEYS];
    sc_size sizes[SC_MAX_SIZES];
    sc_scalar scalars[SC_MAX_SCALARS];
    sc_operand operands[SC_MAX_OPERANDS];
    sc_step steps[SC_MAX_STEPS];
    uint64_t stage_steps[SC_STAGE_COUNT]; /* a bit for each step that is taken at the stage */
    sc_slot_about slots[SC_MAX_SLOTS];
    sc_terms terms;

    char text[SC_SCHEMA_BYTES];
    char pieces[SC_SCHEMA_BYTES]; /* the text cut up, into which the names point */
} sc_op;

/* Each gives an index, or SC_NONE. */
int sc_op_key(const sc_op *op, const char *name);
int sc_op_size(const sc_op *op, const char *name);
int sc_op_scalar(const sc_op *op, const char *name);
int sc_op_operand(const sc_op *op, const char *name);

/* As kernels name it. An operand or a derived value hides a key of the same name. */
int sc_op_slot(const sc_op *op, const char *name);

/* As expressions name it. A key hides the others, and an operand's are "x.address" and "x.stride". */
int sc_op_value(const sc_op *op, const char *name);

/* Whether two variants, or names of families, start with the same family. */
bool sc_op_same_family(const sc_op *op, const char *a, const char *b);

static inline bool sc_key_is_number(const sc_key *key) {
    return key->kind != SC_CHOICE && key->kind != SC_FORMAT;
}

static inline bool sc_operand_is_workspace(const sc_operand *operand) {
    return operand->access == SHAPECUT_SCRATCH || operand->access == SHAPECUT_ZEROED;
}

/* Whether its first dimension counts its rows. Otherwise it is a single row. */
static inline bool sc_operand_has_rows(const sc_operand *operand) {
    return operand->rank > 1 || operand->batched;
}

static inline int64_t sc_op_evaluate(const sc_op *op, const sc_formula *formula, const sc_values *values) {
    return sc_expression_value(&op->terms, formula->root, values->slots);
}

/* 1 for an op that has no batch. */
static inline uint64_t sc_op_batch(const sc_op *op, const sc_values *values) {
    return values->slots[op->batch_slot];
}

#endif
