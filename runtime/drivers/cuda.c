/* The CUDA back end, over libcuda opened at run time. */
#include "runtime/drivers/cuda_api.h"
#include "runtime/drivers/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DECLARE(name, suffix, parameters) int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
#define DESCRIBE(name, suffix, parameters) {#name suffix, offsetof(cuda_table, name)},

typedef struct {
    SC_CUDA_FUNCTIONS(DECLARE)
} cuda_table;

typedef struct {
    void *context;
    bool retained;      /* it is the device's primary context, and we hold a reference */
    int driver_version; /* 12030 for CUDA 12.3 */
} cuda_device;

static cuda_table cu;
static char absence[256]; /* why there is no driver; empty if there is one */

static shapecut_status check(int result, const char *call) {
    if (result == 0)
        return SHAPECUT_OK;
    const char *text = NULL;
    cu.cuGetErrorString(result, &text);
    return sc_driver_failure("CUDA", call, text, result);
}

#define CALL(name, ...) check(cu.name(__VA_ARGS__), #name)

static void bind_once(void) {
    static const sc_symbol symbols[] = {SC_CUDA_FUNCTIONS(DESCRIBE)};
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        snprintf(absence, sizeof absence, "the NVIDIA driver (libcuda.so.1) is not installed");
    else if (sc_bind_symbols(library, symbols, SC_COUNT(symbols), &cu) != SHAPECUT_OK ||
             CALL(cuInit, 0) != SHAPECUT_OK)
        snprintf(absence, sizeof absence, "the NVIDIA driver cannot be used: %.200s", shapecut_last_error());
}

static shapecut_status cuda_count(int *count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, bind_once);
    *count = 0;
    if (*absence)
        return sc_fail(SHAPECUT_ERROR_NO_DEVICE, "%s", absence);
    return CALL(cuDeviceGetCount, count);
}

static shapecut_status cuda_reaches(int from, int to, bool *reaches) {
    int answer = 0, device = 0, peer = 0;
    SC_TRY(CALL(cuDeviceGet, &device, from));
    SC_TRY(CALL(cuDeviceGet, &peer, to));
    SC_TRY(CALL(cuDeviceCanAccessPeer, &answer, device, peer));
    *reaches = answer;
    return SHAPECUT_OK;
}

/* What a call has changed of the thread's state. Starts as {0}. */
typedef struct {
    shapecut_status status;
    bool pushed, relaxed;
    int capture_mode;
} visit;

static shapecut_status make_current(const sc_device *device, visit *state) {
    void *wanted = ((const cuda_device *)device->handle)->context;
    void *current = NULL;
    SC_TRY(CALL(cuCtxGetCurrent, &current));
    if (current != wanted)
        SC_TRY(CALL(cuCtxPushCurrent, wanted));
    state->pushed = current != wanted;
    return SHAPECUT_OK;
}

/* In the usual mode, loading, allocating, freeing or waiting would invalidate a capture on any thread. */
static bool enter(const sc_device *device, bool relax, visit *state) {
    state->status = make_current(device, state);
    state->capture_mode = SC_CU_STREAM_CAPTURE_MODE_RELAXED;
    state->relaxed = state->status == SHAPECUT_OK && relax &&
                     cu.cuThreadExchangeStreamCaptureMode(&state->capture_mode) == 0;
    return state->status == SHAPECUT_OK;
}

static shapecut_status leave(visit *state, shapecut_status status) {
    void *popped = NULL;
    if (state->relaxed)
        cu.cuThreadExchangeStreamCaptureMode(&state->capture_mode);
    if (state->pushed)
        cu.cuCtxPopCurrent(&popped);
    return status;
}

/* The status of `work`, done with the device's context current. Both need a local `visit state`. The first is
 * for launches, which disturb no capture and must be quick. */
#define LAUNCH_WITHIN(device, work) leave(&state, enter(device, false, &state) ? (work) : state.status)
#define WITHIN(device, work) leave(&state, enter(device, true, &state) ? (work) : state.status)

static shapecut_status attribute(int device, int which, uint32_t *value) {
    int answer = 0;
    SC_TRY(CALL(cuDeviceGetAttribute, &answer, which, device));
    *value = (uint32_t)answer;
    return SHAPECUT_OK;
}

