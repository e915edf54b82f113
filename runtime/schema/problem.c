#include "runtime/schema/problem.h"

#include "runtime/schema/known_ops.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SPACE " \t\r\n"

bool sc_key_spelling(const char *name, char word[SC_WORD_BYTES]) {
    return sc_word_fold(name, word) && (strcmp(word, "m") != 0 || sc_word_fold("batch", word));
}

unsigned sc_problem_bit(const sc_problem *problem, const char *key) {
    const int index = sc_op_key(problem->op, key);
    return index == SC_NONE ? 0 : 1U << index;
}

int64_t sc_problem_number(const sc_problem *problem, const char *key) {
    const int index = sc_op_key(problem->op, key);
    return index == SC_NONE ? 0 : problem->values[index].number;
}

const char *sc_problem_word(const sc_problem *problem, const char *key) {
    const int index = sc_op_key(problem->op, key);
    return index == SC_NONE || sc_key_is_number(&problem->op->keys[index]) ? "" : problem->values[index].word;
}

bool sc_problem_is(const sc_problem *problem, const char *key, const char *word) {
    return strcmp(sc_problem_word(problem, key), word) == 0;
}

static sc_value word_value(const char *word) {
    sc_value value = {.word = ""};
    sc_word_fold(word, value.word);
    return value;
}

static sc_value number_value(int64_t number) {
    sc_value value = {.word = ""};
    memcpy(value.word, &number, sizeof number);
    return value;
}

static void put(sc_problem *problem, const char *key, sc_value value) {
    const int index = sc_op_key(problem->op, key);
    if (index != SC_NONE)
        problem->values[index] = value;
}

void sc_problem_put_number(sc_problem *problem, const char *key, int64_t number) {
    put(problem, key, number_value(number));
}

void sc_problem_put_word(sc_problem *problem, const char *key, const char *word) {
    put(problem, key, word_value(word));
}

static shapecut_status begin(sc_problem *problem, const sc_op_source *ops, const char *op) {
    char name[SC_WORD_BYTES];
    memset(problem, 0, sizeof *problem);
    if (sc_word_fold(op, name))
        problem->op = ops ? ops->find(ops->state, name) : sc_known_op(name);
    if (problem->op)
        return SHAPECUT_OK;
    return sc_invalid(
        "'%.40s' is not an op; a problem reads like 'linear n=4096 k=4096 batch=1 dtype=bf16', and a "
        "plug-in's op needs its pack in the library, or --templates in the tool",
        op);
}

shapecut_status sc_problem_begin(sc_problem *problem, const char *op) {
    return begin(problem, NULL, op);
}

static shapecut_status find_key(const sc_op *op, const char *name, int *index) {
    char word[SC_WORD_BYTES];
    *index = sc_key_spelling(name, word) ? sc_op_key(op, word) : SC_NONE;
    if (*index != SC_NONE)
        return SHAPECUT_OK;
    sc_set_error("'%.40s' is not a key of %s, which takes", name, op->name);
    for (int i = 0; i < op->key_count; i++)
        sc_set_error("%s%s %s", shapecut_last_error(), i ? "," : "", op->keys[i].name);
    return SHAPECUT_ERROR_INVALID;
}

static shapecut_status store(sc_problem *problem, int index, sc_value value) {
    if (problem->given & 1U << index)
        return sc_invalid("%s is given twice", problem->op->keys[index].name);
    problem->given |= 1U << index;
    problem->values[index] = value;
    return SHAPECUT_OK;
}

static shapecut_status store_number(sc_problem *problem, int index, int64_t value) {
    const sc_key *key = &problem->op->keys[index];
    const int64_t most = key->kind == SC_FLAG ? 1 : SC_MAX_DIMENSION;
    if (value < 0 || value > most)
        return sc_invalid("%s=%" PRId64 " is not between 0 and %" PRId64, key->name, value, most);
    return store(problem, index, number_value(value));
}

shapecut_status sc_problem_set_number(sc_problem *problem, const char *key, int64_t value) {
    int index = 0;
    SC_TRY(find_key(problem->op, key, &index));
    return store_number(problem, index, value);
}

/* Spreadsheets write 4096 as "4096.0". "4.000" could as well be four thousand, so it is refused. */
static shapecut_status store_digits(sc_problem *problem, int index, const char *text) {
    const sc_key *key = &problem->op->keys[index];
    const char *digits = text + (*text == '-');
    const size_t count = strspn(digits, "0123456789");
    const char *rest = digits + count;
    if (count == 0 || count > 18 || (*rest && strcmp(rest, ".0") != 0 && strcmp(rest, ".00") != 0))
        return sc_invalid("%s=%s is not %s", key->name, text,
                          key->kind == SC_FLAG ? "0 or 1" : "a whole number in plain digits");
    return store_number(problem, index, strtoll(text, NULL, 10));
}

shapecut_status sc_problem_set(sc_problem *problem, const char *name, const char *text) {
    int index = 0;
    SC_TRY(find_key(problem->op, name, &index));
    const sc_key *key = &problem->op->keys[index];
    sc_value value;
    if (!sc_word_fold(text, value.word))
        return sc_invalid("%s=%.40s is longer than %d characters", key->name, text, SC_WORD_BYTES - 1);
    if (sc_key_is_number(key))
        return store_digits(problem, index, key->kind == SC_FLAG ? sc_word_spelling(value.word) : text);
    if (key->kind == SC_FORMAT)
        SC_TRY(sc_word_of_type(key->name, text, value.word));
    else if (!sc_word_is_listed(key->choices, value.word))
        value = word_value(sc_word_spelling(value.word));
    if (key->kind == SC_CHOICE && !sc_word_is_listed(key->choices, value.word))
        return sc_invalid("%s=%s is not one of %s", key->name, text, key->choices);
    return store(problem, index, value);
}

