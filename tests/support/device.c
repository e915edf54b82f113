#include "tests/support/device.h"

#include "gen/support/buffer.h"
#include "tests/support/gpu.h"

#include <stdlib.h>

test_device *test_device_find(const char *name) {
    test_device *device = test_allocate(1, sizeof *device);
    *device = (test_device){.name = name, .arch = name, .is_gpu = strcmp(name, "cuda") == 0};
    if (device->is_gpu) {
        test_need_gpu();
        device->arch = test_text("sm_%d", test_cuda.version);
    }
    return device;
}

test_device *test_device_open(const char *name) {
    test_device *device = test_device_find(name);
    const shapecut_options options = {.size = sizeof options, .device = name};
    ASSERT_OK(shapecut_open(&options, &device->context));
    return device;
}

void test_device_build(test_device *device, const char *const *arguments) {
    const char *pack = test_scratch("specialised.pack");
    const char *const fixed[] = {test_path("bin/shapecut"), "build", "--arch", device->arch, "-o", pack};
    SC_LIST(const char *) command = {0};
    for (size_t i = 0; i < SC_COUNT(fixed); i++)
        *SC_PUSH(&command) = fixed[i];
    do
        *SC_PUSH(&command) = *arguments;
    while (*arguments++);
    const test_result result = test_wait(test_start(test_keep((void *)command.items)));
    if (device->is_gpu && strstr(result.err, "there is no compiler for"))
        cr_skip_test("NVRTC is not installed");
    ASSERT_EXIT(result, 0, "");
    ASSERT_OK(shapecut_add_pack_file(device->context, pack));
}

void *test_device_allocate(const test_device *device, size_t bytes) {
    void *memory = NULL;
    if (device->is_gpu)
        CUDA(cuMemAlloc, &memory, bytes);
    else if (posix_memalign(&memory, 256, bytes) != 0)
        memory = NULL;
    return sc_needed(memory);
}

void test_device_free(const test_device *device, void *memory) {
    if (device->is_gpu)
        CUDA(cuMemFree, memory);
    else
        free(memory);
}

void test_device_copy(const test_device *device, void *to, const void *from, size_t bytes) {
    if (!device->is_gpu) {
        memcpy(to, from, bytes);
        return;
    }
    test_gpu_wait();
    CUDA(cuMemcpy, to, from, bytes);
    test_gpu_wait();
}

void test_device_fill(const test_device *device, void *to, unsigned char byte, size_t bytes) {
    if (!device->is_gpu) {
        memset(to, byte, bytes);
        return;
    }
    test_gpu_wait();
    CUDA(cuMemsetD8Async, to, byte, bytes, NULL);
    test_gpu_wait();
}
