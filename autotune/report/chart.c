#include "autotune/report/chart.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* In pixels. A panel has its titles, then the plot, then a line of batches and one of ratios for each mode.
 */
enum { MARGIN = 16, HEAD = 88, PANEL_WIDTH = 296, PANEL_HEIGHT = 228, COLUMNS = 3, LINE = 14 };
enum { PLOT_LEFT = 48, PLOT_TOP = 42, PLOT_WIDTH = 234, PLOT_HEIGHT = 120 };

/* In characters, and in columns of a panel. */
enum { LONGEST_TITLE = 36, LONGEST_SUBTITLE = 48, LONGEST_HEADING = 60, LONGEST_PEER = 16, MOST_LABELS = 8 };

/* The yardsticks, then our two launch modes, which are drawn over them. */
enum { PLAIN = SC_YARDSTICK_COUNT, CHAINED, SERIES_COUNT };

/* Each has its own marker, so that colour is not needed to tell them apart. */
static const struct {
    const char *name, *style, *marker;
} series[SERIES_COUNT] = {
    [SC_FLOOR] = {"bandwidth floor", "floor", "m-5 0h10"},
    [SC_CUBLAS] = {"cuBLAS", "cublas", "m-2.5-2.5h5v5h-5z"},
    [SC_CUBLASLT] = {"cuBLASLt", "lt", "m-3-3l6 6m0-6l-6 6"},
    [SC_PEER] = {NULL, "peer", "m0-3l3 5.5h-6z"},
    [PLAIN] = {"shapecut plain", "plain", "m-2.7 0a2.7 2.7 0 1 0 5.4 0a2.7 2.7 0 1 0-5.4 0"},
    [CHAINED] = {"shapecut chained", "chained", "m0-3.3l3.3 3.3-3.3 3.3-3.3-3.3z"},
};

/* A page's theme need not be the reader's, so the picture brings its own background. */
static const char style[] =
    "<style>\n"
    "svg{font:11px sans-serif;color:#57606a}.page{fill:#fff}.grid{color:#dfe3e8}.title{color:#1f2328}\n"
    ".floor{color:#6e7781}.cublas{color:#c4510a}.lt{color:#9a7400}.peer{color:#a23fb5}\n"
    ".plain{color:#0b62d6}.chained{color:#087f5b}\n"
    "@media(prefers-color-scheme:dark){\n"
    "svg{color:#a6b0bb}.page{fill:#0d1117}.grid{color:#2d333b}.title{color:#e6edf3}\n"
    ".floor{color:#8b949e}.cublas{color:#ff9552}.lt{color:#e3c55b}.peer{color:#dc9bf0}\n"
    ".plain{color:#62aaff}.chained{color:#44d7a8}}\n"
    "text{fill:currentColor}.title{font-size:12px;font-weight:bold}\n"
    "path{stroke:currentColor;stroke-width:1.5;fill:currentColor}.line{fill:none}.grid{stroke-width:1}\n"
    ".floor.line{stroke-dasharray:3 3;stroke-width:1}\n"
    "</style>\n";

typedef struct {
    int64_t batch;
    double times[SERIES_COUNT]; /* 0 if unknown */
    bool failed[SERIES_COUNT];
} column;

/* The problems that differ only in batch and launch mode. */
typedef struct {
    const sc_shape *first;
    SC_LIST(column) columns;
} panel;

typedef SC_LIST(panel) panel_list;

/* ---- From rows to panels ---- */

static panel *panel_of(panel_list *panels, const sc_shape *shape) {
    const unsigned within =
        sc_problem_bit(&shape->problem, "batch") | sc_problem_bit(&shape->problem, "launch");
    for (size_t i = 0; i < panels->count; i++)
        if (!(sc_problem_mismatch(&panels->items[i].first->problem, &shape->problem) & ~within))
            return &panels->items[i];
    panel *added = SC_PUSH(panels);
    added->first = shape;
    return added;
}

