#include "runtime/plan/override.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SPACE " \t"
#define LETTERS "abcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"
#define VARIABLE "SHAPECUT_OVERRIDE"

enum { LARGEST_FILE = 1 << 20, MOST_OVERRIDES = 10000 };

typedef struct scope {
    sc_overrides overrides;
    struct scope *outer;
} scope;

static _Thread_local scope *innermost;

/* The room doubles whenever the count reaches a power of two. */
shapecut_status sc_overrides_add(sc_overrides *overrides, const sc_override *override) {
    const size_t count = overrides->count;
    if (!(count & (count - 1))) {
        sc_override *items = realloc(overrides->items, (count ? 2 * count : 1) * sizeof *items);
        if (!items)
            return sc_no_memory();
        overrides->items = items;
    }
    overrides->items[overrides->count++] = *override;
    return SHAPECUT_OK;
}

void sc_overrides_free(sc_overrides *overrides) {
    free(overrides->items);
    *overrides = (sc_overrides){0};
}

/* A family's name if it comes first, and otherwise parameter=number. */
static bool is_well_formed(const char *word, bool first) {
    const char *rest = word + strspn(word, LETTERS DIGITS "_");
    if (rest == word || first)
        return rest != word && !*rest;
    return rest[0] == '=' && rest[1] && !rest[1 + strspn(rest + 1, DIGITS)];
}

static shapecut_status parse_kernel(const char *text, sc_override *override) {
    char *end = override->kernel;
    for (size_t length = 0; *(text += strspn(text, SPACE)); text += length, end += length) {
        length = strcspn(text, SPACE);
        const bool first = end == override->kernel;
        if (length + 2 > sizeof override->kernel - (size_t)(end - override->kernel))
            return sc_invalid("a kernel has at most %zu characters", sizeof override->kernel - 2);
        if (!first)
            *end++ = ' ';
        for (size_t i = 0; i < length; i++) /* as in a problem, case is free, whatever the locale */
            end[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]);
        end[length] = '\0';
        if (!is_well_formed(end, first))
            return sc_invalid("'%s' is not %s", end,
                              first ? "the name of a family, such as mma" : "of the form parameter=number");
    }
    return end == override->kernel ? sc_invalid("a family is missing, such as mma") : SHAPECUT_OK;
}

/* Unlike a problem, a pattern leaves the keys that it does not name open. */
static shapecut_status parse_pattern(char *text, sc_override *override) {
    sc_problem *pattern = &override->pattern;
    char *rest = NULL;
    const char *op = strtok_r(text, SPACE, &rest);
    SC_TRY(sc_problem_begin(pattern, op ? op : ""));
    for (char *value = strtok_r(NULL, SPACE, &rest); value; value = strtok_r(NULL, SPACE, &rest)) {
        const char *name = strsep(&value, "=");
        char key[SC_WORD_BYTES];
        if (!value || !sc_key_spelling(name, key) || !sc_problem_bit(pattern, key))
            return sc_invalid("'%.40s' is not a key of %s with a value, such as n=4096", name,
                              pattern->op->name);
        if (strcmp(value, "*") != 0)
            SC_TRY(sc_problem_set(pattern, key, value));
    }
    const unsigned batch = sc_problem_bit(pattern, "batch");
    override->batch = sc_problem_number(pattern, "batch");
    if (pattern->given & sc_problem_tuned_keys(pattern) & ~batch)
        return sc_invalid("of the sizes that vary from launch to launch, an override names only the batch");
    if (pattern->given & batch && !override->batch)
        return sc_invalid("batch=0 launches nothing; leave batch out to mean every batch");
    pattern->any = ~pattern->given;
    return SHAPECUT_OK;
}

static int named_keys(const sc_override *override) {
    return __builtin_popcount(override->pattern.given);
}

/* The override that names more keys is the stronger, and among equals the later. */
static shapecut_status put_strongest_first(sc_overrides *overrides) {
    sc_overrides unsorted = *overrides;
    *overrides = (sc_overrides){0};
    shapecut_status status = SHAPECUT_OK;
    for (int keys = SC_MAX_KEYS; keys >= 0; keys--)
        for (size_t i = unsorted.count; status == SHAPECUT_OK && i--;)
            if (named_keys(&unsorted.items[i]) == keys)
                status = sc_overrides_add(overrides, &unsorted.items[i]);
    sc_overrides_free(&unsorted);
    return status;
}

