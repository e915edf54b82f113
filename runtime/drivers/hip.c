/* The HIP back end, over libamdhip64 opened at run time. HIP has a current device where CUDA has contexts. */
#include "runtime/drivers/driver.h"
#include "runtime/drivers/hip_api.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define DECLARE(result, name, parameters) result(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
#define DESCRIBE(result, name, parameters) {#name, offsetof(hip_table, name)},

typedef struct {
    SC_HIP_FUNCTIONS(DECLARE)
} hip_table;

static hip_table hip;
static char absence[256]; /* why there is no driver; empty if there is one */

static shapecut_status check(int result, const char *call) {
    if (result == 0)
        return SHAPECUT_OK;
    hip.hipGetLastError(); /* which clears it, or the caller would take it for its own next kernel's */
    return sc_driver_failure("HIP", call, hip.hipGetErrorString(result), result);
}

#define CALL(name, ...) check(hip.name(__VA_ARGS__), #name)

/* The caller's streams belong to the copy that it has loaded, such as PyTorch's own, so that one comes first.
 */
static void *open_library(void) {
    static const char *const names[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so",
                                        "/opt/rocm/lib/libamdhip64.so"};
    void *library = NULL;
    for (size_t i = 0; !library && i < 2 * SC_COUNT(names); i++)
        library = dlopen(names[i % SC_COUNT(names)], RTLD_NOW | (i < SC_COUNT(names) ? RTLD_NOLOAD : 0));
    return library;
}

static void bind_once(void) {
    static const sc_symbol symbols[] = {SC_HIP_FUNCTIONS(DESCRIBE)};
    void *library = open_library();
    if (!library)
        snprintf(absence, sizeof absence, "ROCm (libamdhip64.so) is not installed");
    else if (sc_bind_symbols(library, symbols, SC_COUNT(symbols), &hip) != SHAPECUT_OK)
        snprintf(absence, sizeof absence, "ROCm 6 or later is needed: %.200s", shapecut_last_error());
    else if (CALL(hipInit, 0) != SHAPECUT_OK)
        snprintf(absence, sizeof absence, "ROCm finds no GPU to use: %.200s", shapecut_last_error());
}

static shapecut_status hip_count(int *count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, bind_once);
    *count = 0;
    if (*absence)
        return sc_fail(SHAPECUT_ERROR_NO_DEVICE, "%s", absence);
    return CALL(hipGetDeviceCount, count) == SHAPECUT_OK ? SHAPECUT_OK : SHAPECUT_ERROR_NO_DEVICE;
}

static shapecut_status hip_reaches(int from, int to, bool *reaches) {
    int answer = 0;
    const shapecut_status status = CALL(hipDeviceCanAccessPeer, &answer, from, to);
    *reaches = answer;
    return status;
}

/* What a call has changed of the thread's state. Starts as {0}. */
typedef struct {
    shapecut_status status;
    bool moved, relaxed;
    int device, capture_mode;
} visit;

static shapecut_status make_current(const sc_device *device, visit *state) {
    SC_TRY(CALL(hipGetDevice, &state->device));
    if (state->device != device->index)
        SC_TRY(CALL(hipSetDevice, device->index));
    state->moved = state->device != device->index;
    return SHAPECUT_OK;
}

/* The capture mode is relaxed for the same reason as in driver_cuda.c. */
static bool enter(const sc_device *device, bool relax, visit *state) {
    state->status = make_current(device, state);
    state->capture_mode = SC_HIP_STREAM_CAPTURE_MODE_RELAXED;
    state->relaxed = state->status == SHAPECUT_OK && relax &&
                     hip.hipThreadExchangeStreamCaptureMode(&state->capture_mode) == 0;
    return state->status == SHAPECUT_OK;
}

static shapecut_status leave(visit *state, shapecut_status status) {
    if (state->relaxed)
        hip.hipThreadExchangeStreamCaptureMode(&state->capture_mode);
    if (state->moved)
        hip.hipSetDevice(state->device);
    return status;
}

/* The status of `work`, done with the device current. Both need a local `visit state`. */
#define LAUNCH_WITHIN(device, work) leave(&state, enter(device, false, &state) ? (work) : state.status)
#define WITHIN(device, work) leave(&state, enter(device, true, &state) ? (work) : state.status)

static shapecut_status describe_sizes(sc_device *device) {
    uint32_t kilohertz = 0, bus_bits = 0, cache = 0;
    const struct {
        int which;
        uint32_t *value;
    } wanted[] = {
        {SC_HIP_DEVICE_MULTIPROCESSOR_COUNT, &device->sm_count},
        {SC_HIP_DEVICE_WARP_SIZE, &device->warp_width},
        {SC_HIP_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK, &device->shared_bytes_per_block},
        {SC_HIP_DEVICE_MEMORY_CLOCK_RATE, &kilohertz},
        {SC_HIP_DEVICE_MEMORY_BUS_WIDTH, &bus_bits},
        {SC_HIP_DEVICE_L2_CACHE_SIZE, &cache},
    };
    for (size_t i = 0; i < SC_COUNT(wanted); i++)
        SC_TRY(CALL(hipDeviceGetAttribute, (int *)wanted[i].value, wanted[i].which, device->index));
    /* From CDNA 3 on, memory moves four words in a clock, and behind the L2 lies a cache that HIP does not
     * tell of. A timing must flush that one too. */
    const bool cdna3_on = strcmp(device->arch, "gfx942") == 0 || strcmp(device->arch, "gfx950") == 0;
    device->bandwidth_gbs = (uint32_t)((uint64_t)kilohertz * (cdna3_on ? 4 : 2) * (bus_bits / 8) / 1000000);
    device->cache_bytes = cdna3_on ? 256 << 20 : cache;
    return SHAPECUT_OK;
}