/* The columns stay in the order of their batches. */
static column *column_of(panel *owner, int64_t batch) {
    size_t at = 0;
    while (at < owner->columns.count && owner->columns.items[at].batch < batch)
        at++;
    if (at == owner->columns.count || owner->columns.items[at].batch != batch) {
        (void)SC_PUSH(&owner->columns);
        column *place = &owner->columns.items[at];
        memmove(place + 1, place, (owner->columns.count - 1 - at) * sizeof *place);
        *place = (column){.batch = batch};
    }
    return &owner->columns.items[at];
}

static void add_row(panel_list *panels, const sc_bench_row *row) {
    const sc_problem *problem = &row->shape->problem;
    column *into = column_of(panel_of(panels, row->shape), sc_problem_number(problem, "batch"));
    const int mode = sc_problem_is(problem, "launch", "chained") ? CHAINED : PLAIN;
    into->times[mode] = row->ours.result.microseconds;
    into->failed[mode] = !sc_verdict_is_right(row->ours.result.verdict);
    for (sc_yardstick yardstick = 0; yardstick < SC_YARDSTICK_COUNT; yardstick++)
        if (row->others[yardstick] > 0)
            into->times[yardstick] = row->others[yardstick];
}

static double longest_time(const panel *shown, int which) {
    double longest = 0;
    for (size_t i = 0; i < shown->columns.count; i++)
        longest = fmax(longest, shown->columns.items[i].times[which]);
    return longest;
}

static bool has_series(const panel_list *panels, int which) {
    for (size_t i = 0; i < panels->count; i++)
        if (longest_time(&panels->items[i], which) > 0)
            return true;
    return false;
}

/* ---- Text ---- */

/* Reads one character. Whatever is not UTF-8, or not allowed in XML, becomes U+FFFD. */
static uint32_t next_character(const unsigned char **text) {
    const unsigned char lead = *(*text)++;
    int more = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : lead >= 0xC0;
    uint32_t code = more ? lead & 0x3FU >> more : lead;
    for (; more && (**text & 0xC0) == 0x80; more--)
        code = code << 6 | (*(*text)++ & 0x3FU);
    const bool allowed = (code >= ' ' && code < 0x7F) || (code >= 0xA0 && code < 0xD800 && lead >= 0xC0) ||
                         (code >= 0xE000 && code < 0xFFFE) || (code >= 0x10000 && code <= 0x10FFFF);
    return allowed && !more ? code : 0xFFFD;
}

/* The only way in for text from a user's files. The document stays ASCII. */
static void add_text(sc_buffer *svg, const char *text, size_t longest) {
    const unsigned char *at = (const unsigned char *)text;
    for (; *at && longest; longest--) {
        const uint32_t code = next_character(&at);
        if (code < 0x7F && !strchr("<>&\"'", (int)code))
            sc_buffer_printf(svg, "%c", (int)code);
        else
            sc_buffer_printf(svg, "&#%" PRIu32 ";", code);
    }
    sc_buffer_printf(svg, "%s", *at ? "&#8230;" : "");
}

static void add_label(sc_buffer *svg, const char *look, int x, int y, const char *text, size_t longest) {
    sc_buffer_printf(svg, "<text class=\"%s\" x=\"%d\" y=\"%d\">", look, x, y);
    add_text(svg, text, longest);
    sc_buffer_printf(svg, "</text>\n");
}

