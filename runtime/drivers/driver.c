/* What the drivers share. */
#include "runtime/drivers/driver.h"

#include <dlfcn.h>
#include <string.h>

/* After these, says the documentation, all further work fails until the process has been started again. */
static bool is_fault_of_a_kernel(int code) {
    static const int codes[] = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
    for (size_t i = 0; i < SC_COUNT(codes); i++)
        if (codes[i] == code)
            return true;
    return false;
}

shapecut_status sc_driver_failure(const char *vendor, const char *call, const char *text, int code) {
    enum { OUT_OF_MEMORY = 2, SHUTTING_DOWN = 4, DESTROYED = 709 };
    sc_set_error("%s: %s (%s error %d)", call, text ? text : "unknown error", vendor, code);
    if (is_fault_of_a_kernel(code))
        return sc_fail(SHAPECUT_ERROR_DEVICE_LOST,
                       "%s; some earlier kernel has failed, and this process can no longer use the GPU",
                       shapecut_last_error());
    if (code == DESTROYED || code == SHUTTING_DOWN)
        return sc_fail(SHAPECUT_ERROR_DEVICE_LOST, "%s; the GPU context under this one is gone",
                       shapecut_last_error());
    return code == OUT_OF_MEMORY ? SHAPECUT_ERROR_NO_MEMORY : SHAPECUT_ERROR_DRIVER;
}

int sc_driver_refusal(int code) {
    enum {
        INVALID_IMAGE = 200,
        NO_BINARY_FOR_GPU = 209,
        INVALID_PTX = 218,
        NO_JIT = 221,
        JIT_DISABLED = 223
    };
    const bool of_ptx = code == INVALID_PTX || (code >= NO_JIT && code <= JIT_DISABLED);
    return code == INVALID_IMAGE || code == NO_BINARY_FOR_GPU || of_ptx ? code : 0;
}

shapecut_status sc_device_clear(const sc_device *device, void *memory, size_t bytes) {
    void *stream = NULL;
    SC_TRY(device->driver->stream_create(device, &stream));
    shapecut_status status = device->driver->fill(device, memory, 0, bytes, stream);
    if (status == SHAPECUT_OK)
        status = device->driver->synchronise(device, stream);
    device->driver->stream_destroy(device, stream);
    return status;
}

shapecut_status sc_device_check_waitable(const sc_device *device, void *stream, const char *what) {
    bool capturing = false;
    if (device->driver->is_capturing)
        SC_TRY(device->driver->is_capturing(device, stream, &capturing));
    return capturing ? sc_invalid("%s waits for its stream, so it cannot be captured", what) : SHAPECUT_OK;
}

shapecut_status sc_bind_symbols(void *library, const sc_symbol *symbols, size_t count, void *table) {
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return sc_fail(SHAPECUT_ERROR_NO_DEVICE, "it is too old to have %s", symbols[i].name);
        memcpy((char *)table + symbols[i].offset, (const void *)&address, sizeof address);
    }
    return SHAPECUT_OK;
}