/* The kernels need CDNA's matrix instructions for bf16, and its waves of 64 lanes. */
static bool is_supported(const char *arch) {
    return strncmp(arch, "gfx", strlen("gfx")) != 0 || strcmp(arch, "gfx90a") == 0 ||
           strcmp(arch, "gfx942") == 0 || strcmp(arch, "gfx950") == 0;
}

static shapecut_status describe(sc_device *device) {
    sc_hip_properties properties = {0};
    size_t memory = 0;
    int version = 0;
    SC_TRY(CALL(hipGetDevicePropertiesR0600, &properties, device->index));
    SC_TRY(CALL(hipDeviceGetName, device->name, (int)sizeof device->name, device->index));
    SC_TRY(CALL(hipDeviceTotalMem, &memory, device->index));
    SC_TRY(CALL(hipRuntimeGetVersion, &version));
    /* Our code objects suit any setting of the features that follow the colon. */
    snprintf(device->arch, sizeof device->arch, "%.*s", (int)strcspn(properties.arch, ":"), properties.arch);
    if (!*device->name) /* as for a GPU that is newer than libdrm's list of names */
        snprintf(device->name, sizeof device->name, "AMD %s", device->arch);
    snprintf(device->driver_version, sizeof device->driver_version, "hip %d.%d.%d", version / 10000000,
             version / 100000 % 100, version % 100000);
    device->memory_bytes = memory;
    if (!is_supported(device->arch))
        snprintf(device->unsupported, sizeof device->unsupported,
                 "of AMD's GPUs, gfx90a, gfx942 and gfx950 are");
    return describe_sizes(device);
}

static shapecut_status hip_open(int index, sc_device *device) {
    int count = 0;
    SC_TRY(hip_count(&count));
    if (count == 0 || index >= count)
        return sc_fail(SHAPECUT_ERROR_NO_DEVICE, "there is no hip:%d; ROCm sees %d GPUs",
                       index < 0 ? 0 : index, count);
    device->index = index;
    if (index < 0)
        SC_TRY(CALL(hipGetDevice, &device->index));
    SC_TRY(describe(device));
    device->handle = &hip; /* marks it open; there is nothing to hold */
    return SHAPECUT_OK;
}

static void hip_close(sc_device *) {}

static shapecut_status load_function(const sc_binary *binary, const sc_rule *rule, sc_function *function) {
    const int result = hip.hipModuleLoadData(&function->module, binary->data);
    function->refusal = sc_driver_refusal(result);
    SC_TRY(check(result, "hipModuleLoadData"));
    const shapecut_status status =
        CALL(hipModuleGetFunction, &function->function, function->module, rule->entry);
    if (status != SHAPECUT_OK)
        hip.hipModuleUnload(function->module);
    return status;
}

static shapecut_status hip_load(const sc_device *device, const sc_binary *binary, const sc_rule *rule,
                                sc_function *function) {
    visit state = {0};
    return WITHIN(device, load_function(binary, rule, function));
}

static void hip_unload(const sc_device *device, sc_function *function) {
    visit state = {0};
    WITHIN(device, CALL(hipModuleUnload, function->module));
}

static shapecut_status hip_launch(const sc_device *device, const sc_dispatch *dispatch) {
    const sc_launch *launch = dispatch->launch;
    const uint32_t *grid = dispatch->grid;
    /* The hardware counts an axis in threads, and in 32 bits. */
    if ((uint64_t)grid[0] * launch->threads > UINT32_MAX)
        return sc_fail(SHAPECUT_ERROR_UNSUPPORTED,
                       "%u blocks of %u threads are more than an AMD GPU launches", grid[0], launch->threads);
    void *arguments[SC_MAX_ARGUMENTS + 1] = {0};
    for (uint32_t i = 0; i < launch->argument_count; i++)
        arguments[i] = (void *)&dispatch->values->slots[launch->arguments[i]];
    visit state = {0};
    return LAUNCH_WITHIN(device, CALL(hipModuleLaunchKernel, dispatch->function->function, grid[0], grid[1],
                                      grid[2], launch->threads, 1, 1, launch->shared_bytes, dispatch->stream,
                                      arguments, NULL));
}

static shapecut_status hip_allocate(const sc_device *device, size_t bytes, void **memory) {
    visit state = {0};
    return WITHIN(device, CALL(hipMalloc, memory, bytes ? bytes : 1));
}

