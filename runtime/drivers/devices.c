/* Finds the driver for a device by its name. */
#include "runtime/drivers/driver.h"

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
