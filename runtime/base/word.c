#include "runtime/base/word.h"

#include <string.h>

static const struct {
    const char *other, *ours;
} spellings[] = {
    {"bfloat16", "bf16"},     {"float16", "f16"}, {"fp16", "f16"},  {"half", "f16"}, {"float32", "f32"},
    {"fp32", "f32"},          {"float", "f32"},   {"int32", "i32"}, {"e4m3", "fp8"}, {"f8_e4m3", "fp8"},
    {"float8_e4m3fn", "fp8"}, {"true", "1"},      {"yes", "1"},     {"false", "0"},  {"no", "0"},
};

bool sc_word_fold(const char *text, char word[SC_WORD_BYTES]) {
    const size_t length = strlen(text);
    if (length >= SC_WORD_BYTES)
        return false;
    memset(word, 0, SC_WORD_BYTES);
    for (size_t i = 0; i < length; i++)
        word[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]);
    return true;
}

const char *sc_word_spelling(const char *word) {
    static const char torch[] = "torch.";
    if (strncmp(word, torch, strlen(torch)) == 0)
        word += strlen(torch);
    for (size_t i = 0; i < SC_COUNT(spellings); i++)
        if (strcmp(spellings[i].other, word) == 0)
            return spellings[i].ours;
    return word;
}

bool sc_word_is_name(const char *word) {
    return *word && !word[strspn(word, "abcdefghijklmnopqrstuvwxyz0123456789_")];
}

bool sc_word_is_listed(const char *list, const char *word) {
    for (; *list; list += strspn(list, ", ")) {
        const size_t length = strcspn(list, ",");
        if (length == strlen(word) && strncmp(list, word, length) == 0)
            return true;
        list += length;
    }
    return false;
}

shapecut_status sc_word_of_type(const char *key, const char *text, char word[SC_WORD_BYTES]) {
    char folded[SC_WORD_BYTES];
    if (!text)
        return sc_invalid("the %s is NULL", key);
    if (!sc_word_fold(text, folded))
        return sc_invalid("%s=%.40s is longer than %d characters", key, text, SC_WORD_BYTES - 1);
    sc_word_fold(sc_word_spelling(folded), word);
    if (!sc_word_is_name(word))
        return sc_invalid("%s=%s is not the name of a type, such as bf16", key, text);
    return SHAPECUT_OK;
}
