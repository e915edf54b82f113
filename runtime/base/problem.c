#include "runtime/base/problem.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define BIT SC_KEY_BIT
#define ACTIVATIONS "gelu, gelu_tanh, silu"
#define SPACE " \t\r\n"

typedef enum { DIMENSION, FLAG, WORD } key_kind;

static const struct {
    const char *name;
    key_kind kind;
    size_t offset;
    const char *choices;  /* NULL: any word, for the packs or templates to judge */
    const char *fallback; /* NULL: the dtype */
} keys[SC_KEY_COUNT] = {
    [SC_KEY_N] = {"n", DIMENSION, offsetof(sc_problem, n), NULL, NULL},
    [SC_KEY_K] = {"k", DIMENSION, offsetof(sc_problem, k), NULL, NULL},
    [SC_KEY_BATCH] = {"batch", DIMENSION, offsetof(sc_problem, batch), NULL, NULL},
    [SC_KEY_DTYPE] = {"dtype", WORD, offsetof(sc_problem, dtype), NULL, ""},
    [SC_KEY_WEIGHTS] = {"weights", WORD, offsetof(sc_problem, weights), NULL, NULL},
    [SC_KEY_BIAS] = {"bias", FLAG, offsetof(sc_problem, bias), NULL, NULL},
    [SC_KEY_LAUNCH] = {"launch", WORD, offsetof(sc_problem, launch), "plain, chained", "plain"},
    [SC_KEY_OUT] = {"out", WORD, offsetof(sc_problem, out), NULL, NULL},
    [SC_KEY_SCALES] = {"scales", WORD, offsetof(sc_problem, scales), "none, tensor, row, block", "none"},
    [SC_KEY_LAYOUT] = {"layout", WORD, offsetof(sc_problem, layout), "native, repacked", "native"},
    [SC_KEY_NORM] = {"norm", WORD, offsetof(sc_problem, norm), "none, rms, rms1p", "none"},
    [SC_KEY_GLU] = {"glu", WORD, offsetof(sc_problem, glu), "none, " ACTIVATIONS, "none"},
    [SC_KEY_RESIDUAL] = {"residual", FLAG, offsetof(sc_problem, residual), NULL, NULL},
    [SC_KEY_ACT] = {"act", WORD, offsetof(sc_problem, act), ACTIVATIONS, ""},
};

typedef struct {
    const char *name;
    unsigned required, optional;
} op_keys;

static const op_keys ops[] = {
    {"linear", BIT(SC_KEY_N) | BIT(SC_KEY_K) | BIT(SC_KEY_DTYPE),
     BIT(SC_KEY_BATCH) | BIT(SC_KEY_WEIGHTS) | BIT(SC_KEY_BIAS) | BIT(SC_KEY_LAUNCH) | BIT(SC_KEY_OUT) |
         BIT(SC_KEY_SCALES) | BIT(SC_KEY_LAYOUT) | BIT(SC_KEY_NORM) | BIT(SC_KEY_GLU) | BIT(SC_KEY_RESIDUAL)},
    {"glu", BIT(SC_KEY_N) | BIT(SC_KEY_DTYPE) | BIT(SC_KEY_ACT), BIT(SC_KEY_BATCH) | BIT(SC_KEY_LAUNCH)},
    {"glu_backward", BIT(SC_KEY_N) | BIT(SC_KEY_DTYPE) | BIT(SC_KEY_ACT),
     BIT(SC_KEY_BATCH) | BIT(SC_KEY_LAUNCH)},
    {"add", BIT(SC_KEY_N) | BIT(SC_KEY_DTYPE), BIT(SC_KEY_BATCH) | BIT(SC_KEY_LAUNCH) | BIT(SC_KEY_WEIGHTS)},
    {"convert", BIT(SC_KEY_N) | BIT(SC_KEY_DTYPE), BIT(SC_KEY_BATCH) | BIT(SC_KEY_LAUNCH) | BIT(SC_KEY_OUT)},
    {"repack", BIT(SC_KEY_N) | BIT(SC_KEY_K) | BIT(SC_KEY_WEIGHTS), 0},
    {"read", BIT(SC_KEY_N), 0},
};

static const struct {
    const char *other, *ours;
} spellings[] = {
    {"bfloat16", "bf16"},     {"float16", "f16"}, {"fp16", "f16"},  {"half", "f16"}, {"float32", "f32"},
    {"fp32", "f32"},          {"float", "f32"},   {"int32", "i32"}, {"e4m3", "fp8"}, {"f8_e4m3", "fp8"},
    {"float8_e4m3fn", "fp8"}, {"true", "1"},      {"yes", "1"},     {"false", "0"},  {"no", "0"},
};

static const op_keys *find_op(const char *name) {
    for (size_t i = 0; i < SC_COUNT(ops); i++)
        if (strcmp(ops[i].name, name) == 0)
            return &ops[i];
    return NULL;
}

