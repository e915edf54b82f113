#include "runtime/base/field.h"

#include <locale.h>
#include <stdlib.h>

bool sc_field_next(char **rest, const char *last, sc_field *field) {
    if (!*rest)
        return false;
    *rest += strspn(*rest, " ");
    char *value = strsep(rest, strncmp(*rest, last, strlen(last)) == 0 ? "" : ";");
    char *name = strsep(&value, " ");
    *field = (sc_field){name, value ? value : name + strlen(name)};
    return true;
}

int sc_place_in(const char *word, const char *const *names) {
    for (int i = 0; names[i]; i++)
        if (strcmp(word, names[i]) == 0)
            return i;
    return -1;
}

shapecut_status sc_field_number(const sc_field *field, double least, double most, double *number) {
    locale_t neutral = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!neutral)
        return sc_no_memory();
    char *end = NULL;
    *number = strtod_l(field->value, &end, neutral);
    freelocale(neutral);
    if (end == field->value || *end || !(*number >= least && *number <= most))
        return sc_invalid("%.40s is '%.40s', and not a number from %g to %g", field->name, field->value,
                          least, most);
    return SHAPECUT_OK;
}
