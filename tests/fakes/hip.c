/* Stands in for libamdhip64, with two GPUs of the architecture "cpu64": its kernels really run, on the
 * emulator. It refuses what HIP does: work on a device that is not current, and loading or waiting during a
 * capture. A graph computes nothing, and takes a microsecond for each warp in a block of each of its
 * launches. */
#include "emulator.h"
#include "fake_driver.h"
#include "hip_api.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, INVALID_DEVICE = 101, INVALID_IMAGE = 200, DURING_CAPTURE = 900, DEVICES = 2 };

typedef struct {
    int device;
    sc_binary binary;
    char entry[128];
} module;

typedef struct {
    int device;
    bool capturing;
    double microseconds;
} stream;

static _Thread_local int current, capture_mode, captures;
static sc_device emulator = {.driver = &sc_cpu64_driver};
static double now;

#define SET(place, value) (*(place) = (value), 0)

#pragma GCC visibility push(default)

fake_driver_state fake_driver; /* NOLINT(misc-use-internal-linkage): tests look it up by name */

static bool is_forbidden(void) {
    const bool forbidden = captures && capture_mode != SC_HIP_STREAM_CAPTURE_MODE_RELAXED;
    fake_driver.spoilt_captures += forbidden;
    return forbidden;
}

static int hand_over(void **handle, void *made) {
    fake_driver.held += made != NULL;
    return made ? SET(handle, made) : SC_HIP_ERROR_OUT_OF_MEMORY;
}

static int give_back(void *made) {
    if (is_forbidden())
        return DURING_CAPTURE;
    free(made);
    fake_driver.held--;
    return 0;
}

/* The compiler holds each definition below to the runtime's own declaration. */
#define DECLARE(result, name, parameters) result name parameters; /* NOLINT(bugprone-macro-parentheses) */
SC_HIP_FUNCTIONS(DECLARE) /* NOLINT(misc-use-internal-linkage): the runtime looks them up by name */

/* clang-format off */
const char *hipGetErrorString(int) { return "the fake GPU refuses"; }
int hipGetLastError(void) { return atomic_exchange(&fake_driver.last_error, 0); }
int hipInit(unsigned) { return emulator.handle ? 0 : (int)emulator.driver->open(0, &emulator); }
int hipRuntimeGetVersion(int *version) { return SET(version, 70100042); }
int hipGetDeviceCount(int *count) { return SET(count, DEVICES); }
int hipGetDevice(int *device) { return SET(device, current); }
int hipSetDevice(int device) { return device < 0 || device >= DEVICES ? INVALID_DEVICE : SET(&current, device); }
int hipDeviceCanAccessPeer(int *can, int from, int to) { return SET(can, from != to); }
int hipDeviceGetName(char *name, int size, int) { return snprintf(name, (size_t)size, "Fake Instinct") < 0; }
int hipDeviceTotalMem(size_t *bytes, int) { return SET(bytes, 1 << 28); }
int hipModuleUnload(void *loaded) { return give_back(loaded); }
int hipFree(void *memory) { return give_back(memory); }
int hipMemsetAsync(void *to, int byte, size_t bytes, void *) { memset(to, byte, bytes); return 0; }
int hipStreamDestroy(void *queue) { return give_back(queue); }
int hipStreamSynchronize(void *queue) { MAY_FAIL; return (queue && ((stream *)queue)->capturing) || is_forbidden() ? DURING_CAPTURE : 0; }
int hipStreamIsCapturing(void *queue, int *state) { return SET(state, queue && ((stream *)queue)->capturing); }
int hipGraphLaunch(void *graph, void *) { MAY_FAIL; return SET(&now, now + *(double *)graph); }
int hipGraphDestroy(void *) { return 0; }
int hipGraphExecDestroy(void *graph) { return give_back(graph); }
int hipEventCreate(void **event) { return SET(event, malloc(sizeof now)); }
int hipEventDestroy(void *event) { free(event); return 0; }
int hipEventRecord(void *event, void *) { return SET((double *)event, now); }
int hipEventElapsedTime(float *time, void *from, void *to) { return SET(time, (float)((*(double *)to - *(double *)from) / 1e3)); }
/* clang-format on */

int hipGetDevicePropertiesR0600(sc_hip_properties *properties, int) {
    return snprintf(properties->arch, sizeof properties->arch, "cpu64:sramecc+:xnack-") < 0;
}

