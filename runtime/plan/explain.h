/* The text of shapecut_explain. */
#ifndef SC_EXPLAIN_H
#define SC_EXPLAIN_H

#include "runtime/plan/context.h"

/* Also says whether any kernel serves. The caller frees the text. */
shapecut_status sc_explain(shapecut_context *context, const sc_problem *problem,
                           const shapecut_selection *selection, char **text, bool *served);

#endif
