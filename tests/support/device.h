/* A context and memory on the emulator or on a GPU, so that one test serves both. */
#ifndef TEST_DEVICE_H
#define TEST_DEVICE_H

#include "tests/support/harness.h"

typedef struct {
    const char *name, *arch; /* "cuda" and "sm_90" */
    bool is_gpu;
    shapecut_context *context;
} test_device;

/* "cpu", "cpu64", or "cuda", which skips the test without a GPU. Nothing is asked of shapecut yet. */
test_device *test_device_find(const char *name);

/* Also opens the context, which stays open until the test ends. */
test_device *test_device_open(const char *name);

/* Has the tool build a pack for the device, and adds it. The arguments are problems and options. */
void test_device_build(test_device *device, const char *const *arguments);
#define SPECIALISE(device, ...) test_device_build(device, (const char *const[]){__VA_ARGS__, NULL})

/* Aligned to 256 bytes. */
void *test_device_allocate(const test_device *device, size_t bytes);
void test_device_free(const test_device *device, void *memory);

/* Both wait for all the device's work, before and after. Either side of a copy may be the host's. */
void test_device_copy(const test_device *device, void *to, const void *from, size_t bytes);
void test_device_fill(const test_device *device, void *to, unsigned char byte, size_t bytes);

/* Defines suite::name on the emulator and gpu_suite::name on the GPU, with one body that sees `device`. */
#define DEVICE_TEST(suite, name)                     \
    static void suite##_##name(test_device *device); \
    Test(suite, name) {                              \
        suite##_##name(test_device_open("cpu"));     \
    }                                                \
    Test(gpu_##suite, name) {                        \
        suite##_##name(test_device_open("cuda"));    \
    }                                                \
    static void suite##_##name(test_device *device)

#endif