static shapecut_status parse_entry(char *entry, const char *source, sc_overrides *overrides) {
    sc_override parsed = {0};
    char *pattern = strsep(&entry, ":");
    if (!entry)
        return sc_invalid("'%.80s' has no colon; an override reads like 'linear n=4096: mma'", pattern);
    SC_TRY(parse_pattern(pattern, &parsed));
    SC_TRY(parse_kernel(entry, &parsed));
    const size_t length = strlen(source); /* the end of a path says the most */
    snprintf(parsed.source, sizeof parsed.source, "%s",
             source + (length < sizeof parsed.source ? 0 : length - sizeof parsed.source + 1));
    if (overrides->count == MOST_OVERRIDES)
        return sc_invalid("there may be at most %d overrides", MOST_OVERRIDES);
    return sc_overrides_add(overrides, &parsed);
}

/* Drops the comment, the spaces around '=', and the BOM that each of some joined files has. Text pasted from
 * a web page has no-break spaces. */
static void tidy(char *line) {
    char *out = line;
    for (const char *at = line; *at && *at != '#'; at++) {
        if (strncmp(at, "\xEF\xBB\xBF", 3) == 0) {
            at += 2;
            continue;
        }
        const bool no_break = strncmp(at, "\xC2\xA0", 2) == 0, space = no_break || strchr(SPACE, *at);
        at += no_break;
        while (*at == '=' && out > line && out[-1] == ' ')
            out--;
        if (!space || out == line || out[-1] != '=')
            *out++ = (char)(space ? ' ' : *at);
    }
    *out = '\0';
}

static shapecut_status parse_line(char *line, const char *source, sc_overrides *overrides) {
    tidy(line);
    while (line) {
        char *entry = strsep(&line, ";");
        const shapecut_status status =
            entry[strspn(entry, SPACE)] ? parse_entry(entry, source, overrides) : SHAPECUT_OK;
        if (status != SHAPECUT_OK)
            return sc_fail_at(status, "%s", source);
    }
    return SHAPECUT_OK;
}

/* Spoils the text. Messages number its lines if it is a file's. */
static shapecut_status parse_lines(char *text, const char *name, bool is_file, sc_overrides *overrides) {
    shapecut_status status = SHAPECUT_OK;
    for (int number = 1; status == SHAPECUT_OK && *text; number++) {
        char source[1024], *line = text, *end = text + strcspn(text, "\r\n");
        text = end + (end[0] == '\r' && end[1] == '\n' ? 2 : *end != '\0');
        *end = '\0';
        snprintf(source, sizeof source, "%.1000s:%d", name, number);
        status = parse_line(line, is_file ? source : name, overrides);
    }
    if (status == SHAPECUT_OK)
        status = put_strongest_first(overrides);
    if (status != SHAPECUT_OK)
        sc_overrides_free(overrides);
    return status;
}

static shapecut_status parse_text(const char *text, const char *name, sc_overrides *overrides) {
    char *copy = strdup(text);
    const shapecut_status status = copy ? parse_lines(copy, name, false, overrides) : sc_no_memory();
    free(copy);
    return status;
}

/* PowerShell writes UTF-16. Only comments may go beyond ASCII, so no other character needs to be kept. */
static size_t narrow(char *text, size_t size) {
    const unsigned char *bytes = (const unsigned char *)text;
    const size_t low = bytes[0] == 0xFE; /* the place of a unit's low byte */
    if (size % 2 || bytes[low] != 0xFF || bytes[1 - low] != 0xFE)
        return size;
    for (size_t i = 0; i < size / 2; i++) {
        const int unit = bytes[2 * i + low] | bytes[2 * i + 1 - low] << 8;
        text[i] = (char)(unit < 0x80 ? unit : unit == 0xA0 || unit == 0xFEFF ? ' ' : '?');
    }
    text[size / 2] = '\0';
    return size / 2;
}

