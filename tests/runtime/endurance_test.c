/* Many threads, many launches and many contexts. */
#include "tests/support/fake.h"
#include "tests/support/gpu.h"

#include "gen/support/files.h"
#include "runtime/plan/plan.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef SC_SANITIZING_COMPILER
size_t heap_bytes(void) __asm__("__sanitizer_get_current_allocated_bytes");
#else
static size_t heap_bytes(void) {
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}
#endif

static size_t lines_in(const char *path) {
    sc_buffer text = {0};
    ASSERT_OK(sc_file_read(path, SIZE_MAX, &text));
    const size_t lines = test_count(text.data, "\n");
    sc_buffer_free(&text);
    return lines;
}

static size_t entries_in(const char *folder) {
    sc_strings names = {0};
    ASSERT_OK(sc_folder_list(folder, &names));
    const size_t count = names.count;
    sc_strings_free(&names);
    return count;
}

enum { QUARTERS = 4 };

/* A leak grows in every quarter of the run, and by more than a byte for each turn. A driver's caches do not.
 * `drivers_bytes` is what the driver's own calls add to the heap in a quarter, without us. */
static void expect_no_growth(void (*turn)(void *, int), void *state, int turns, int64_t drivers_bytes) {
    enum { HEAP_NOISE = 1024 }; /* malloc counts the blocks that it caches as in use */
    static const char *const names[] = {"bytes of heap", "mappings", "open files"};
    int64_t before[SC_COUNT(names)] = {0}, least[] = {INT64_MAX, INT64_MAX, INT64_MAX};
    for (int quarter = 0; quarter < QUARTERS; quarter++) {
        for (int i = 0; i < turns / QUARTERS; i++)
            turn(state, i);
        const size_t heap = heap_bytes();
        const size_t now[] = {heap, lines_in("/proc/self/maps"), entries_in("/proc/self/fd")};
        for (size_t i = 0; i < SC_COUNT(names); i++) {
            const int64_t grown = (int64_t)now[i] - before[i];
            least[i] = grown < least[i] ? grown : least[i];
            before[i] = (int64_t)now[i];
        }
    }
    const int64_t allowed[] = {
        drivers_bytes + (turns / QUARTERS > HEAP_NOISE ? turns / QUARTERS : HEAP_NOISE), 8, 8};
    for (size_t i = 0; i < SC_COUNT(names); i++)
        cr_expect_lt(least[i], allowed[i], "every quarter added %lld %s or more", (long long)least[i],
                     names[i]);
}

typedef struct {
    shapecut_options options;
    const char *pack;
    shapecut_context *context;
    shapecut_plan *plan;
    shapecut_linear_args args;
    int launch_every; /* cycles */
    bool waits;
} workload;

static void open_context(workload *work) {
    ASSERT_OK(shapecut_open(&work->options, &work->context));
    ASSERT_OK(shapecut_add_pack_file(work->context, work->pack));
}

static void launch(void *state, int) {
    const workload *work = state;
    ASSERT_OK(shapecut_linear(work->plan, &work->args, NULL));
}

static void cycle(void *state, int turn) {
    workload *work = state;
    open_context(work);
    if (turn % work->launch_every == 0) {
        ASSERT_OK(shapecut_plan_text(work->context, TEST_FAKE_PROBLEM, &work->plan));
        launch(work, turn);
        if (work->waits)
            test_gpu_wait();
        shapecut_plan_destroy(work->plan);
    }
    shapecut_close(work->context);
}

static void load_and_unload(const shapecut_plan *plan) {
    for (size_t i = 0; i < plan->attempt_count; i++) {
        const sc_kernel *kernel = plan->attempts[i].kernel;
        void *module = NULL, *function = NULL;
        CUDA(cuModuleLoadData, &module, kernel->expanded ? kernel->expanded : kernel->binary->data);
        CUDA(cuModuleGetFunction, &function, module, kernel->rule->entry);
        CUDA(cuFuncSetAttribute, function, SC_CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES,
             (int)kernel->rule->launch.shared_bytes);
        test_gpu_wait();
        CUDA(cuModuleUnload, module);
    }
}

