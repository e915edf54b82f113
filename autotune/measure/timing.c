#include "autotune/measure/timing.h"

#include <stdlib.h>
#include <time.h>

enum { LEAST_LAUNCHES = 24, SHORT_REPLAY_US = 1000, LONG_REPLAY_US = 4000 };

/* A long replay averages the noise away by itself, so one is enough to tell a loser. */
static const double FAR_SLOWER = 1.15, FAR_SLOWER_IF_LONG = 1.04, FAR_SLOWER_IF_EMULATED = 1.5;

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double sc_now(void) {
    return seconds_on(CLOCK_MONOTONIC);
}

static int ascending(const void *first, const void *second) {
    const double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

void sc_summarise_times(double *times, size_t count, sc_result *result) {
    qsort(times, count, sizeof *times, ascending);
    const double median = (times[(count - 1) / 2] + times[count / 2]) / 2;
    result->microseconds = median;
    result->spread = median > 0 ? (times[count - 1 - count / 4] - times[count / 4]) / median : 0;
}

/* The emulator runs on this thread, whose own clock does not count the turns of the compilers beside it. */
static shapecut_status time_by_clock(sc_work work, double leader, sc_result *result) {
    double times[2];
    size_t count = 0;
    while (count < SC_COUNT(times) && result->verdict != SC_DROPPED) {
        const double start = seconds_on(CLOCK_THREAD_CPUTIME_ID);
        SC_TRY(work.launch(work.state));
        times[count++] = (seconds_on(CLOCK_THREAD_CPUTIME_ID) - start) * 1e6 / (double)work.repeats;
        if (leader > 0 && times[0] > FAR_SLOWER_IF_EMULATED * leader)
            result->verdict = SC_DROPPED;
    }
    sc_summarise_times(times, count, result);
    return SHAPECUT_OK;
}

/* The capture has to end even if a launch fails, and the launch's message is the one to keep. */
static shapecut_status capture(const sc_buffers *buffers, sc_work work, void **graph) {
    const sc_device *device = buffers->device;
    SC_TRY(device->driver->capture_begin(device, buffers->stream));
    const shapecut_status status = work.launch(work.state);
    char *cause = sc_sprintf("%s", shapecut_last_error());
    const shapecut_status ended = device->driver->capture_end(device, buffers->stream, graph);
    if (status != SHAPECUT_OK)
        sc_set_error("during graph capture: %s", cause);
    free(cause);
    return status == SHAPECUT_OK ? ended : status;
}

/* The first replay of each run is not counted: it starts on an idle GPU, and waits for the host. */
static shapecut_status replay(const sc_buffers *buffers, void *graph, double repeats, double leader,
                              sc_result *result) {
    const sc_driver *driver = buffers->device->driver;
    double times[SC_MAX_TIMED_REPLAYS];
    SC_TRY(driver->graph_time(buffers->device, graph, buffers->stream, 2, times));
    const double first = times[1];
    if (leader > 0 &&
        first / repeats > leader * (first < SHORT_REPLAY_US ? FAR_SLOWER : FAR_SLOWER_IF_LONG)) {
        result->verdict = SC_DROPPED;
        result->microseconds = first / repeats;
        return SHAPECUT_OK;
    }
    const int count = first < SHORT_REPLAY_US ? SC_MOST_REPLAYS - 2 : first < LONG_REPLAY_US ? 5 : 3;
    SC_TRY(driver->graph_time(buffers->device, graph, buffers->stream, count, times));
    times[0] = first;
    sc_summarise_times(times, (size_t)count, result);
    result->microseconds /= repeats;
    return SHAPECUT_OK;
}

shapecut_status sc_time_work(const sc_buffers *buffers, sc_work work, double leader, sc_result *result) {
    const sc_device *device = buffers->device;
    if (device->driver->emulated)
        return time_by_clock(work, leader, result);
    void *graph = NULL;
    shapecut_status status = capture(buffers, work, &graph);
    if (status == SHAPECUT_OK)
        status = replay(buffers, graph, (double)work.repeats, leader, result);
    device->driver->graph_destroy(device, graph);
    return status;
}

/* One kernel, on each copy of the weights in turn. */
typedef struct {
    const sc_fixture *fixture;
    sc_launcher launcher;
    size_t copies, launches;
} rotation;

static shapecut_status rotate(const void *state) {
    const rotation *all = state;
    for (size_t i = 0; i < all->launches; i++)
        SC_TRY(all->launcher.launch(all->launcher.state, all->fixture, i % all->copies));
    return SHAPECUT_OK;
}

shapecut_status sc_time(const sc_fixture *fixture, sc_launcher launcher, double leader, sc_result *result) {
    if (sc_fixture_is_empty(fixture))
        return SHAPECUT_OK;
    const size_t copies = fixture->copies;
    const size_t launches =
        fixture->buffers->device->driver->emulated ? 1 : (LEAST_LAUNCHES + copies - 1) / copies * copies;
    const rotation all = {fixture, launcher, copies, launches};
    return sc_time_work(fixture->buffers, (sc_work){rotate, &all, launches}, leader, result);
}
