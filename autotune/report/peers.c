#include "autotune/report/peers.h"

#include "gen/shapes/shapes.h"
#include "gen/support/table_reader.h"

#include <stdlib.h>
#include <string.h>

#define SUFFIX "_us"

static const char *const titles[] = {"format", "n", "k", "batch", NULL};
static const char *const keys[] = {"weights", "n", "k", "batch"};
static const sc_table_kind kind = {"a table of times", "the columns format and n", .most_bytes = 16 << 20,
                                   .most_rows = 10000, .required = titles};

typedef struct {
    sc_peer *peer;
    char *column;
} reader;

double sc_peer_find(const sc_peer *peer, const sc_problem *problem) {
    for (size_t i = 0; i < peer->times.count; i++) {
        const sc_problem *other = &peer->times.items[i].problem;
        unsigned named = 0;
        for (size_t key = 0; key < SC_COUNT(keys); key++)
            named |= sc_problem_bit(other, keys[key]);
        if (!(sc_problem_mismatch(other, problem) & named))
            return peer->times.items[i].microseconds;
    }
    return 0;
}

static shapecut_status take_row(void *state, const sc_table_reader *cells) {
    const reader *from = state;
    sc_peer_time row;
    SC_TRY(sc_problem_begin(&row.problem, "linear"));
    for (size_t i = 0; i < SC_COUNT(keys); i++)
        SC_TRY(sc_problem_set_cell(&row.problem, keys[i], sc_table_reader_cell(cells, titles[i])));
    const char *text = sc_table_reader_cell(cells, from->column);
    if (!*text || strcmp(text, "-") == 0)
        return SHAPECUT_OK;
    SC_TRY(sc_table_reader_number(cells, from->column, &row.microseconds));
    if (row.microseconds <= 0)
        return sc_invalid("the time '%.40s' is neither above 0 nor '-' for none", text);
    const double earlier = sc_peer_find(from->peer, &row.problem);
    if (earlier > 0 && earlier != row.microseconds)
        return sc_invalid("an earlier row gives this format, n, k and batch another time");
    *SC_PUSH(&from->peer->times) = row;
    return SHAPECUT_OK;
}

/* The length of a column's name without its unit, which may follow a space too: 4 for "ggml_us". */
static size_t stem_length(const char *name) {
    const size_t length = strlen(name);
    if (length <= strlen(SUFFIX))
        return length;
    const char *unit = name + length - strlen(SUFFIX);
    return strchr(" _", *unit) && sc_table_same_title(unit, SUFFIX) ? (size_t)(unit - name) : length;
}

static shapecut_status choose_column(const sc_table_reader *table, const char *column, reader *from) {
    for (size_t i = 0; !column && i < table->titles.count; i++) {
        const char *name = table->titles.items[i];
        if (name[stem_length(name)] && !sc_table_same_title(name, "floor" SUFFIX))
            column = name;
    }
    if (!column)
        return sc_invalid("%s:%zu: no column's name ends in " SUFFIX "; name the times with --peer-column",
                          table->path, table->line);
    if (!sc_table_reader_has(table, column))
        return sc_invalid("%s:%zu: the header has no column '%s'", table->path, table->line, column);
    from->peer->name = sc_sprintf("%.*s", (int)stem_length(column), column);
    from->column = sc_sprintf("%s", column);
    return SHAPECUT_OK;
}

shapecut_status sc_peer_read(const char *path, const char *column, sc_peer *peer) {
    reader from = {.peer = peer};
    sc_table_reader table = {.kind = &kind, .path = path, .state = &from};
    shapecut_status status = sc_table_reader_open(&table);
    if (status == SHAPECUT_OK)
        status = choose_column(&table, column, &from);
    if (status == SHAPECUT_OK)
        status = sc_table_reader_rows(&table, take_row);
    free(from.column);
    sc_table_reader_close(&table);
    return status;
}

void sc_peer_free(sc_peer *peer) {
    free(peer->name);
    free(peer->times.items);
    *peer = (sc_peer){0};
}
