/* Packs whose kernels are only names, and devices that only note what they are asked to launch. With them the
 * runtime's choices can be tested for GPUs that this machine lacks. */
#ifndef TEST_FAKE_H
#define TEST_FAKE_H

#include "tests/support/harness.h"

#include "gen/support/buffer.h"
#include "runtime/drivers/driver.h"
#include "tests/fixtures/fakes/fake_driver.h"

typedef struct {
    const char *name; /* stands for the variant */
    const char *problem, *arch;
    sc_origin origin;
    const char *device; /* if tuned */
    uint32_t sm_count, bandwidth_gbs, shared_bytes;
    bool waits;
    struct {
        const char *value;
        uint64_t least, most, multiple;
    } guard; /* unless its `multiple` is 0; a specialised rule also takes no more than its batch */
    const char *tags;
    uint64_t nanoseconds;
} test_rule;

/* A pack that knows bf16 and f32. The list ends with a rule that has no name. */
sc_buffer test_fake_pack(const test_rule *rules);
void test_add_fake_pack(shapecut_context *context, const test_rule *rules);

/* With no pack, 132 SMs, 3,000 GB/s and 99 KB of shared memory. It stays open until the test ends. */
shapecut_context *test_fake_device(const char *name, const char *arch);

typedef struct {
    size_t loads, launches;
    bool early;         /* of the latest launch */
    bool refuses_loads; /* set by the test */
} test_fake_driver;

extern test_fake_driver test_fake;

/* From now on this process and those that it starts see the driver of tests/fixtures/fakes for "cuda" or
 * "hip". */
fake_driver_state *test_use_fake_driver(const char *vendor);

/* One of that driver's functions, to be called as a program would. */
void *test_fake_function(const char *name);

/* A file whose one kernel serves TEST_FAKE_PROBLEM on the fake NVIDIA GPUs. */
const char *test_fake_cuda_pack(void);
#define TEST_FAKE_PROBLEM "linear n=4 k=8 dtype=f32"

#endif