int hipDeviceGetAttribute(int *value, int which, int) {
    MAY_FAIL;
    static const int answers[128] = {
        [SC_HIP_DEVICE_L2_CACHE_SIZE] = 8 << 20,
        [SC_HIP_DEVICE_MEMORY_BUS_WIDTH] = 4096,
        [SC_HIP_DEVICE_MEMORY_CLOCK_RATE] = 1600000,
        [SC_HIP_DEVICE_MULTIPROCESSOR_COUNT] = 4,
        [SC_HIP_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK] = 64 << 10,
        [SC_HIP_DEVICE_WARP_SIZE] = 64,
    };
    return answers[which] ? SET(value, answers[which]) : INVALID_VALUE;
}

int hipThreadExchangeStreamCaptureMode(int *mode) {
    const int previous = capture_mode;
    capture_mode = *mode;
    return SET(mode, previous);
}

int hipModuleLoadData(void **loaded, const void *image) {
    MAY_FAIL;
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    if (is_forbidden() || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return is_forbidden() ? DURING_CAPTURE : INVALID_IMAGE;
    module *made = malloc(sizeof *made);
    if (made)
        *made = (module){current, {image, header.e_shoff + (size_t)header.e_shnum * header.e_shentsize}, ""};
    return hand_over(loaded, made);
}

int hipModuleGetFunction(void **function, void *loaded, const char *name) {
    MAY_FAIL;
    module *owner = loaded;
    snprintf(owner->entry, sizeof owner->entry, "%s", name);
    return SET(function, owner);
}

static int emulate(const module *kernel, sc_rule *rule, const uint32_t grid[3], void **arguments) {
    sc_values values = {0};
    for (sc_slot i = 0; arguments[i]; i++) {
        rule->launch.arguments[rule->launch.argument_count++] = i;
        memcpy(&values.slots[i], arguments[i], sizeof values.slots[i]);
    }
    sc_function function;
    if (emulator.driver->load(&emulator, &kernel->binary, rule, &function) != SHAPECUT_OK)
        return INVALID_IMAGE;
    const sc_dispatch dispatch = {&function, &rule->launch, &values, .grid = {grid[0], grid[1], grid[2]}};
    const shapecut_status status = emulator.driver->launch(&emulator, &dispatch);
    emulator.driver->unload(&emulator, &function);
    return status == SHAPECUT_OK ? 0 : INVALID_VALUE;
}

/* NOLINTNEXTLINE(readability-function-size): the parameters are HIP's */
int hipModuleLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned rows,
                          unsigned layers, unsigned shared_bytes, void *queue, void **arguments,
                          void **extra) {
    MAY_FAIL;
    const module *kernel = function;
    stream *on = queue;
    if (kernel->device != current || (on && on->device != current))
        return INVALID_DEVICE;
    if (rows != 1 || layers != 1 || extra || shared_bytes > 64 << 10)
        return INVALID_VALUE;
    if (on && on->capturing)
        return SET(&on->microseconds, on->microseconds + threads / 64.0);
    if (strncmp(kernel->entry, "read_", strlen("read_")) == 0) /* it writes nothing, and would take minutes */
        return 0;
    sc_rule rule = {.entry = kernel->entry, .launch = {threads, shared_bytes, .cluster = 1}};
    return emulate(kernel, &rule, (uint32_t[]){x, y, z}, arguments);
}

int hipMalloc(void **memory, size_t bytes) {
    MAY_FAIL;
    if (is_forbidden())
        return DURING_CAPTURE;
    void *made = NULL;
    return hand_over(memory, posix_memalign(&made, 256, bytes) == 0 ? made : NULL);
}

int hipMemcpyAsync(void *to, const void *from, size_t bytes, int kind, void *) {
    MAY_FAIL;
    memmove(to, from, bytes);
    return kind == SC_HIP_MEMCPY_DEFAULT ? 0 : INVALID_VALUE;
}

int hipStreamCreateWithFlags(void **queue, unsigned) {
    MAY_FAIL;
    stream *made = malloc(sizeof *made);
    if (made)
        *made = (stream){.device = current};
    return hand_over(queue, made);
}

int hipStreamBeginCapture(void *queue, int) {
    MAY_FAIL;
    captures++;
    return SET((stream *)queue, ((stream){current, true, 0}));
}

int hipStreamEndCapture(void *queue, void **recorded) {
    captures--;
    ((stream *)queue)->capturing = false;
    return SET(recorded, &((stream *)queue)->microseconds);
}

int hipGraphInstantiateWithFlags(void **graph, void *recorded, unsigned long long) {
    MAY_FAIL;
    double *made = malloc(sizeof *made);
    if (made)
        *made = *(double *)recorded;
    return hand_over(graph, made);
}