/* "4096 × 14336" over "bf16 weights=q4_k", after the shape's name if it has one. */
static void add_titles(sc_buffer *svg, const sc_shape *shape) {
    sc_problem problem = shape->problem;
    sc_problem_put_word(&problem, "launch", "plain");
    const sc_spelling spelling = sc_problem_spell(&problem);
    const char *types = strstr(spelling.text, "dtype=");
    char *title = strcmp(problem.op->name, "linear") == 0
                      ? sc_sprintf("%" PRId64 " \u00d7 %" PRId64 "  %s", sc_problem_number(&problem, "n"),
                                   sc_problem_number(&problem, "k"), shape->name)
                      : sc_sprintf("%s n=%" PRId64 "  %s", problem.op->name, sc_problem_number(&problem, "n"),
                                   shape->name);
    add_label(svg, "title", 0, LINE, title, LONGEST_TITLE);
    add_label(svg, "subtitle", 0, 2 * LINE, types ? types + strlen("dtype=") : "", LONGEST_SUBTITLE);
    free(title);
}

/* ---- A panel ---- */

static double x_of(const panel *shown, size_t index) {
    return PLOT_LEFT + PLOT_WIDTH * ((double)index + 0.5) / (double)shown->columns.count;
}

static double y_of(double time, double top) {
    return PLOT_TOP + PLOT_HEIGHT * (1 - time / top);
}

/* Lines from 0, at a round step. Returns the time at the top. */
static double add_grid(sc_buffer *svg, const panel *shown) {
    enum { MOST_STEPS = 5 };
    double longest = 0;
    for (int which = 0; which < SERIES_COUNT; which++)
        longest = fmax(longest, longest_time(shown, which));
    longest = longest > 0 ? longest : 1;
    const double least = longest / MOST_STEPS, decade = pow(10, floor(log10(least)));
    const double step = decade * (least <= decade       ? 1
                                  : least <= 2 * decade ? 2
                                  : least <= 5 * decade ? 5
                                                        : 10);
    const int steps = (int)ceil(longest / step);
    for (int i = 0; i <= steps; i++) {
        const double y = y_of(i, steps);
        sc_buffer_printf(svg,
                         "<path class=\"grid\" d=\"M%d %.1fh%d\"/>"
                         "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%g%s</text>\n",
                         PLOT_LEFT, y, PLOT_WIDTH, PLOT_LEFT - 5, y + 4, i * step, i ? "" : " &#181;s");
    }
    return steps * step;
}

/* The line breaks where a time is missing. */
static void add_series(sc_buffer *svg, const panel *shown, int which, double top) {
    sc_buffer line = {0}, markers = {0};
    for (size_t i = 0; i < shown->columns.count; i++) {
        const column *at = &shown->columns.items[i];
        if (at->times[which] <= 0)
            continue;
        const double x = x_of(shown, i), y = y_of(at->times[which], top);
        sc_buffer_printf(&line, "%c%.1f %.1f", i && at[-1].times[which] > 0 ? 'L' : 'M', x, y);
        sc_buffer_printf(&markers, "M%.1f %.1f%s", x, y, series[which].marker);
    }
    if (line.size)
        sc_buffer_printf(svg, "<path class=\"%s line\" d=\"%s\"/>\n<path class=\"%s\" d=\"%s\"/>\n",
                         series[which].style, line.data, series[which].style, markers.data);
    sc_buffer_free(&line);
    sc_buffer_free(&markers);
}

/* Under each column: its batch, and cuBLAS's time over that of each mode. */
static void add_footing(sc_buffer *svg, const panel *shown) {
    const int base = PLOT_TOP + PLOT_HEIGHT + LINE + 2;
    const size_t stride = (shown->columns.count + MOST_LABELS - 1) / MOST_LABELS;
    sc_buffer_printf(svg,
                     "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">batch</text>\n<g text-anchor=\"middle\">\n",
                     PLOT_LEFT - 5, base);
    for (size_t i = 0; i < shown->columns.count; i += stride) {
        const column *at = &shown->columns.items[i];
        const double x = x_of(shown, i);
        sc_buffer_printf(svg, "<text x=\"%.1f\" y=\"%d\">%" PRId64 "</text>\n", x, base, at->batch);
        for (int mode = PLAIN; mode <= CHAINED; mode++) {
            if (!at->failed[mode] && !(at->times[mode] > 0 && at->times[SC_CUBLAS] > 0))
                continue;
            sc_buffer_printf(svg, "<text class=\"%s\" x=\"%.1f\" y=\"%d\">", series[mode].style, x,
                             base + LINE * (1 + mode - PLAIN));
            if (at->failed[mode])
                sc_buffer_printf(svg, "failed</text>\n");
            else
                sc_buffer_printf(svg, "%.2f</text>\n", at->times[SC_CUBLAS] / at->times[mode]);
        }
    }
    sc_buffer_printf(svg, "</g>\n");
}