/* Lower-cases without asking the locale. False if the text is too long to be a word. */
static bool fold(const char *text, char word[SC_WORD_BYTES]) {
    const size_t length = strlen(text);
    if (length >= SC_WORD_BYTES)
        return false;
    memset(word, 0, SC_WORD_BYTES);
    for (size_t i = 0; i < length; i++)
        word[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]);
    return true;
}

static const char *our_spelling(const char *word) {
    static const char torch[] = "torch.";
    if (strncmp(word, torch, strlen(torch)) == 0)
        word += strlen(torch);
    for (size_t i = 0; i < SC_COUNT(spellings); i++)
        if (strcmp(spellings[i].other, word) == 0)
            return spellings[i].ours;
    return word;
}

static bool is_listed(const char *list, const char *word) {
    for (; *list; list += strspn(list, ", ")) {
        const size_t length = strcspn(list, ",");
        if (length == strlen(word) && strncmp(list, word, length) == 0)
            return true;
        list += length;
    }
    return false;
}

const char *sc_key_name(sc_key key) {
    return keys[key].name;
}

bool sc_key_is_number(sc_key key) {
    return keys[key].kind != WORD;
}

bool sc_key_find(const char *name, sc_key *key) {
    char word[SC_WORD_BYTES];
    if (!fold(name, word))
        return false;
    const char *wanted = strcmp(word, "m") == 0 ? "batch" : word;
    for (*key = 0; *key < SC_KEY_COUNT; ++*key)
        if (strcmp(keys[*key].name, wanted) == 0)
            return true;
    return false;
}

bool sc_problem_has(const sc_problem *problem, sc_key key) {
    const op_keys *op = find_op(problem->op);
    return op && (op->required | op->optional) & BIT(key);
}

int64_t sc_problem_number(const sc_problem *problem, sc_key key) {
    int64_t value = 0;
    memcpy(&value, (const char *)problem + keys[key].offset, sizeof value);
    return value;
}

const char *sc_problem_word(const sc_problem *problem, sc_key key) {
    return (const char *)problem + keys[key].offset;
}

static void store_word(sc_problem *problem, sc_key key, const char *word) {
    memmove((char *)problem + keys[key].offset, word, strlen(word) + 1);
}

static const char *default_word(const sc_problem *problem, sc_key key) {
    return keys[key].fallback ? keys[key].fallback : problem->dtype;
}

shapecut_status sc_problem_begin(sc_problem *problem, const char *op) {
    memset(problem, 0, sizeof *problem);
    if (fold(op, problem->op) && find_op(problem->op))
        return SHAPECUT_OK;
    return sc_invalid("'%.40s' is not an op; a problem reads like 'linear n=4096 k=4096 batch=1 dtype=bf16'",
                      op);
}

static shapecut_status claim(sc_problem *problem, sc_key key) {
    if (!sc_problem_has(problem, key))
        return sc_invalid("%s takes no %s", problem->op, keys[key].name);
    if (problem->given & BIT(key))
        return sc_invalid("%s is given twice", keys[key].name);
    problem->given |= BIT(key);
    return SHAPECUT_OK;
}

shapecut_status sc_problem_set_number(sc_problem *problem, sc_key key, int64_t value) {
    const int64_t most = keys[key].kind == FLAG ? 1 : SC_MAX_DIMENSION;
    if (value < 0 || value > most)
        return sc_invalid("%s=%" PRId64 " is not between 0 and %" PRId64, keys[key].name, value, most);
    SC_TRY(claim(problem, key));
    memcpy((char *)problem + keys[key].offset, &value, sizeof value);
    return SHAPECUT_OK;
}

/* Spreadsheets write 4096 as "4096.0". "4.000" could as well be four thousand, so it is refused. */
static shapecut_status set_digits(sc_problem *problem, sc_key key, const char *text) {
    const char *digits = text + (*text == '-');
    const size_t count = strspn(digits, "0123456789");
    const char *rest = digits + count;
    if (count == 0 || count > 18 || (*rest && strcmp(rest, ".0") != 0 && strcmp(rest, ".00") != 0))
        return sc_invalid("%s=%s is not %s", keys[key].name, text,
                          keys[key].kind == FLAG ? "0 or 1" : "a whole number in plain digits");
    int64_t value = 0;
    for (size_t i = 0; i < count; i++)
        value = value * 10 + (digits[i] - '0');
    return sc_problem_set_number(problem, key, *text == '-' ? -value : value);
}

shapecut_status sc_problem_set(sc_problem *problem, sc_key key, const char *value) {
    char folded[SC_WORD_BYTES];
    if (!fold(value, folded))
        return sc_invalid("%s=%.40s is longer than %d characters", keys[key].name, value, SC_WORD_BYTES - 1);
    if (keys[key].kind == DIMENSION)
        return set_digits(problem, key, value);
    const char *word = our_spelling(folded);
    if (keys[key].kind == FLAG)
        return set_digits(problem, key, word);
    if (keys[key].choices && !is_listed(keys[key].choices, word))
        return sc_invalid("%s=%s is not one of %s", keys[key].name, value, keys[key].choices);
    if (!*word || word[strspn(word, "abcdefghijklmnopqrstuvwxyz0123456789_")])
        return sc_invalid("%s=%s is not the name of a type, such as bf16", keys[key].name, value);
    SC_TRY(claim(problem, key));
    store_word(problem, key, word);
    return SHAPECUT_OK;
}