/* The API version is shared by many builds of the driver; the library's file name tells them apart. */
static void describe_driver(int version, sc_device *device) {
    static const char stem[] = "libcuda.so.";
    void *inside = NULL;
    memcpy((void *)&inside, (const void *)&cu.cuInit, sizeof inside);
    Dl_info library;
    char *path = dladdr(inside, &library) ? realpath(library.dli_fname, NULL) : NULL;
    const char *build = path ? strstr(path, stem) : NULL;
    snprintf(device->driver_version, sizeof device->driver_version, "cuda %d.%d%s%.24s", version / 1000,
             version % 1000 / 10, build ? " " : "", build ? build + strlen(stem) : "");
    free(path);
}

static shapecut_status describe(sc_device *device) {
    const int id = device->index;
    uint32_t major = 0, minor = 0, kilohertz = 0, bus_bits = 0, cache = 0;
    size_t memory = 0;
    SC_TRY(CALL(cuDeviceGetName, device->name, (int)sizeof device->name, id));
    SC_TRY(CALL(cuDeviceTotalMem, &memory, id));
    SC_TRY(attribute(id, SC_CU_DEVICE_COMPUTE_CAPABILITY_MAJOR, &major));
    SC_TRY(attribute(id, SC_CU_DEVICE_COMPUTE_CAPABILITY_MINOR, &minor));
    SC_TRY(attribute(id, SC_CU_DEVICE_MULTIPROCESSOR_COUNT, &device->sm_count));
    SC_TRY(attribute(id, SC_CU_DEVICE_WARP_SIZE, &device->warp_width));
    SC_TRY(attribute(id, SC_CU_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &device->shared_bytes_per_block));
    SC_TRY(attribute(id, SC_CU_DEVICE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, &device->shared_bytes_per_sm));
    SC_TRY(attribute(id, SC_CU_DEVICE_MAX_THREADS_PER_MULTIPROCESSOR, &device->threads_per_sm));
    SC_TRY(attribute(id, SC_CU_DEVICE_MEMORY_CLOCK_RATE, &kilohertz));
    SC_TRY(attribute(id, SC_CU_DEVICE_GLOBAL_MEMORY_BUS_WIDTH, &bus_bits));
    SC_TRY(attribute(id, SC_CU_DEVICE_L2_CACHE_SIZE, &cache));
    snprintf(device->arch, sizeof device->arch, "sm_%u", major * 10 + minor);
    device->bandwidth_gbs = (uint32_t)((uint64_t)kilohertz * 2 * (bus_bits / 8) / 1000000);
    device->cache_bytes = cache;
    device->memory_bytes = memory;
    if (major < 8)
        snprintf(device->unsupported, sizeof device->unsupported,
                 "of NVIDIA's GPUs, sm_80 (Ampere) and later ones are");
    return SHAPECUT_OK;
}

/* Joins the caller's context if it is on the wanted device, and otherwise that device's primary context. */
static shapecut_status join_context(int index, sc_device *device, cuda_device *state) {
    void *current = NULL;
    int current_device = 0;
    SC_TRY(CALL(cuCtxGetCurrent, &current));
    if (current)
        SC_TRY(CALL(cuCtxGetDevice, &current_device));
    device->index = current_device;
    if (index >= 0 || !current)
        SC_TRY(CALL(cuDeviceGet, &device->index, index < 0 ? 0 : index));
    SC_TRY(describe(device));
    SC_TRY(CALL(cuDriverGetVersion, &state->driver_version));
    describe_driver(state->driver_version, device);
    const bool joins = current && current_device == device->index;
    unsigned flags = 0;
    int primary_exists = 0;
    SC_TRY(CALL(cuDevicePrimaryCtxGetState, device->index, &flags, &primary_exists));
    /* Retaining would create it, which takes memory and which a GPU in an exclusive mode may refuse. */
    if (!joins || primary_exists) {
        SC_TRY(CALL(cuDevicePrimaryCtxRetain, &state->context, device->index));
        state->retained = !joins || current == state->context;
        if (!state->retained)
            cu.cuDevicePrimaryCtxRelease(device->index);
    }
    if (joins)
        state->context = current;
    return SHAPECUT_OK;
}

