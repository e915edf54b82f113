/* The fibers of machines other than x86-64, compiled here under other names and run. */
#define SC_PORTABLE_FIBERS
#define sc_fiber_prepare portable_prepare
#define sc_fiber_resume portable_resume
#define sc_fiber_yield portable_yield
#include "runtime/drivers/fiber.c" /* NOLINT(bugprone-suspicious-include) */

#include "tests/support/harness.h"

enum { STACK_BYTES = 256 << 10, TURNS = 3 };

static sc_fiber fibers[2];
static char trace[2 * TURNS + 1];

static void take_turns(sc_fiber *fiber) {
    for (int turn = 0; turn < TURNS; turn++) {
        trace[strlen(trace)] = (char)((fiber == fibers ? 'a' : 'A') + turn);
        sc_fiber_yield(fiber);
    }
}

Test(fiber, the_portable_ones_take_turns) {
    for (size_t i = 0; i < SC_COUNT(fibers); i++)
        sc_fiber_prepare(&fibers[i], take_turns, test_allocate(STACK_BYTES, 1), STACK_BYTES);
    for (int i = 0; i < 2 * (TURNS + 1); i++) {
        cr_assert_not(fibers[i % 2].finished);
        sc_fiber_resume(&fibers[i % 2]);
    }
    cr_expect_str_eq(trace, "aAbBcC");
    cr_expect(fibers[0].finished && fibers[1].finished);
}
