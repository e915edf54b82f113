/* The host loop that gives the logits of a prompt. */
#include "runtime/step/rows.h"

static shapecut_status run(sc_step_rows *rows, const int32_t *prompt, int64_t length, float *logits) {
    const sc_device *device = &rows->step->context->device;
    const size_t vocabulary = (size_t)rows->widths[SC_LOGITS];
    for (int64_t first = 0, end = 0; first < length; first = end) {
        for (; end < length && !sc_rows_full(rows); end++)
            sc_rows_add(rows, 0, prompt[end], end);
        SC_TRY(sc_rows_upload(rows, SC_PAGES));
        SC_TRY(sc_rows_launch(rows, "body head", end));
        SC_TRY(device->driver->copy(device, logits + (size_t)first * vocabulary, rows->device[SC_LOGITS],
                                    (size_t)(end - first) * vocabulary * sizeof *logits, SC_DOWNLOAD,
                                    rows->stream));
    }
    return sc_rows_check_flags(rows);
}

shapecut_status shapecut_step_logits(shapecut_step *step, const int32_t *prompt, int64_t length,
                                     float *logits, void *stream) {
    if (!step)
        return sc_invalid("the step is NULL");
    SC_TRY(sc_rows_check_prompt(step, prompt, length, 0));
    if (!logits)
        return sc_invalid("there must be somewhere to put the logits");
    sc_step_rows rows;
    shapecut_status status = sc_rows_begin(step, 1U << SC_LOGITS, 1, stream, &rows);
    if (status == SHAPECUT_OK)
        status = run(&rows, prompt, length, logits);
    sc_rows_end(&rows);
    return status;
}