static shapecut_status cuda_open(int index, sc_device *device) {
    int count = 0;
    SC_TRY(cuda_count(&count));
    if (count == 0 || index >= count)
        return sc_fail(SHAPECUT_ERROR_NO_DEVICE, "there is no cuda:%d; the driver sees %d GPUs",
                       index < 0 ? 0 : index, count);
    cuda_device *state = calloc(1, sizeof *state);
    if (!state)
        return sc_no_memory();
    const shapecut_status status = join_context(index, device, state);
    if (status == SHAPECUT_OK)
        device->handle = state;
    else
        free(state);
    return status;
}

static void cuda_close(sc_device *device) {
    cuda_device *state = device->handle;
    if (state->retained)
        cu.cuDevicePrimaryCtxRelease(device->index);
    free(state);
}

/* A compiler marks its PTX with its own version, whatever the code uses, and an older driver refuses it for
 * that alone. So it is offered again under the driver's version, which the driver then holds it to. */
static int load_as_older_ptx(const char *ptx, int driver_version, void **module) {
    static const char mark[] = "\n.version ";
    const int major = driver_version / 1000, minor = driver_version % 1000 / 10;
    const char *line = strstr(ptx, mark), *rest = line ? strchr(line + 1, '\n') : NULL;
    if (!rest)
        return SC_CU_ERROR_UNSUPPORTED_PTX_VERSION;
    char *older = NULL;
    /* CUDA 12.0 has PTX 8.0, and so on, but 12.6 brought no new version. */
    if (asprintf(&older, "%s%d.%d%s", mark, major - 4, minor - (major == 12 && minor > 5), rest) < 0)
        return SC_CU_ERROR_OUT_OF_MEMORY;
    const int result = cu.cuModuleLoadData(module, older);
    free(older);
    return result;
}

static shapecut_status load_module(const cuda_device *device, const sc_binary *binary,
                                   sc_function *function) {
    int result = cu.cuModuleLoadData(&function->module, binary->data);
    if (result == SC_CU_ERROR_UNSUPPORTED_PTX_VERSION)
        result = load_as_older_ptx(binary->data, device->driver_version, &function->module);
    function->refusal = sc_driver_refusal(result);
    return check(result, "cuModuleLoadData");
}

/* Asking for the function and setting an attribute defeat lazy loading, which a launch must not pay for. */
static shapecut_status load_function(const cuda_device *device, const sc_binary *binary, const sc_rule *rule,
                                     sc_function *function) {
    SC_TRY(load_module(device, binary, function));
    shapecut_status status = CALL(cuModuleGetFunction, &function->function, function->module, rule->entry);
    if (status == SHAPECUT_OK)
        status = CALL(cuFuncSetAttribute, function->function, SC_CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                      (int)rule->launch.shared_bytes);
    if (status == SHAPECUT_OK && rule->launch.has_carveout)
        status = CALL(cuFuncSetAttribute, function->function, SC_CU_FUNC_PREFERRED_SHARED_MEMORY_CARVEOUT,
                      (int)rule->launch.carveout);
    if (status != SHAPECUT_OK)
        cu.cuModuleUnload(function->module);
    return status;
}

static shapecut_status cuda_load(const sc_device *device, const sc_binary *binary, const sc_rule *rule,
                                 sc_function *function) {
    visit state = {0};
    return WITHIN(device, load_function(device->handle, binary, rule, function));
}

static void cuda_unload(const sc_device *device, sc_function *function) {
    visit state = {0};
    WITHIN(device, CALL(cuModuleUnload, function->module));
}

/* Only fills in the struct, so it is allowed during capture. What lies outside the extents reads as 0. */
shapecut_status sc_cuda_encode_map(const sc_map *map, const sc_values *values, void *encoded) {
    static const unsigned steps[SC_MAX_MAP_RANK] = {1, 1, 1, 1, 1};
    uint64_t extents[SC_MAX_MAP_RANK], strides[SC_MAX_MAP_RANK];
    unsigned box[SC_MAX_MAP_RANK];
    for (uint32_t i = 0; i < map->rank; i++) {
        const sc_dimension *dimension = &map->dimensions[i];
        extents[i] = sc_axis_length(&dimension->extent, values);
        strides[i] = values->slots[dimension->stride] * dimension->times;
        box[i] = dimension->box;
    }
    const void *address = NULL;
    memcpy((void *)&address, &values->slots[map->address], sizeof address);
    /* The driver numbers its unsigned types, and its swizzles, in order of size. */
    const int type = (int)map->element_bytes / 2;
    const int swizzle = map->swizzle_bytes ? __builtin_ctz(map->swizzle_bytes / 16) : 0;
    return CALL(cuTensorMapEncodeTiled, encoded, type, map->rank, address, extents, strides + 1, box, steps,
                0, swizzle, SC_CU_TENSOR_MAP_L2_PROMOTION_256B, 0);
}