/* What a quarter's loads of the plan's kernels leave on the heap when the test makes them itself. */
static int64_t growth_in_the_driver(const workload *work, int cycles) {
    int64_t before = 0;
    for (int quarter = 0; quarter < QUARTERS; quarter++) {
        before = quarter == 1 ? (int64_t)heap_bytes() : before;
        for (int i = 0; i < cycles / QUARTERS; i += work->launch_every)
            load_and_unload(work->plan);
    }
    const int64_t grown = ((int64_t)heap_bytes() - before) / (QUARTERS - 1);
    fprintf(stderr, "%d loads of %zu kernels leave %lld bytes in the driver\n",
            cycles / QUARTERS / work->launch_every, work->plan->attempt_count, (long long)grown);
    return grown > 0 ? grown : 0;
}

static void endure(workload work, const test_device *memory, int launches, int cycles) {
    work.options.size = sizeof work.options;
    work.options.no_builtin_pack = 1;
    char *operands = test_device_allocate(memory, 768);
    test_device_fill(memory, operands, 0, 768);
    work.args = (shapecut_linear_args){sizeof work.args, 1, operands, operands + 256, .y = operands + 512};
    open_context(&work);
    ASSERT_OK(shapecut_plan_text(work.context, TEST_FAKE_PROBLEM, &work.plan));
    const int64_t drivers_bytes = work.waits ? growth_in_the_driver(&work, cycles) : 0;
    expect_no_growth(launch, &work, launches, 0);
    test_device_fill(memory, operands, 0, 768); /* which waits */
    shapecut_plan_destroy(work.plan);
    shapecut_close(work.context);
    expect_no_growth(cycle, &work, cycles, drivers_bytes);
    test_device_free(memory, operands);
}

Test(endurance, a_million_launches_and_10000_contexts_on_the_cuda_back_end) {
    const fake_driver_state *driver = test_use_fake_driver("cuda");
    endure((workload){.options.device = "cuda", .pack = test_fake_cuda_pack(), .launch_every = 1},
           test_device_find("cpu"), 1000000, 10000);
    cr_expect_eq(driver->held, 0);
}

/* Loading kernels is what takes the time, so only some of the contexts do. */
DEVICE_TEST(endurance, launches_and_contexts_do_not_grow_memory) {
    const bool whole = device->is_gpu || getenv("TEST_THOROUGH");
    SPECIALISE(device, TEST_FAKE_PROBLEM);
    endure((workload){.options.device = device->name,
                      .pack = test_scratch("specialised.pack"),
                      .launch_every = whole ? 25 : 5,
                      .waits = device->is_gpu},
           device, whole ? 1000000 : 1000, whole ? 10000 : 200);
}

#ifndef SC_SANITIZING_COMPILER /* the two sanitizers exclude one another */

static test_result run_threads(const char *device, const char *pack) {
    const char *program = test_path("bin/threads-under-tsan");
    if (access(program, X_OK) != 0)
        cr_skip_test("the compiler has no ThreadSanitizer");
    setenv("SHAPECUT_RECORD", test_scratch("met.csv"), 1);
    const test_result result = RUN(program, device, pack, test_write("overrides", "glu: gate"));
    if (strstr(result.err, "unexpected memory mapping"))
        cr_skip_test("ThreadSanitizer does not work with this kernel's address space");
    return result;
}

/* The emulator runs one kernel at a time, and its lock could hide a race, so the CUDA back end is tried too.
 */
Test(endurance, sixteen_threads_share_a_context_without_a_race) {
    SPECIALISE(test_device_open("cpu"), TEST_FAKE_PROBLEM);
    cr_expect_str_eq(ASSERT_EXIT(run_threads("cpu", test_scratch("specialised.pack")), 0, "").err, "");
    test_use_fake_driver("cuda");
    cr_expect_str_eq(ASSERT_EXIT(run_threads("cuda", test_fake_cuda_pack()), 0, "").err, "");
}

Test(endurance, a_race_inside_the_library_would_be_seen) {
    enum { TSAN_EXIT_CODE = 66 };
    test_use_fake_driver("cuda");
    setenv("SHARE_THE_TENSOR", "1", 1);
    ASSERT_EXIT(run_threads("cuda", test_fake_cuda_pack()), TSAN_EXIT_CODE, "shapecut_tensor_wrap");
}

#endif
