/* In the measuring process: runs a cycle that is a model's step, with the launches that the runtime records
 * for it. The cycle's fixtures only verify the kernels. */
#ifndef SC_STEP_CYCLE_H
#define SC_STEP_CYCLE_H

#include "autotune/measure/cycle.h"

/* After sc_cycle_prepare. */
shapecut_status sc_step_cycle_prepare(sc_buffers *buffers, const char *program, int64_t batch,
                                      int64_t context, sc_cycle *cycle);

/* As sc_cycle_run. */
shapecut_status sc_step_cycle_run(sc_cycle *cycle, shapecut_context *context, const sc_cycle_task *task,
                                  sc_result *result, sc_cycle_details *details);

#endif