static void add_panel(sc_buffer *svg, const panel *shown, size_t index) {
    sc_buffer_printf(svg, "<g transform=\"translate(%zu %zu)\">\n", MARGIN + index % COLUMNS * PANEL_WIDTH,
                     HEAD + index / COLUMNS * PANEL_HEIGHT);
    add_titles(svg, shown->first);
    const double top = add_grid(svg, shown);
    for (int which = 0; which < SERIES_COUNT; which++)
        add_series(svg, shown, which, top);
    add_footing(svg, shown);
    sc_buffer_printf(svg, "</g>\n");
}

/* ---- The page ---- */

static void add_head(sc_buffer *svg, const sc_report *report, const panel_list *panels) {
    enum { KEY_WIDTH = 28, CHARACTER_WIDTH = 6, GAP = 20, KEY_Y = 66 };
    sc_buffer_printf(svg, "<text class=\"title\" x=\"%d\" y=\"26\">Time of a launch on ", MARGIN);
    add_text(svg, report->device, LONGEST_HEADING);
    sc_buffer_printf(svg, "</text>\n<text x=\"%d\" y=\"44\">Lower is better.%s</text>\n", MARGIN,
                     has_series(panels, SC_CUBLAS)
                         ? " Under each batch: the time of cuBLAS over ours. For "
                           "quantised weights cuBLAS runs the same shape in 16 bits."
                         : "");
    static const int order[SERIES_COUNT] = {PLAIN, CHAINED, SC_CUBLAS, SC_CUBLASLT, SC_PEER, SC_FLOOR};
    int x = MARGIN;
    for (const int *which = order; which < order + SERIES_COUNT; which++) {
        if (!has_series(panels, *which))
            continue;
        const char *name = *which == SC_PEER ? report->peer : series[*which].name,
                   *look = series[*which].style;
        sc_buffer_printf(svg,
                         "<path class=\"%s line\" d=\"M%d %dh22\"/><path class=\"%s\" d=\"M%d %d%s\"/>\n",
                         look, x, KEY_Y, look, x + 11, KEY_Y, series[*which].marker);
        add_label(svg, look, x + KEY_WIDTH, KEY_Y + 4, name, LONGEST_PEER);
        x += KEY_WIDTH + CHARACTER_WIDTH * (int)strnlen(name, LONGEST_PEER) + GAP;
    }
}

void sc_chart_draw(const sc_report *report, sc_buffer *svg) {
    panel_list panels = {0};
    for (size_t i = 0; i < report->count; i++)
        add_row(&panels, &report->rows[i]);
    const int width = 2 * MARGIN + COLUMNS * PANEL_WIDTH;
    const size_t height = HEAD + (panels.count + COLUMNS - 1) / COLUMNS * PANEL_HEIGHT;
    sc_buffer_printf(
        svg,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%zu\" viewBox=\"0 0 %d %zu\">\n"
        "<title>The time of shapecut's kernels, by shape and batch</title>\n%s"
        "<rect class=\"page\" width=\"100%%\" height=\"100%%\" rx=\"8\"/>\n",
        width, height, width, height, style);
    add_head(svg, report, &panels);
    for (size_t i = 0; i < panels.count; i++) {
        add_panel(svg, &panels.items[i], i);
        free(panels.items[i].columns.items);
    }
    sc_buffer_printf(svg, "</svg>\n");
    free(panels.items);
}
