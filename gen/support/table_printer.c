#include "gen/support/table_printer.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void sc_table_printer_header(sc_table_printer *printer, const char *const *titles, size_t count) {
    for (size_t i = 0; i < count; i++)
        sc_strings_add(&printer->cells, titles[i]);
    sc_table_printer_end_row(printer);
}

void sc_table_printer_cell(sc_table_printer *printer, const char *format, ...) {
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    sc_strings_add(&printer->cells, text);
}

void sc_table_printer_number(sc_table_printer *printer, double value) {
    if (value > 0)
        sc_table_printer_cell(printer, "%.2f", value);
    else
        sc_table_printer_cell(printer, "-");
}

void sc_table_printer_ratio(sc_table_printer *printer, double over, double under) {
    sc_table_printer_number(printer, under > 0 ? over / under : 0);
}

void sc_table_printer_end_row(sc_table_printer *printer) {
    if (!printer->columns)
        printer->columns = printer->cells.count;
}

void sc_table_printer_print(sc_table_printer *printer) {
    struct {
        int width;
        bool words;
    } *columns = sc_allocate(printer->columns, sizeof *columns);
    for (size_t i = 0; i < printer->cells.count; i++) {
        const char *cell = printer->cells.items[i];
        const size_t column = i % printer->columns;
        if ((int)strlen(cell) > columns[column].width)
            columns[column].width = (int)strlen(cell);
        if (i >= printer->columns && cell[strspn(cell, "0123456789.e+-%")])
            columns[column].words = true;
    }
    for (size_t i = 0; i < printer->cells.count; i++) {
        const size_t column = i % printer->columns;
        const bool last = column + 1 == printer->columns;
        const int padded = last ? 0 : -columns[column].width;
        printf("%*s%s", columns[column].words ? padded : columns[column].width, printer->cells.items[i],
               last ? "\n" : "  ");
    }
    free(columns);
    sc_strings_free(&printer->cells);
    printer->columns = 0;
}
