/* The benchmark's results as a picture: a panel for each shape, with time against batch. */
#ifndef SC_CHART_H
#define SC_CHART_H

#include "autotune/report/report.h"

/* Appends a self-contained SVG document. */
void sc_chart_draw(const sc_report *report, sc_buffer *svg);

#endif