static void hip_release(const sc_device *device, void *memory) {
    visit state = {0};
    if (memory)
        WITHIN(device, CALL(hipFree, memory));
}

static shapecut_status hip_synchronise(const sc_device *device, void *stream) {
    visit state = {0};
    return WITHIN(device, CALL(hipStreamSynchronize, stream));
}

static shapecut_status hip_copy(const sc_device *device, void *to, const void *from, size_t bytes,
                                sc_direction direction, void *stream) {
    visit state = {0};
    SC_TRY(WITHIN(device, CALL(hipMemcpyAsync, to, from, bytes, SC_HIP_MEMCPY_DEFAULT, stream)));
    return direction == SC_ON_DEVICE ? SHAPECUT_OK : hip_synchronise(device, stream);
}

static shapecut_status hip_fill(const sc_device *device, void *to, unsigned char byte, size_t bytes,
                                void *stream) {
    visit state = {0};
    return WITHIN(device, CALL(hipMemsetAsync, to, byte, bytes, stream));
}

static shapecut_status hip_stream_create(const sc_device *device, void **stream) {
    visit state = {0};
    return WITHIN(device, CALL(hipStreamCreateWithFlags, stream, SC_HIP_STREAM_NON_BLOCKING));
}

static void hip_stream_destroy(const sc_device *device, void *stream) {
    visit state = {0};
    WITHIN(device, CALL(hipStreamDestroy, stream));
}

static shapecut_status hip_is_capturing(const sc_device *device, void *stream, bool *capturing) {
    visit state = {0};
    int answer = 0;
    const shapecut_status status = LAUNCH_WITHIN(device, CALL(hipStreamIsCapturing, stream, &answer));
    *capturing = answer != 0;
    return status;
}

static shapecut_status hip_capture_begin(const sc_device *device, void *stream) {
    visit state = {0};
    return WITHIN(device, CALL(hipStreamBeginCapture, stream, SC_HIP_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

static shapecut_status instantiate(void *stream, void **graph) {
    void *recorded = NULL;
    SC_TRY(CALL(hipStreamEndCapture, stream, &recorded));
    const shapecut_status status = CALL(hipGraphInstantiateWithFlags, graph, recorded, 0);
    hip.hipGraphDestroy(recorded);
    return status;
}

static shapecut_status hip_capture_end(const sc_device *device, void *stream, void **graph) {
    visit state = {0};
    return WITHIN(device, instantiate(stream, graph));
}

static shapecut_status hip_graph_launch(const sc_device *device, void *graph, void *stream) {
    visit state = {0};
    return LAUNCH_WITHIN(device, CALL(hipGraphLaunch, graph, stream));
}

/* Event i follows i replays. */
static shapecut_status time_replays(void **events, void *graph, void *stream, int count,
                                    double *microseconds) {
    for (int i = 0; i <= count; i++)
        SC_TRY(CALL(hipEventCreate, &events[i]));
    for (int i = 0; i <= count; i++) {
        SC_TRY(CALL(hipEventRecord, events[i], stream));
        SC_TRY(i < count ? CALL(hipGraphLaunch, graph, stream) : CALL(hipStreamSynchronize, stream));
    }
    for (int i = 0; i < count; i++) {
        float milliseconds = 0;
        SC_TRY(CALL(hipEventElapsedTime, &milliseconds, events[i], events[i + 1]));
        microseconds[i] = milliseconds * 1e3;
    }
    return SHAPECUT_OK;
}

static shapecut_status hip_graph_time(const sc_device *device, void *graph, void *stream, int count,
                                      double *microseconds) {
    if (count < 1 || count > SC_MAX_TIMED_REPLAYS)
        return sc_invalid("between 1 and %d replays can be timed at once", SC_MAX_TIMED_REPLAYS);
    visit state = {0};
    void *events[SC_MAX_TIMED_REPLAYS + 1] = {0};
    const shapecut_status status = WITHIN(device, time_replays(events, graph, stream, count, microseconds));
    for (int i = 0; i <= count && events[i]; i++)
        hip.hipEventDestroy(events[i]);
    return status;
}

static void hip_graph_destroy(const sc_device *device, void *graph) {
    visit state = {0};
    if (graph)
        WITHIN(device, CALL(hipGraphExecDestroy, graph));
}

const sc_driver sc_hip_driver = {
    .name = "hip",
    .count = hip_count,
    .reaches = hip_reaches,
    .open = hip_open,
    .close = hip_close,
    .load = hip_load,
    .unload = hip_unload,
    .launch = hip_launch,
    .allocate = hip_allocate,
    .release = hip_release,
    .copy = hip_copy,
    .fill = hip_fill,
    .stream_create = hip_stream_create,
    .stream_destroy = hip_stream_destroy,
    .synchronise = hip_synchronise,
    .is_capturing = hip_is_capturing,
    .capture_begin = hip_capture_begin,
    .capture_end = hip_capture_end,
    .graph_launch = hip_graph_launch,
    .graph_time = hip_graph_time,
    .graph_destroy = hip_graph_destroy,
};
