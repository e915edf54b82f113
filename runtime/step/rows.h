/* What the host loops share: they put tokens in the rows of a step's state, and launch graphs on those. */
#ifndef SC_ROWS_H
#define SC_ROWS_H

#include "runtime/step/step.h"

/* The tensors that the loops know by name. The host sets those before SC_LOGITS for each row. */
typedef enum {
    SC_TOKENS,
    SC_LENGTHS,
    SC_PAGES,
    SC_TEMPERATURE,
    SC_TOP_K,
    SC_TOP_P,
    SC_SEEDS,
    SC_LOGITS,
    SC_TOKEN_HISTORY,
    SC_BAD_TOKEN,
    SC_BAD_INDEX,
    SC_STATE_COUNT
} sc_state;

typedef struct {
    shapecut_step *step;
    void *stream;
    sc_constant *device[SC_STATE_COUNT]; /* NULL for one that the program lacks */
    sc_constant *host[SC_LOGITS];
    int64_t widths[SC_STATE_COUNT]; /* the elements of a row */
    int64_t count, longest;         /* of the rows that have been added */
    int64_t launched;               /* the rows of the graph, with the idle ones that pad it */
} sc_step_rows;

/* `needed` has a bit for each state that the loop uses beyond the tokens, lengths and pages. Checks that the
 * step is ready for `sequences`. Call sc_rows_end whatever this returns. */
shapecut_status sc_rows_begin(shapecut_step *step, unsigned needed, size_t sequences, void *stream,
                              sc_step_rows *rows);
void sc_rows_end(sc_step_rows *rows);

/* Refuses ids outside the vocabulary, and a prompt that leaves no room in the cache for `more` tokens. */
shapecut_status sc_rows_check_prompt(const shapecut_step *step, const int32_t *prompt, int64_t length,
                                     int64_t more);

/* Returns the row's index. There must be room for it. */
int64_t sc_rows_add(sc_step_rows *rows, size_t sequence, int32_t token, int64_t position);

static inline bool sc_rows_full(const sc_step_rows *rows) {
    return rows->count == rows->step->sizes[SC_ROWS_SIZE];
}

/* Sends the added rows to the device, up to and with the state `last`. The next row to be added is the first.
 */
shapecut_status sc_rows_upload(sc_step_rows *rows, sc_state last);

/* On the rows that were uploaded last, the longest of which has this length by now. `parts` is a literal. */
shapecut_status sc_rows_launch(sc_step_rows *rows, const char *parts, int64_t longest);

/* Waits for the stream, and fails if a kernel has met an index that is out of range. */
shapecut_status sc_rows_check_flags(const sc_step_rows *rows);

#endif
