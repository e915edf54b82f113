/* Text in aligned columns, for people to read. */
#ifndef SC_TABLE_PRINTER_H
#define SC_TABLE_PRINTER_H

#include "gen/support/buffer.h"

/* Starts as {0}. The first row is the header, and every row has as many cells. */
typedef struct {
    sc_strings cells;
    size_t columns;
} sc_table_printer;

void sc_table_printer_header(sc_table_printer *printer, const char *const *titles, size_t count);
void sc_table_printer_cell(sc_table_printer *printer, const char *format, ...) SC_PRINTF(2, 3);

/* A number with two decimals, or "-" unless it is above 0. */
void sc_table_printer_number(sc_table_printer *printer, double value);
void sc_table_printer_ratio(sc_table_printer *printer, double over, double under);
void sc_table_printer_end_row(sc_table_printer *printer);

/* Prints the table to standard output, with numbers flush right, and empties the printer. */
void sc_table_printer_print(sc_table_printer *printer);

#endif