static shapecut_status launch_kernel(const cuda_device *device, const sc_dispatch *dispatch) {
    enum { FIRST_TO_CHAIN_IN_GRAPHS = 12030 };
    const sc_launch *launch = dispatch->launch;
    int in_old_graph = 0;
    if (dispatch->early && device->driver_version < FIRST_TO_CHAIN_IN_GRAPHS)
        SC_TRY(CALL(cuStreamIsCapturing, dispatch->stream, &in_old_graph));
    void *arguments[SC_MAX_ARGUMENTS + SC_MAX_MAPS];
    sc_cu_tensor_map maps[SC_MAX_MAPS];
    for (uint32_t i = 0; i < launch->argument_count; i++)
        arguments[i] = (void *)&dispatch->values->slots[launch->arguments[i]];
    for (uint32_t i = 0; i < launch->map_count; i++) {
        SC_TRY(sc_cuda_encode_map(&launch->maps[i], dispatch->values, &maps[i]));
        arguments[launch->argument_count + i] = &maps[i];
    }
    sc_cu_launch_attribute early = {.id = SC_CU_LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION, .value.flag = 1};
    const sc_cu_launch_config config = {
        .grid = {dispatch->grid[0], dispatch->grid[1], dispatch->grid[2]},
        .block = {launch->threads, 1, 1},
        .shared_bytes = launch->shared_bytes,
        .stream = dispatch->stream,
        .attributes = &early,
        .attribute_count = dispatch->early && !in_old_graph,
    };
    return CALL(cuLaunchKernelEx, &config, dispatch->function->function, arguments, NULL);
}

static shapecut_status cuda_launch(const sc_device *device, const sc_dispatch *dispatch) {
    visit state = {0};
    return LAUNCH_WITHIN(device, launch_kernel(device->handle, dispatch));
}

static shapecut_status cuda_allocate(const sc_device *device, size_t bytes, void **memory) {
    visit state = {0};
    return WITHIN(device, CALL(cuMemAlloc, memory, bytes ? bytes : 1));
}

static void cuda_release(const sc_device *device, void *memory) {
    visit state = {0};
    if (memory)
        WITHIN(device, CALL(cuMemFree, memory));
}

static shapecut_status cuda_synchronise(const sc_device *device, void *stream) {
    visit state = {0};
    return WITHIN(device, CALL(cuStreamSynchronize, stream));
}

static shapecut_status cuda_copy(const sc_device *device, void *to, const void *from, size_t bytes,
                                 sc_direction direction, void *stream) {
    visit state = {0};
    SC_TRY(WITHIN(device, CALL(cuMemcpyAsync, to, from, bytes, stream)));
    return direction == SC_ON_DEVICE ? SHAPECUT_OK : cuda_synchronise(device, stream);
}

static shapecut_status cuda_fill(const sc_device *device, void *to, unsigned char byte, size_t bytes,
                                 void *stream) {
    visit state = {0};
    return WITHIN(device, CALL(cuMemsetD8Async, to, byte, bytes, stream));
}

static shapecut_status cuda_stream_create(const sc_device *device, void **stream) {
    visit state = {0};
    return WITHIN(device, CALL(cuStreamCreate, stream, SC_CU_STREAM_NON_BLOCKING));
}

static void cuda_stream_destroy(const sc_device *device, void *stream) {
    visit state = {0};
    WITHIN(device, CALL(cuStreamDestroy, stream));
}

static shapecut_status cuda_is_capturing(const sc_device *device, void *stream, bool *capturing) {
    visit state = {0};
    int answer = 0;
    SC_TRY(LAUNCH_WITHIN(device, CALL(cuStreamIsCapturing, stream, &answer)));
    *capturing = answer != 0;
    return SHAPECUT_OK;
}

