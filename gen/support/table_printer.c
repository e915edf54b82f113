#include "gen/support/table_printer.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void sc_grid_cell(sc_grid *grid, const char *format, ...) {
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    sc_strings_add(&grid->cells, text);
}

void sc_grid_number(sc_grid *grid, double value) {
    if (value > 0)
        sc_grid_cell(grid, "%.2f", value);
    else
        sc_grid_cell(grid, "-");
}

void sc_grid_ratio(sc_grid *grid, double over, double under) {
    sc_grid_number(grid, under > 0 ? over / under : 0);
}

void sc_grid_end_row(sc_grid *grid) {
    if (!grid->columns)
        grid->columns = grid->cells.count;
}

void sc_grid_print(sc_grid *grid) {
    struct {
        int width;
        bool words;
    } *columns = sc_allocate(grid->columns, sizeof *columns);
    for (size_t i = 0; i < grid->cells.count; i++) {
        const char *cell = grid->cells.items[i];
        const size_t column = i % grid->columns;
        if ((int)strlen(cell) > columns[column].width)
            columns[column].width = (int)strlen(cell);
        if (i >= grid->columns && cell[strspn(cell, "0123456789.e+-%")])
            columns[column].words = true;
    }
    for (size_t i = 0; i < grid->cells.count; i++) {
        const size_t column = i % grid->columns;
        const bool last = column + 1 == grid->columns;
        const int padded = last ? 0 : -columns[column].width;
        printf("%*s%s", columns[column].words ? padded : columns[column].width, grid->cells.items[i],
               last ? "\n" : "  ");
    }
    free(columns);
    sc_strings_free(&grid->cells);
    grid->columns = 0;
}
