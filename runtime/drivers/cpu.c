/* The emulator's back end. Its binaries are shared objects, and its memory is the host's. */
#include "runtime/drivers/emulator.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    pthread_mutex_t lock; /* one kernel runs at a time */
    sc_emulator *emulator;
} cpu_device;

/* A fork waits for the kernels of other threads, since its child would find their emulators locked for ever.
 */
static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;

static void before_fork(void) {
    pthread_rwlock_wrlock(&fork_lock);
}

static void after_fork_in_parent(void) {
    pthread_rwlock_unlock(&fork_lock);
}

static void after_fork_in_child(void) {
    pthread_rwlock_init(&fork_lock, NULL);
}

static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static void take_emulator(cpu_device *state) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_rwlock_rdlock(&fork_lock);
    pthread_mutex_lock(&state->lock);
}

static void release_emulator(cpu_device *state) {
    pthread_mutex_unlock(&state->lock);
    pthread_rwlock_unlock(&fork_lock);
}

static shapecut_status cpu_count(int *count) {
    *count = 1;
    return SHAPECUT_OK;
}

static shapecut_status cpu_open(int index, sc_device *device) {
    device->index = index < 0 ? 0 : index; /* any number of emulators can run side by side */
    device->sm_count = 1;
    device->warp_width = device->driver == &sc_cpu64_driver ? 64 : 32;
    device->shared_bytes_per_block = SC_EMULATED_SHARED_BYTES;
    snprintf(device->name, sizeof device->name, "%s", device->driver->name);
    snprintf(device->arch, sizeof device->arch, "%s", device->driver->name);
    snprintf(device->driver_version, sizeof device->driver_version, "emulator 1");
    cpu_device *state = calloc(1, sizeof *state);
    if (state)
        state->emulator = sc_emulator_create(device->warp_width);
    if (!state || !state->emulator) {
        free(state);
        return sc_no_memory();
    }
    pthread_mutex_init(&state->lock, NULL);
    device->handle = state;
    return SHAPECUT_OK;
}

static void cpu_close(sc_device *device) {
    cpu_device *state = device->handle;
    sc_emulator_destroy(state->emulator);
    pthread_mutex_destroy(&state->lock);
    free(state);
}

/* The loader takes a path that it has seen for the object that it loaded from there, and descriptors are
 * reused. So each load spells its path differently, with a serial number in binary as "./" and "/". A
 * process may have several copies of this library, so each starts its numbers from its own address. */
static void spell_path(int file, char *path, size_t size) {
    static atomic_uint_fast64_t loads;
    size_t length = (size_t)snprintf(path, size, "/proc/self/fd/");
    for (uint64_t serial = ((uintptr_t)&loads << 16) + atomic_fetch_add(&loads, 1); serial; serial >>= 1)
        length += (size_t)snprintf(path + length, size - length, "%s", serial & 1 ? "./" : "/");
    snprintf(path + length, size - length, "%d", file);
}

static shapecut_status open_object(const sc_binary *binary, void **module) {
    const int file = memfd_create("shapecut-kernel", MFD_CLOEXEC);
    if (file < 0)
        return sc_fail(SHAPECUT_ERROR_DRIVER, "cannot hold a kernel in memory: %s", strerror(errno));
    char path[192];
    spell_path(file, path, sizeof path);
    const bool written = write(file, binary->data, binary->bytes) == (ssize_t)binary->bytes;
    *module = written ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (!*module)
        sc_set_error("cannot load a kernel: %s", written ? dlerror() : "memory is full");
    close(file);
    return *module ? SHAPECUT_OK : written ? SHAPECUT_ERROR_DRIVER : SHAPECUT_ERROR_NO_MEMORY;
}

static shapecut_status cpu_load(const sc_device *device, const sc_binary *binary, const sc_rule *rule,
                                sc_function *function) {
    cpu_device *state = device->handle;
    take_emulator(state);
    const shapecut_status status = sc_emulator_reserve(state->emulator, &rule->launch);
    release_emulator(state);
    SC_TRY(status);
    SC_TRY(open_object(binary, &function->module));
    function->function = dlsym(function->module, "emulate");
    if (function->function)
        return SHAPECUT_OK;
    dlclose(function->module);
    return sc_fail(SHAPECUT_ERROR_DRIVER, "%s was not compiled for the emulator", rule->entry);
}

static void cpu_unload(const sc_device *, sc_function *function) {
    dlclose(function->module);
}

static shapecut_status cpu_launch(const sc_device *device, const sc_dispatch *dispatch) {
    cpu_device *state = device->handle;
    sc_emulated_kernel kernel = NULL;
    memcpy((void *)&kernel, (const void *)&dispatch->function->function, sizeof kernel);
    take_emulator(state);
    const shapecut_status status = sc_emulator_run(state->emulator, kernel, dispatch);
    release_emulator(state);
    return status;
}

static shapecut_status cpu_allocate(const sc_device *, size_t bytes, void **memory) {
    enum { AS_A_GPU_ALIGNS = 256 };
    return posix_memalign(memory, AS_A_GPU_ALIGNS, bytes ? bytes : 1) == 0 ? SHAPECUT_OK : sc_no_memory();
}

static void cpu_release(const sc_device *, void *memory) {
    free(memory);
}

static shapecut_status cpu_copy(const sc_device *, void *to, const void *from, size_t bytes, sc_direction,
                                void *) {
    if (bytes)
        memmove(to, from, bytes);
    return SHAPECUT_OK;
}

static shapecut_status cpu_fill(const sc_device *, void *to, unsigned char byte, size_t bytes, void *) {
    if (bytes)
        memset(to, byte, bytes);
    return SHAPECUT_OK;
}

static shapecut_status cpu_stream_create(const sc_device *, void **stream) {
    *stream = NULL;
    return SHAPECUT_OK;
}

static void cpu_stream_destroy(const sc_device *, void *) {}

static shapecut_status cpu_synchronise(const sc_device *, void *) {
    return SHAPECUT_OK;
}

#define EMULATOR(called)                      \
    {                                         \
        .name = (called),                     \
        .emulated = true,                     \
        .count = cpu_count,                   \
        .open = cpu_open,                     \
        .close = cpu_close,                   \
        .load = cpu_load,                     \
        .unload = cpu_unload,                 \
        .launch = cpu_launch,                 \
        .allocate = cpu_allocate,             \
        .release = cpu_release,               \
        .copy = cpu_copy,                     \
        .fill = cpu_fill,                     \
        .stream_create = cpu_stream_create,   \
        .stream_destroy = cpu_stream_destroy, \
        .synchronise = cpu_synchronise,       \
    }

const sc_driver sc_cpu_driver = EMULATOR("cpu");
const sc_driver sc_cpu64_driver = EMULATOR("cpu64");