static shapecut_status cuda_capture_begin(const sc_device *device, void *stream) {
    visit state = {0};
    return WITHIN(device, CALL(cuStreamBeginCapture, stream, SC_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

static shapecut_status cuda_capture_last(const sc_device *device, void *stream, void **node) {
    visit state = {0};
    int capture = 0;
    void *const *nodes = NULL;
    size_t count = 0;
    SC_TRY(LAUNCH_WITHIN(device, CALL(cuStreamGetCaptureInfo, stream, &capture, NULL, NULL, &nodes, &count)));
    *node = capture == SC_CU_STREAM_CAPTURE_STATUS_ACTIVE && count == 1 ? *nodes : NULL;
    return SHAPECUT_OK;
}

static shapecut_status cuda_capture_after(const sc_device *device, void *stream, void **nodes, size_t count) {
    visit state = {0};
    return LAUNCH_WITHIN(device, CALL(cuStreamUpdateCaptureDependencies, stream, nodes, count,
                                      SC_CU_STREAM_SET_CAPTURE_DEPENDENCIES));
}

static shapecut_status instantiate(void *stream, void **graph) {
    void *recorded = NULL;
    SC_TRY(CALL(cuStreamEndCapture, stream, &recorded));
    const shapecut_status status = CALL(cuGraphInstantiateWithFlags, graph, recorded, 0);
    cu.cuGraphDestroy(recorded);
    return status;
}

static shapecut_status cuda_capture_end(const sc_device *device, void *stream, void **graph) {
    visit state = {0};
    return WITHIN(device, instantiate(stream, graph));
}

static shapecut_status cuda_graph_launch(const sc_device *device, void *graph, void *stream) {
    visit state = {0};
    return LAUNCH_WITHIN(device, CALL(cuGraphLaunch, graph, stream));
}

static shapecut_status replay_between(void **events, void *graph, void *stream, int count,
                                      double *microseconds) {
    for (int i = 0; i <= count; i++)
        SC_TRY(CALL(cuEventCreate, &events[i], 0));
    SC_TRY(CALL(cuEventRecord, events[0], stream));
    for (int i = 0; i < count; i++) {
        SC_TRY(CALL(cuGraphLaunch, graph, stream));
        SC_TRY(CALL(cuEventRecord, events[i + 1], stream));
    }
    SC_TRY(CALL(cuStreamSynchronize, stream));
    for (int i = 0; i < count; i++) {
        float milliseconds = 0;
        SC_TRY(CALL(cuEventElapsedTime, &milliseconds, events[i], events[i + 1]));
        microseconds[i] = milliseconds * 1e3;
    }
    return SHAPECUT_OK;
}

static shapecut_status time_replays(void *graph, void *stream, int count, double *microseconds) {
    void *events[SC_MAX_TIMED_REPLAYS + 1] = {0};
    const shapecut_status status = replay_between(events, graph, stream, count, microseconds);
    for (int i = 0; i <= count && events[i]; i++)
        cu.cuEventDestroy(events[i]);
    return status;
}

static shapecut_status cuda_graph_time(const sc_device *device, void *graph, void *stream, int count,
                                       double *microseconds) {
    if (count < 1 || count > SC_MAX_TIMED_REPLAYS)
        return sc_invalid("between 1 and %d replays can be timed at once", SC_MAX_TIMED_REPLAYS);
    visit state = {0};
    return WITHIN(device, time_replays(graph, stream, count, microseconds));
}

static void cuda_graph_destroy(const sc_device *device, void *graph) {
    visit state = {0};
    if (graph)
        WITHIN(device, CALL(cuGraphExecDestroy, graph));
}

const sc_driver sc_cuda_driver = {
    .name = "cuda",
    .count = cuda_count,
    .reaches = cuda_reaches,
    .open = cuda_open,
    .close = cuda_close,
    .load = cuda_load,
    .unload = cuda_unload,
    .launch = cuda_launch,
    .allocate = cuda_allocate,
    .release = cuda_release,
    .copy = cuda_copy,
    .fill = cuda_fill,
    .stream_create = cuda_stream_create,
    .stream_destroy = cuda_stream_destroy,
    .synchronise = cuda_synchronise,
    .is_capturing = cuda_is_capturing,
    .capture_begin = cuda_capture_begin,
    .capture_end = cuda_capture_end,
    .capture_last = cuda_capture_last,
    .capture_after = cuda_capture_after,
    .graph_launch = cuda_graph_launch,
    .graph_time = cuda_graph_time,
    .graph_destroy = cuda_graph_destroy,
};
