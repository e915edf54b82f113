/* Text in aligned columns, for people to read. */
#ifndef SC_TABLE_PRINTER_H
#define SC_TABLE_PRINTER_H

#include "gen/support/buffer.h"

/* Starts as {0}. The first row is the header, and every row has as many cells. */
typedef struct {
    sc_strings cells;
    size_t columns;
} sc_grid;

void sc_grid_cell(sc_grid *grid, const char *format, ...) SC_PRINTF(2, 3);

/* A number with two decimals, or "-" unless it is above 0. */
void sc_grid_number(sc_grid *grid, double value);
void sc_grid_ratio(sc_grid *grid, double over, double under);
void sc_grid_end_row(sc_grid *grid);

/* Prints the grid to standard output, columns of numbers flush right, and frees it. */
void sc_grid_print(sc_grid *grid);

#endif