shapecut_status sc_problem_set_if_given(sc_problem *problem, const char *key, const char *value) {
    return value ? sc_problem_set(problem, key, value) : SHAPECUT_OK;
}

shapecut_status sc_problem_set_launch(sc_problem *problem, int64_t launch) {
    if (launch != SHAPECUT_PLAIN && launch != SHAPECUT_CHAINED)
        return sc_invalid("launch=%" PRId64 " is neither SHAPECUT_PLAIN nor SHAPECUT_CHAINED", launch);
    return sc_problem_set(problem, "launch", launch == SHAPECUT_CHAINED ? "chained" : "plain");
}

/* False if the key has no default. */
static bool find_default(const sc_problem *problem, int index, sc_value *value) {
    const sc_key *key = &problem->op->keys[index];
    if (key->follows != SC_NONE)
        *value = problem->values[key->follows];
    else if (key->fallback)
        *value = sc_key_is_number(key) ? number_value(strtoll(key->fallback, NULL, 10))
                                       : word_value(key->fallback);
    return key->follows != SC_NONE || key->fallback;
}

shapecut_status sc_problem_finish(sc_problem *problem) {
    for (int i = 0; i < problem->op->key_count; i++)
        if (!(problem->given & 1U << i) && !find_default(problem, i, &problem->values[i]))
            return sc_invalid("%s needs %s", problem->op->name, problem->op->keys[i].name);
    return SHAPECUT_OK;
}

static shapecut_status read_pair(char *pair, bool patterns, sc_problem *problem) {
    char *value = strchr(pair, '=');
    if (!value)
        return sc_invalid("'%s' is not of the form key=value", pair);
    *value++ = '\0';
    if (!patterns || strcmp(value, "*") != 0)
        return sc_problem_set(problem, pair, value);
    int index = 0;
    SC_TRY(find_key(problem->op, pair, &index));
    problem->any |= 1U << index;
    return store(problem, index, number_value(0));
}

shapecut_status sc_problem_read(const char *text, const sc_op_source *ops, bool patterns,
                                sc_problem *problem) {
    char copy[SC_PROBLEM_BYTES];
    if (!text)
        return sc_invalid("the problem is NULL");
    if (strlen(text) >= sizeof copy)
        return sc_invalid("a problem has at most %zu characters", sizeof copy - 1);
    memcpy(copy, text, strlen(text) + 1);
    char *rest = NULL;
    const char *op = strtok_r(copy, SPACE, &rest);
    SC_TRY(begin(problem, ops, op ? op : ""));
    for (char *pair = strtok_r(NULL, SPACE, &rest); pair; pair = strtok_r(NULL, SPACE, &rest))
        SC_TRY(read_pair(pair, patterns, problem));
    return SHAPECUT_OK;
}

shapecut_status sc_problem_parse(const char *text, sc_problem *problem) {
    SC_TRY(sc_problem_read(text, NULL, false, problem));
    return sc_problem_finish(problem);
}

shapecut_status sc_pattern_parse(const char *text, sc_problem *pattern) {
    SC_TRY(sc_problem_read(text, NULL, true, pattern));
    return sc_problem_finish(pattern);
}

unsigned sc_problem_tuned_keys(const sc_problem *problem) {
    unsigned keys = 0;
    for (int i = 0; i < problem->op->key_count; i++)
        keys |= (unsigned)(problem->op->keys[i].kind == SC_TUNED_SIZE) << i;
    return keys;
}

static bool are_equal(const sc_value *a, const sc_value *b) {
    return memcmp(a->word, b->word, sizeof a->word) == 0;
}

unsigned sc_problem_mismatch(const sc_problem *pattern, const sc_problem *problem) {
    if (pattern->op != problem->op)
        return ~0U;
    unsigned different = 0;
    for (int i = 0; i < problem->op->key_count; i++)
        different |= (unsigned)!are_equal(&pattern->values[i], &problem->values[i]) << i;
    return different & ~pattern->any;
}

bool sc_problem_omits(const sc_problem *problem, int key) {
    sc_value fallback;
    return !(problem->any & 1U << key) && problem->op->keys[key].kind != SC_TUNED_SIZE &&
           find_default(problem, key, &fallback) && are_equal(&fallback, &problem->values[key]);
}

sc_value sc_problem_spell_value(const sc_problem *problem, int key) {
    sc_value text = problem->values[key];
    if (problem->any & 1U << key)
        return word_value("*");
    if (sc_key_is_number(&problem->op->keys[key]))
        snprintf(text.word, sizeof text.word, "%" PRId64, problem->values[key].number);
    return text;
}

sc_spelling sc_problem_spell(const sc_problem *problem) {
    _Static_assert((2 * SC_MAX_KEYS + 1) * SC_WORD_BYTES <= SC_PROBLEM_BYTES, "every spelling must fit");
    sc_spelling out;
    int length = snprintf(out.text, sizeof out.text, "%s", problem->op->name);
    for (int i = 0; i < problem->op->key_count; i++)
        if (!sc_problem_omits(problem, i))
            length += snprintf(out.text + length, sizeof out.text - (size_t)length, " %s=%s",
                               problem->op->keys[i].name, sc_problem_spell_value(problem, i).word);
    return out;
}

sc_spelling sc_spell_at_any_batch(const sc_problem *problem) {
    sc_problem open = *problem;
    open.any |= sc_problem_tuned_keys(problem);
    return sc_problem_spell(&open);
}
