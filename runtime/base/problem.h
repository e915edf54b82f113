/* A problem, and its one spelling: "linear n=4096 k=4096 batch=1 dtype=bf16 weights=q4_k". */
#ifndef SC_PROBLEM_H
#define SC_PROBLEM_H

#include "runtime/base/error.h"

#include <stdbool.h>

enum { SC_WORD_BYTES = 24, SC_PROBLEM_BYTES = 640 };

#define SC_MAX_DIMENSION (INT64_C(1) << 30)

/* In the order in which they are printed. */
typedef enum {
    SC_KEY_N,
    SC_KEY_K,
    SC_KEY_BATCH,
    SC_KEY_DTYPE,
    SC_KEY_WEIGHTS,
    SC_KEY_BIAS,
    SC_KEY_LAUNCH,
    SC_KEY_OUT,
    SC_KEY_SCALES,
    SC_KEY_LAYOUT,
    SC_KEY_NORM,
    SC_KEY_GLU,
    SC_KEY_RESIDUAL,
    SC_KEY_ACT,
    SC_KEY_COUNT
} sc_key;

#define SC_KEY_BIT(key) (1U << (key))

/* After sc_problem_finish, every key of the op has a value, and the others are 0 or "". */
typedef struct {
    char op[SC_WORD_BYTES];
    int64_t n, k, batch, bias, residual;
    char dtype[SC_WORD_BYTES], weights[SC_WORD_BYTES], launch[SC_WORD_BYTES], out[SC_WORD_BYTES];
    char scales[SC_WORD_BYTES], layout[SC_WORD_BYTES], norm[SC_WORD_BYTES], glu[SC_WORD_BYTES];
    char act[SC_WORD_BYTES];
    unsigned given; /* keys that were set */
    unsigned any;   /* keys spelt "*": a general kernel takes them at run time */
} sc_problem;

const char *sc_key_name(sc_key key);
bool sc_key_is_number(sc_key key);
bool sc_key_find(const char *name, sc_key *key);

/* Builds a problem key by key. Values may be in any letter case, and in their usual other spellings. */
shapecut_status sc_problem_begin(sc_problem *problem, const char *op);
shapecut_status sc_problem_set(sc_problem *problem, sc_key key, const char *value);
shapecut_status sc_problem_set_if_given(sc_problem *problem, sc_key key, const char *value); /* or NULL */
shapecut_status sc_problem_set_number(sc_problem *problem, sc_key key, int64_t value);
shapecut_status sc_problem_set_launch(sc_problem *problem, int64_t launch); /* a shapecut_launch */
shapecut_status sc_problem_finish(sc_problem *problem);

shapecut_status sc_problem_parse(const char *text, sc_problem *problem);

/* As sc_problem_parse, but "*" is a value too. */
shapecut_status sc_pattern_parse(const char *text, sc_problem *pattern);

bool sc_problem_has(const sc_problem *problem, sc_key key);
int64_t sc_problem_number(const sc_problem *problem, sc_key key);
const char *sc_problem_word(const sc_problem *problem, sc_key key);

/* The keys in which `problem` departs from `pattern`, as bits; all of them if the ops differ. */
unsigned sc_problem_mismatch(const sc_problem *pattern, const sc_problem *problem);

typedef struct {
    char text[SC_PROBLEM_BYTES];
} sc_spelling;

/* The canonical spelling, which leaves out the keys that have their default. */
sc_spelling sc_problem_spell(const sc_problem *problem);

#endif