static shapecut_status parse_file(FILE *file, const char *path, char *text, sc_overrides *overrides) {
    const size_t size = fread(text, 1, LARGEST_FILE + 1, file);
    if (ferror(file))
        return sc_fail(SHAPECUT_ERROR_IO, "%s: %s", path, strerror(errno));
    if (size > LARGEST_FILE)
        return sc_invalid("%s: a file of overrides has at most 1 MiB", path);
    const size_t length = narrow(text, size);
    if (strlen(text) != length)
        return sc_invalid("%s: it has NUL bytes, as UTF-16 without a BOM does; save it as UTF-8", path);
    return parse_lines(text, path, true, overrides);
}

shapecut_status sc_overrides_read(const char *path, sc_overrides *overrides) {
    FILE *file = fopen(path, "re");
    if (!file)
        return sc_fail(SHAPECUT_ERROR_IO, "%s: %s", path, strerror(errno));
    char *text = calloc(LARGEST_FILE + 2, 1);
    const shapecut_status status = text ? parse_file(file, path, text, overrides) : sc_no_memory();
    free(text);
    fclose(file);
    return status;
}

shapecut_status shapecut_push_overrides(const char *overrides) {
    if (!overrides)
        return sc_invalid("the overrides are NULL");
    scope *pushed = calloc(1, sizeof *pushed);
    const shapecut_status status =
        pushed ? parse_text(overrides, "shapecut_push_overrides", &pushed->overrides) : sc_no_memory();
    if (status == SHAPECUT_OK) {
        pushed->outer = innermost;
        innermost = pushed;
    } else {
        free(pushed);
    }
    return status;
}

shapecut_status shapecut_pop_overrides(void) {
    scope *popped = innermost;
    if (!popped)
        return sc_invalid("this thread has no pushed overrides to pop");
    innermost = popped->outer;
    sc_overrides_free(&popped->overrides);
    free(popped);
    return SHAPECUT_OK;
}

void sc_overrides_pop_all(void) {
    while (innermost)
        shapecut_pop_overrides();
}

/* Keys are matched by name, since the pattern may have been read with another pack's schema of the op. */
static bool matches(const sc_problem *pattern, const sc_problem *problem) {
    bool same = strcmp(pattern->op->name, problem->op->name) == 0;
    const unsigned named = ~(pattern->any | sc_problem_tuned_keys(pattern));
    for (int i = 0; same && i < pattern->op->key_count; i++) {
        const int key = sc_op_key(problem->op, pattern->op->keys[i].name);
        same = !(named & 1U << i) ||
               (key != SC_NONE &&
                memcmp(pattern->values[i].word, problem->values[key].word, SC_WORD_BYTES) == 0);
    }
    return same;
}

static shapecut_status gather_from(const sc_overrides *source, const sc_problem *problem,
                                   sc_overrides *governing) {
    for (size_t i = 0; i < source->count; i++) {
        const sc_override *override = &source->items[i];
        if (matches(&override->pattern, problem) && !sc_overrides_at(governing, (uint64_t) override->batch))
            SC_TRY(sc_overrides_add(governing, override));
    }
    return SHAPECUT_OK;
}

static shapecut_status gather_from_environment(const sc_problem *problem, sc_overrides *governing) {
    const char *text = secure_getenv(VARIABLE);
    sc_overrides parsed = {0};
    if (text)
        SC_TRY(parse_text(text, VARIABLE, &parsed));
    const shapecut_status status = gather_from(&parsed, problem, governing);
    sc_overrides_free(&parsed);
    return status;
}

shapecut_status sc_overrides_gather(const sc_problem *problem, const char *argument, const sc_overrides *file,
                                    sc_overrides *governing) {
    SC_TRY(gather_from_environment(problem, governing));
    for (const scope *pushed = innermost; pushed; pushed = pushed->outer)
        SC_TRY(gather_from(&pushed->overrides, problem, governing));
    if (argument) {
        sc_override own = {.pattern = *problem, .source = "the call"};
        if (parse_kernel(argument, &own) != SHAPECUT_OK)
            return sc_fail_at(SHAPECUT_ERROR_INVALID, "the forced kernel");
        SC_TRY(gather_from(&(sc_overrides){&own, 1}, problem, governing));
    }
    return gather_from(file, problem, governing);
}