shapecut_status sc_problem_set_if_given(sc_problem *problem, sc_key key, const char *value) {
    return value ? sc_problem_set(problem, key, value) : SHAPECUT_OK;
}

shapecut_status sc_problem_set_launch(sc_problem *problem, int64_t launch) {
    if (launch != SHAPECUT_PLAIN && launch != SHAPECUT_CHAINED)
        return sc_invalid("launch=%" PRId64 " is neither SHAPECUT_PLAIN nor SHAPECUT_CHAINED", launch);
    return sc_problem_set(problem, SC_KEY_LAUNCH, launch == SHAPECUT_CHAINED ? "chained" : "plain");
}

shapecut_status sc_problem_finish(sc_problem *problem) {
    const op_keys *op = find_op(problem->op);
    for (sc_key key = 0; key < SC_KEY_COUNT; key++) {
        if (problem->given & BIT(key))
            continue;
        if (op->required & BIT(key))
            return sc_invalid("%s needs %s", op->name, keys[key].name);
        if (op->optional & BIT(key) && keys[key].kind == WORD)
            store_word(problem, key, default_word(problem, key));
    }
    if (op->optional & ~problem->given & BIT(SC_KEY_BATCH))
        problem->batch = 1;
    return SHAPECUT_OK;
}

static shapecut_status parse_pair(char *pair, bool patterns, sc_problem *problem) {
    char *value = strchr(pair, '=');
    if (!value)
        return sc_invalid("'%s' is not of the form key=value", pair);
    *value++ = '\0';
    sc_key key = 0;
    if (!sc_key_find(pair, &key))
        return sc_invalid("'%s' is not a key of %s", pair, problem->op);
    if (!patterns || strcmp(value, "*") != 0)
        return sc_problem_set(problem, key, value);
    problem->any |= BIT(key);
    return claim(problem, key);
}

static shapecut_status parse(const char *text, bool patterns, sc_problem *problem) {
    char copy[SC_PROBLEM_BYTES];
    if (strlen(text) >= sizeof copy)
        return sc_invalid("a problem has at most %zu characters", sizeof copy - 1);
    memcpy(copy, text, strlen(text) + 1);
    char *rest = NULL;
    const char *op = strtok_r(copy, SPACE, &rest);
    SC_TRY(sc_problem_begin(problem, op ? op : ""));
    for (char *pair = strtok_r(NULL, SPACE, &rest); pair; pair = strtok_r(NULL, SPACE, &rest))
        SC_TRY(parse_pair(pair, patterns, problem));
    return sc_problem_finish(problem);
}

shapecut_status sc_problem_parse(const char *text, sc_problem *problem) {
    return parse(text, false, problem);
}

shapecut_status sc_pattern_parse(const char *text, sc_problem *pattern) {
    return parse(text, true, pattern);
}

unsigned sc_problem_mismatch(const sc_problem *pattern, const sc_problem *problem) {
    if (strcmp(pattern->op, problem->op) != 0)
        return ~0U;
    unsigned different = 0;
    for (sc_key key = 0; key < SC_KEY_COUNT; key++)
        if (sc_key_is_number(key) ? sc_problem_number(pattern, key) != sc_problem_number(problem, key)
                                  : strcmp(sc_problem_word(pattern, key), sc_problem_word(problem, key)) != 0)
            different |= BIT(key);
    return different & ~pattern->any;
}

static bool has_default(const sc_problem *problem, sc_key key) {
    if (keys[key].kind == WORD)
        return strcmp(sc_problem_word(problem, key), default_word(problem, key)) == 0;
    return keys[key].kind == FLAG && !sc_problem_number(problem, key);
}

sc_spelling sc_problem_spell(const sc_problem *problem) {
    _Static_assert((SC_KEY_COUNT + 1) * (SC_WORD_BYTES + 8) <= SC_PROBLEM_BYTES, "every spelling must fit");
    sc_spelling out;
    int length = snprintf(out.text, sizeof out.text, "%s", problem->op);
    for (sc_key key = 0; key < SC_KEY_COUNT; key++) {
        char *end = out.text + length;
        const size_t room = sizeof out.text - (size_t)length;
        if (problem->any & BIT(key))
            length += snprintf(end, room, " %s=*", keys[key].name);
        else if (!sc_problem_has(problem, key) || has_default(problem, key))
            continue;
        else if (sc_key_is_number(key))
            length += snprintf(end, room, " %s=%" PRId64, keys[key].name, sc_problem_number(problem, key));
        else
            length += snprintf(end, room, " %s=%s", keys[key].name, sc_problem_word(problem, key));
    }
    return out;
}
