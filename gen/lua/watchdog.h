/* A limit on the processor time of a Lua thread. A hook alone would slow every instruction, and would never
 * be called from inside a library function, such as a pattern match that backtracks. */
#ifndef SC_WATCHDOG_H
#define SC_WATCHDOG_H

#include <lua.h>

typedef enum {
    SC_WATCHDOG_SLEPT,
    SC_WATCHDOG_STOPPED,  /* by a Lua error */
    SC_WATCHDOG_ABANDONED /* inside a C function: nothing but the thread's call stack may be used again */
} sc_watchdog_verdict;

/* Calls lua_resume, and sets `result` to its status. It takes over SIGVTALRM. An allocator must call
 * sc_watchdog_hold with 1 when it starts and with 0 when it ends. */
sc_watchdog_verdict sc_watchdog_resume(lua_State *thread, int arguments, double seconds, int *result);
void sc_watchdog_hold(int held);

#endif
