#include "gen/lua/watchdog.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <time.h>
#include <unistd.h>

enum { GRACE_NANOSECONDS = 100000000 };

static _Thread_local lua_State *volatile watched;
static _Thread_local volatile sig_atomic_t verdict, allocating;
static _Thread_local sigjmp_buf way_out;

void sc_watchdog_hold(int held) {
    allocating = held;
}

static void stop(lua_State *thread, lua_Debug *) {
    lua_pushnil(thread);
    lua_error(thread);
}

/* The first alarm sets a hook, as Lua allows a handler to. If the next finds the thread still running, it is
 * in one call of a library function. Those hold no lock, and no memory but the allocator's. The outermost
 * function is the host's own, and may hold either. */
static void on_alarm(int) {
    lua_Debug caller;
    if (watched && verdict == SC_WATCHDOG_SLEPT) {
        verdict = SC_WATCHDOG_STOPPED;
        lua_sethook(watched, stop, LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT, 1);
    } else if (watched && !allocating && lua_getstack(watched, 1, &caller)) {
        verdict = SC_WATCHDOG_ABANDONED;
        siglongjmp(way_out, 1);
    }
}

static bool start_timer(double seconds, timer_t *timer) {
    const struct sigaction action = {.sa_handler = on_alarm, .sa_flags = SA_NODEFER | SA_RESTART};
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGVTALRM);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGVTALRM};
    event._sigev_un._tid = gettid(); /* glibc has no other name for it before 2.41 */
    if (sigaction(SIGVTALRM, &action, NULL) != 0 || pthread_sigmask(SIG_UNBLOCK, &alarm, NULL) != 0 ||
        timer_create(CLOCK_THREAD_CPUTIME_ID, &event, timer) != 0)
        return false;
    const time_t whole = (time_t)seconds;
    const struct itimerspec times = {.it_value = {whole, (long)((seconds - (double)whole) * 1e9) | 1},
                                     .it_interval = {0, GRACE_NANOSECONDS}};
    timer_settime(*timer, 0, &times, NULL);
    return true;
}

static int resume(lua_State *thread, int arguments) {
    int results = 0;
    if (sigsetjmp(way_out, 0))
        return LUA_ERRRUN;
    watched = thread;
    return lua_resume(thread, NULL, arguments, &results);
}

/* Where the system gives no timer, there is no limit: templates that end must still work. */
sc_watchdog_verdict sc_watchdog_resume(lua_State *thread, int arguments, double seconds, int *result) {
    timer_t timer = 0;
    verdict = SC_WATCHDOG_SLEPT;
    const bool timed = start_timer(seconds, &timer);
    *result = resume(thread, arguments);
    watched = NULL;
    if (timed)
        timer_delete(timer);
    return *result == LUA_OK ? SC_WATCHDOG_SLEPT : (sc_watchdog_verdict)verdict;
}
