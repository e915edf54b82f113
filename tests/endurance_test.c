/* Many threads, many launches and many contexts. */
#include "support/fake.h"
#include "support/gpu.h"

#include "files.h"

#include <malloc.h>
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

/* A leak grows in every quarter of the run, and by more than a byte for each turn. A driver's caches do not.
 */
static void expect_no_growth(void (*turn)(void *, int), void *state, int turns) {
    enum { QUARTERS = 4, HEAP_NOISE = 1024 }; /* malloc counts the blocks that it caches as in use */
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
    const int64_t allowed[] = {turns / QUARTERS > HEAP_NOISE ? turns / QUARTERS : HEAP_NOISE, 8, 8};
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

static void endure(workload work, const test_device *memory, int launches, int cycles) {
    work.options.size = sizeof work.options;
    work.options.no_builtin_pack = 1;
    char *operands = test_device_allocate(memory, 768);
    test_device_fill(memory, operands, 0, 768);
    work.args = (shapecut_linear_args){sizeof work.args, 1, operands, operands + 256, .y = operands + 512};
    expect_no_growth(cycle, &work, cycles);
    open_context(&work);
    ASSERT_OK(shapecut_plan_text(work.context, TEST_FAKE_PROBLEM, &work.plan));
    expect_no_growth(launch, &work, launches);
    test_device_fill(memory, operands, 0, 768); /* which waits */
    shapecut_plan_destroy(work.plan);
    shapecut_close(work.context);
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
