/* The names of ops, keys, types and other values, and their usual other spellings. */
#ifndef SC_WORD_H
#define SC_WORD_H

#include "runtime/base/error.h"

#include <stdbool.h>

enum { SC_WORD_BYTES = 24 };

#define SC_MAX_DIMENSION (INT64_C(1) << 30)

/* Lower-cases without asking the locale, and pads with NULs. False if the text is too long to be a word. */
bool sc_word_fold(const char *text, char word[SC_WORD_BYTES]);

/* "bf16" for "torch.bfloat16", "1" for "true", and so on; otherwise the word itself. */
const char *sc_word_spelling(const char *word);

/* Whether it is made of lower-case letters, digits and underscores. */
bool sc_word_is_name(const char *word);

/* `list` reads "plain, chained". */
bool sc_word_is_listed(const char *list, const char *word);

/* Our spelling of a type that a caller has named. `key` names its role for the message. */
shapecut_status sc_word_of_type(const char *key, const char *text, char word[SC_WORD_BYTES]);

#endif
