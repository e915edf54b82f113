#include "runtime/drivers/driver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const sc_driver *const sc_gpu_drivers[] = {&sc_cuda_driver, &sc_hip_driver, NULL};

static shapecut_status open_with(const sc_driver *driver, int index, sc_device *device) {
    *device = (sc_device){.driver = driver};
    return driver->open(index, device);
}

static shapecut_status open_any_gpu(int index, sc_device *device) {
    char reasons[768] = "";
    for (const sc_driver *const *driver = sc_gpu_drivers; *driver; driver++) {
        const shapecut_status status = open_with(*driver, index, device);
        if (status != SHAPECUT_ERROR_NO_DEVICE)
            return status;
        const size_t used = strlen(reasons);
        snprintf(reasons + used, sizeof reasons - used, "%.300s; ", shapecut_last_error());
    }
    return sc_fail(SHAPECUT_ERROR_NO_DEVICE, "no GPU was found: %sthe device \"cpu\" emulates one", reasons);
}

static bool is_called(const char *name, size_t length, const char *wanted) {
    return strlen(wanted) == length && strncmp(wanted, name, length) == 0;
}

shapecut_status sc_device_open(const char *name, sc_device *device) {
    static const sc_driver *const drivers[] = {&sc_cuda_driver, &sc_hip_driver, &sc_cpu_driver,
                                               &sc_cpu64_driver};
    if (!name)
        return open_any_gpu(-1, device);
    const size_t length = strcspn(name, ":");
    const char *digits = name[length] ? name + length + 1 : NULL;
    if (!digits || (*digits && strlen(digits) <= 4 && !digits[strspn(digits, "0123456789")])) {
        const int index = digits ? (int)strtol(digits, NULL, 10) : -1;
        if (is_called(name, length, "gpu"))
            return open_any_gpu(index, device);
        for (size_t i = 0; i < SC_COUNT(drivers); i++)
            if (is_called(name, length, drivers[i]->name))
                return open_with(drivers[i], index, device);
    }
    return sc_invalid("'%.40s' is not a device; use cuda, cuda:N, hip, hip:N, gpu, gpu:N, cpu or cpu64",
                      name);
}

/* After these, says the documentation, all further work fails until the process has been started again. */
static bool is_fault_of_a_kernel(int code) {
    static const int codes[] = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
    for (size_t i = 0; i < SC_COUNT(codes); i++)
        if (codes[i] == code)
            return true;
    return false;
}

shapecut_status sc_driver_failure(const char *vendor, const char *call, const char *text, int code) {
    enum { OUT_OF_MEMORY = 2, SHUTTING_DOWN = 4, INVALID_IMAGE = 200, PTX_TOO_NEW = 222, DESTROYED = 709 };
    sc_set_error("%s: %s (%s error %d)", call, text ? text : "unknown error", vendor, code);
    if (is_fault_of_a_kernel(code))
        return sc_fail(SHAPECUT_ERROR_DEVICE_LOST,
                       "%s; some earlier kernel has failed, and this process can no longer use the GPU",
                       shapecut_last_error());
    if (code == DESTROYED || code == SHUTTING_DOWN)
        return sc_fail(SHAPECUT_ERROR_DEVICE_LOST, "%s; the GPU context under this one is gone",
                       shapecut_last_error());
    if (code == INVALID_IMAGE || code == PTX_TOO_NEW)
        sc_set_error("%s; the driver may be older than the compiler that made the pack",
                     shapecut_last_error());
    return code == OUT_OF_MEMORY ? SHAPECUT_ERROR_NO_MEMORY : SHAPECUT_ERROR_DRIVER;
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
