/* A problem, and its one spelling: "linear n=4096 k=4096 batch=1 dtype=bf16 weights=q4_k". */
#ifndef SC_PROBLEM_H
#define SC_PROBLEM_H

#include "runtime/schema/op.h"

enum { SC_PROBLEM_BYTES = 1216 };

/* A word is padded with NULs, so its `number` is its first eight bytes. */
typedef union {
    int64_t number;
    char word[SC_WORD_BYTES];
} sc_value;

/* After sc_problem_finish, every key of the op has a value. Sets of keys have a bit for each index. */
typedef struct {
    const sc_op *op;
    sc_value values[SC_MAX_KEYS];
    unsigned given; /* keys that were set */
    unsigned any;   /* keys spelt "*": a general kernel takes them at run time */
} sc_problem;

/* Where the names of ops are looked up. NULL stands for all that the process knows. */
typedef struct {
    const sc_op *(*find)(void *state, const char *name);
    void *state;
} sc_op_source;

/* Our spelling of a key's name, which may be in any letter case, or "m" for "batch". */
bool sc_key_spelling(const char *name, char word[SC_WORD_BYTES]);

/* Builds a problem key by key. Values may be in any letter case, and in their usual other spellings. */
shapecut_status sc_problem_begin(sc_problem *problem, const char *op);
shapecut_status sc_problem_set(sc_problem *problem, const char *key, const char *value);
shapecut_status sc_problem_set_if_given(sc_problem *problem, const char *key,
                                        const char *value); /* or NULL */
shapecut_status sc_problem_set_number(sc_problem *problem, const char *key, int64_t value);
shapecut_status sc_problem_set_launch(sc_problem *problem, int64_t launch); /* a shapecut_launch */
shapecut_status sc_problem_finish(sc_problem *problem);

/* Begins a problem with the keys that the text gives. With `patterns`, "*" is a value too. */
shapecut_status sc_problem_read(const char *text, const sc_op_source *ops, bool patterns,
                                sc_problem *problem);

/* Both read and finish. */
shapecut_status sc_problem_parse(const char *text, sc_problem *problem);
shapecut_status sc_pattern_parse(const char *text, sc_problem *pattern);

/* For a key that the op lacks, these give 0, 0 and "". */
unsigned sc_problem_bit(const sc_problem *problem, const char *key);
int64_t sc_problem_number(const sc_problem *problem, const char *key);
const char *sc_problem_word(const sc_problem *problem, const char *key);

bool sc_problem_is(const sc_problem *problem, const char *key, const char *word);

/* Change one key of a finished problem, if it has that key, with no check and no effect on the others. */
void sc_problem_put_number(sc_problem *problem, const char *key, int64_t number);
void sc_problem_put_word(sc_problem *problem, const char *key, const char *word);

/* The keys that a plan leaves open, as it takes any value of them. */
unsigned sc_problem_tuned_keys(const sc_problem *problem);

/* The keys in which `problem` departs from `pattern`; all bits if the ops differ. */
unsigned sc_problem_mismatch(const sc_problem *pattern, const sc_problem *problem);

/* Whether the key with this index has its default, so that the spelling leaves it out. */
bool sc_problem_omits(const sc_problem *problem, int key);

/* The value of the key with this index, as text. */
sc_value sc_problem_spell_value(const sc_problem *problem, int key);

typedef struct {
    char text[SC_PROBLEM_BYTES];
} sc_spelling;

/* The canonical spelling, which is the key of a tuning. */
sc_spelling sc_problem_spell(const sc_problem *problem);

/* The problem as a plan has it, with "batch=*". */
sc_spelling sc_spell_at_any_batch(const sc_problem *problem);

#endif
