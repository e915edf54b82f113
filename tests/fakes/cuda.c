/* Three NVIDIA GPUs of an architecture that is yet to come, sm_130. Like the real driver, it loads no older
 * cubin on them, only PTX. The first two are peers. Nothing is computed, but the rules on contexts and
 * captures are kept. */
#include "cuda_api.h"
#include "fake_driver.h"

#include <stdio.h>
#include <string.h>

enum { INVALID_CONTEXT = 201, NO_BINARY_FOR_GPU = 209, NOT_FOUND = 500, DURING_CAPTURE = 900 };
enum { DEVICES = 3, DEEPEST = 8 };

/* A context is the address of its device's number. A stream is that of whether it is being captured. */
static int primaries[DEVICES] = {0, 1, 2}, streams[DEEPEST];
static atomic_int references[DEVICES], captures, streams_made;
static _Thread_local int *stack[DEEPEST], depth, capture_mode;

#pragma GCC visibility push(default)
/* NOLINTBEGIN(misc-use-internal-linkage): the runtime looks these up by name */

fake_driver_state fake_driver;

static int check_context(void) {
    MAY_FAIL;
    return depth ? 0 : INVALID_CONTEXT;
}

/* For the calls that no thread may make during a capture, unless its own mode is relaxed. */
static int check_capture(void) {
    const bool forbidden = captures && capture_mode != SC_CU_STREAM_CAPTURE_MODE_RELAXED;
    fake_driver.spoilt_captures += forbidden;
    return forbidden ? DURING_CAPTURE : depth ? 0 : INVALID_CONTEXT;
}

static int acquire(const void **handle, const void *value) {
    MAY_FAIL;
    const int error = check_capture();
    if (!error) {
        *handle = value;
        fake_driver.held++;
    }
    return error;
}

static int give_back(void) {
    const int error = check_capture();
    fake_driver.held -= !error;
    return error;
}

int cuGetErrorString(int, const char **text) {
    *text = "the fake GPU refuses";
    return 0;
}

int cuDeviceGetCount(int *count) {
    *count = DEVICES;
    return 0;
}

int cuDeviceGet(int *device, int index) {
    *device = index;
    return 0;
}

int cuDeviceCanAccessPeer(int *can, int from, int to) {
    *can = from + to == 1;
    return 0;
}

int cuDeviceGetName(char *name, int size, int) {
    return snprintf(name, (size_t)size, "Future GPU") < 0;
}

int cuDeviceGetAttribute(int *value, int which, int) {
    MAY_FAIL;
    *value = which == SC_CU_DEVICE_COMPUTE_CAPABILITY_MAJOR            ? 13
             : which == SC_CU_DEVICE_MULTIPROCESSOR_COUNT              ? 222
             : which == SC_CU_DEVICE_WARP_SIZE                         ? 32
             : which == SC_CU_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? 99 << 10
                                                                       : 0;
    return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    MAY_FAIL;
    *flags = 0;
    *active = references[device] > 0;
    return 0;
}

int cuDevicePrimaryCtxRetain(int **context, int device) {
    MAY_FAIL;
    *context = &primaries[device];
    fake_driver.contexts_created += !references[device]++;
    fake_driver.held++;
    return 0;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    references[device]--;
    fake_driver.held--;
    return 0;
}

int cuCtxGetCurrent(int **context) {
    *context = depth ? stack[depth - 1] : NULL;
    return 0;
}

int cuCtxGetDevice(int *device) {
    *device = depth ? *stack[depth - 1] : 0;
    return check_context();
}

int cuCtxPushCurrent_v2(int *context) {
    if (fake_driver.keeps_failing)
        MAY_FAIL;
    if (depth == DEEPEST)
        return INVALID_CONTEXT;
    stack[depth++] = context;
    return 0;
}

int cuCtxPopCurrent_v2(int **context) {
    if (!depth)
        return INVALID_CONTEXT;
    *context = stack[--depth];
    return 0;
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
    const int previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return 0;
}

int cuModuleLoadData(const void **module, const char *image) {
    return strstr(image, "\n.target sm_") ? acquire(module, image) : NO_BINARY_FOR_GPU;
}

int cuModuleGetFunction(const void **function, const char *module, const char *name) {
    MAY_FAIL;
    *function = strstr(module, name);
    return *function ? 0 : NOT_FOUND;
}

/* PTX for sm_80 has no wait, so it may not start early. */
int cuLaunchKernelEx(const sc_cu_launch_config *config, const void *function, void **, void **) {
    return !function || config->attribute_count ? 1 : check_context();
}

int cuMemAlloc_v2(const void **memory, size_t) {
    static atomic_uintptr_t megabytes;
    return acquire(memory, (const void *)(++megabytes << 20));
}

int cuStreamCreate(const void **stream, unsigned) {
    return acquire(stream, &streams[streams_made++ % DEEPEST]);
}

int cuStreamSynchronize(const int *stream) {
    MAY_FAIL;
    fake_driver.spoilt_captures += stream && *stream;
    return stream && *stream ? DURING_CAPTURE : check_capture();
}

int cuStreamIsCapturing(const int *stream, int *state) {
    *state = stream && *stream;
    return check_context();
}

int cuStreamBeginCapture_v2(int *stream, int) {
    MAY_FAIL;
    *stream = 1;
    captures++;
    return 0;
}

int cuStreamEndCapture(int *stream, const void **graph) {
    *stream = 0;
    captures--;
    return acquire(graph, stream);
}

/* clang-format off */
int cuFuncSetAttribute(void *, int, int) { return check_context(); }
int cuMemcpyAsync(void *, const void *, size_t, void *) { return check_context(); }
int cuGraphInstantiateWithFlags(const void **ready, const void *graph, unsigned long long) { return acquire(ready, graph); }
int cuGraphLaunch(void *, void *) { return check_context(); }
int cuModuleUnload(void *) { return give_back(); }
int cuMemFree_v2(void *) { return give_back(); }
int cuStreamDestroy_v2(void *) { return give_back(); }
int cuGraphDestroy(void *) { return give_back(); }
int cuGraphExecDestroy(void *) { return give_back(); }
/* clang-format on */

/* NOLINTEND(misc-use-internal-linkage) */
