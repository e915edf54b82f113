/* Numbers as people type them and spreadsheets save them. Marks between thousands are understood where
 * they cannot be decimal marks. No function here sets an error message. */
#ifndef SC_NUMBER_H
#define SC_NUMBER_H

#include <stdbool.h>
#include <stdint.h>

/* Reads 4096, 4096.0, 4096,00 or 4.096E+03. It refuses 4.096 and 4,000, which depend on the country, and
 * 1.28E+05, which may be a rounded 128256. */
bool sc_number_whole(const char *text, int64_t *value);

/* Reads a finite number whose decimal mark is a point or a comma. */
bool sc_number_decimal(const char *text, double *value);

/* Whether the comma in a number such as 1,250 could mark thousands as well as decimals. */
bool sc_number_is_ambiguous(const char *text);

#endif
