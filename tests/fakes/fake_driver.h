/* What a test can ask of a fake driver, and see of it. Each exports one of these as `fake_driver`. */
#ifndef TEST_FAKE_DRIVER_H
#define TEST_FAKE_DRIVER_H

#include <stdatomic.h>
#include <stdbool.h>

typedef struct {
    /* If not 0, the call of this number from now fails with `error`. Those that switch devices or give things
     * back never fail.
     */
    int failing_call, error;
    bool keeps_failing;    /* from that call on */
    atomic_int held;       /* modules, buffers, streams, graphs and references to contexts */
    atomic_int last_error; /* until HIP is asked for it */
    int contexts_created;
    atomic_int spoilt_captures; /* by a call that their mode forbids */
} fake_driver_state;

/* The error for this call, or 0. */
static inline int fake_failure(fake_driver_state *state) {
    if (state->failing_call != 1) {
        if (state->failing_call)
            state->failing_call--;
        return 0;
    }
    state->failing_call = state->keeps_failing;
    state->last_error = state->error;
    return state->error;
}

#define MAY_FAIL                                       \
    do {                                               \
        const int error_ = fake_failure(&fake_driver); \
        if (error_)                                    \
            return error_;                             \
    } while (0)

#endif
