/* Each allocation and each call of a driver fails in turn, and what the drivers' rules ask of the library. */
#include "tests/support/counter.h"
#include "tests/support/fake.h"
#include "tests/support/gpu.h"

#include "runtime/plan/context.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

/* ---- cmake/runtime_tests.cmake has the linker send the executable's allocations through these ---- */

static _Thread_local struct {
    int failing; /* if not 0, the allocation of this number from now */
    size_t made;
} allocations;

static bool runs_out(void) {
    allocations.made++;
    const bool fails = allocations.failing == 1;
    allocations.failing -= allocations.failing > 0;
    if (fails)
        errno = ENOMEM;
    return fails;
}

/* NOLINTBEGIN(misc-use-internal-linkage, bugprone-macro-parentheses) */
#define WRAP(result, name, parameters, arguments, failure)   \
    result real_##name parameters __asm__("__real_" #name);  \
    result wrap_##name parameters __asm__("__wrap_" #name);  \
    result wrap_##name parameters {                          \
        return runs_out() ? failure : real_##name arguments; \
    }

WRAP(void *, malloc, (size_t size), (size), NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), NULL)
WRAP(void *, reallocarray, (void *old, size_t count, size_t size), (old, count, size), NULL)
WRAP(char *, strdup, (const char *text), (text), NULL)
WRAP(FILE *, open_memstream, (char **text, size_t *size), (text, size), NULL)
WRAP(int, posix_memalign, (void **memory, size_t unit, size_t size), (memory, unit, size), ENOMEM)
WRAP(void *, mmap, (void *at, size_t size, int access, int flags, int file, off_t offset),
     (at, size, access, flags, file, offset), MAP_FAILED)

int wrap_asprintf(char **text, const char *format, ...) __asm__("__wrap_asprintf");
int wrap_asprintf(char **text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const int length = runs_out() ? -1 : vasprintf(text, format, args);
    va_end(args);
    return length;
}
/* NOLINTEND(misc-use-internal-linkage, bugprone-macro-parentheses) */

/* ---- The life of a context ---- */

typedef struct {
    const char *device, *pack, *overrides;
    bool computes;
    shapecut_status expected; /* of the call that fails */
    int failures;
    shapecut_context *context;
    shapecut_tensor x, w, y;
} life;

/* A call that fails must say why, and succeed when it is made again. */
#define STEP(run, call)                                                                                      \
    do {                                                                                                     \
        const shapecut_status first = (call);                                                                \
        if (first != SHAPECUT_OK) {                                                                          \
            ASSERT_FAILS(first, (run)->expected, (run)->expected == SHAPECUT_ERROR_DRIVER ? " error " : ""); \
            (run)->failures++;                                                                               \
            ASSERT_OK(call);                                                                                 \
        }                                                                                                    \
    } while (0)

static void begin_life(life *run) {
    const shapecut_options options = {sizeof options, run->device, .no_builtin_pack = 1};
    STEP(run, shapecut_open(&options, &run->context));
    STEP(run, shapecut_add_pack_file(run->context, run->pack));
    STEP(run, shapecut_load_overrides(run->context, run->overrides));
    shapecut_tensor *const tensors[] = {&run->x, &run->w, &run->y};
    static const int64_t shapes[][2] = {{2, 8}, {4, 8}, {2, 4}};
    float threes[32];
    for (size_t i = 0; i < SC_COUNT(threes); i++)
        threes[i] = 3;
    for (size_t i = 0; i < SC_COUNT(tensors); i++) {
        const size_t bytes = (size_t)(shapes[i][0] * shapes[i][1]) * sizeof(float);
        tensors[i]->size = sizeof *tensors[i];
        STEP(run, shapecut_tensor_allocate(run->context, tensors[i], "f32", 2, shapes[i]));
        STEP(run, shapecut_tensor_upload(run->context, tensors[i], threes, bytes, NULL));
    }
}

static void end_life(life *run) {
    shapecut_tensor_free(run->context, &run->x);
    shapecut_tensor_free(run->context, &run->w);
    shapecut_tensor_free(run->context, &run->y);
    shapecut_close(run->context);
}

static shapecut_linear_args arguments_of(const life *run) {
    return (shapecut_linear_args){sizeof(shapecut_linear_args), 2, run->x.data, run->w.data,
                                  .y = run->y.data};
}

static void use_a_plan(life *run) {
    shapecut_plan *plan = NULL;
    char *text = NULL;
    float y[8] = {0};
    const shapecut_linear_args args = arguments_of(run);
    STEP(run, shapecut_push_overrides("glu: gate"));
    STEP(run, shapecut_plan_text(run->context, TEST_FAKE_PROBLEM, &plan));
    STEP(run, shapecut_pop_overrides());
    STEP(run, shapecut_explain(run->context, TEST_FAKE_PROBLEM, NULL, &text));
    if (strstr(text, "chosen     none"))
        cr_assert_fail("the explanation is wrong:\n%s", text);
    STEP(run, shapecut_linear(plan, &args, NULL));
    STEP(run, shapecut_tensor_download(run->context, &run->y, y, sizeof y, NULL));
    if (run->computes && (y[0] != 72 || y[7] != 72))
        cr_assert_fail("y is %g to %g", y[0], y[7]);
    free(text);
    shapecut_plan_destroy(plan);
}

static shapecut_graph *record_a_graph(life *run) {
    shapecut_graph *graph = NULL;
    const shapecut_linear_node node = {sizeof node, &run->x, &run->w, .y = &run->y};
    STEP(run, shapecut_graph_create(run->context, &graph));
    STEP(run, shapecut_graph_linear(graph, &node));
    STEP(run, shapecut_graph_linear(graph, &node));
    STEP(run, shapecut_graph_finish(graph));
    if (test_count(shapecut_graph_describe(graph), "\n") != 2)
        cr_assert_fail("the graph holds:\n%s", shapecut_graph_describe(graph));
    return graph;
}

static life life_on(const char *device) {
    life run = {device, .overrides = test_write("overrides", "add: sum"),
                .computes = !strstr(device, "cuda")};
    run.pack = run.computes ? test_scratch("small.pack") : test_fake_cuda_pack();
    if (run.computes)
        TOOL_OK("build", TEST_FAKE_PROBLEM, "--arch", strcmp(device, "cpu") == 0 ? "cpu" : "cpu64", "-o",
                run.pack);
    return run;
}

/* Lives once for each number that `countdown` can start from and still reach 0. Leaks are for LeakSanitizer
 * to find, and for `driver`, which may be NULL. */
static void fail_each_in_turn(life run, int *countdown, const fake_driver_state *driver) {
    for (int number = 1, left = 0; !left; number++) {
        *countdown = number;
        begin_life(&run);
        use_a_plan(&run);
        shapecut_graph *graph = record_a_graph(&run);
        STEP(&run, shapecut_graph_launch(graph, NULL));
        left = *countdown;
        *countdown = 0;
        shapecut_graph_destroy(graph);
        end_life(&run);
        cr_assert_eq(run.failures, number - (left != 0), "failure %d went unreported", number);
        cr_assert(!driver || (!driver->held && !driver->spoilt_captures), "after failure %d", number);
    }
    cr_expect_gt(run.failures, 20);
}

Test(failures, any_allocation_may_fail) {
    life run = life_on("cpu");
    run.expected = SHAPECUT_ERROR_NO_MEMORY;
    fail_each_in_turn(run, &allocations.failing, NULL);
    const fake_driver_state *driver = test_use_fake_driver("cuda");
    run = life_on("cuda");
    run.expected = SHAPECUT_ERROR_NO_MEMORY;
    fail_each_in_turn(run, &allocations.failing, driver);
}

/* The thread's state, as the fake driver's function of this name tells it. */
static intptr_t ask(const char *name) {
    int (*function)(void *) = NULL;
    intptr_t answer = 0;
    *(void **)&function = test_fake_function(name);
    cr_assert_eq(function(&answer), 0);
    return answer;
}

Test(failures, any_call_of_cuda_may_fail) {
    fake_driver_state *driver = test_use_fake_driver("cuda");
    life run = life_on("cuda:1");
    run.expected = SHAPECUT_ERROR_DRIVER;
    driver->error = 999;
    fail_each_in_turn(run, &driver->failing_call, driver);
    cr_expect_eq(ask("cuCtxGetCurrent"), 0);
    cr_expect_eq(ask("cuThreadExchangeStreamCaptureMode"), 0);
}

Test(failures, any_call_of_hip_may_fail) {
    fake_driver_state *driver = test_use_fake_driver("hip");
    life run = life_on("hip:1");
    run.expected = SHAPECUT_ERROR_NO_MEMORY;
    driver->error = 2;
    fail_each_in_turn(run, &driver->failing_call, driver);
    cr_expect_eq(driver->last_error, 0, "the caller's next check would find our error");
    cr_expect_eq(ask("hipGetDevice"), 0);
    cr_expect_eq(ask("hipThreadExchangeStreamCaptureMode"), 0);
}

Test(failures, a_lost_device_says_so_at_every_call_and_can_be_closed) {
    fake_driver_state *driver = test_use_fake_driver("cuda");
    life run = life_on("cuda");
    shapecut_plan *plan = NULL;
    begin_life(&run);
    ASSERT_OK(shapecut_plan_text(run.context, TEST_FAKE_PROBLEM, &plan));
    const shapecut_linear_args args = arguments_of(&run);
    float y[8];
    driver->failing_call = driver->keeps_failing = true;
    driver->error = 700;
    ASSERT_FAILS(shapecut_linear(plan, &args, NULL), SHAPECUT_ERROR_DEVICE_LOST, "can no longer use the GPU");
    ASSERT_FAILS(shapecut_tensor_download(run.context, &run.y, y, sizeof y, NULL), SHAPECUT_ERROR_DEVICE_LOST,
                 "(CUDA error 700)");
    driver->error = 709;
    ASSERT_FAILS(shapecut_linear(plan, &args, NULL), SHAPECUT_ERROR_DEVICE_LOST, "is gone");
    shapecut_plan_destroy(plan);
    end_life(&run);
}

DEVICE_TEST(failures, a_tensor_too_large_for_the_device_is_refused_and_the_context_still_works) {
    shapecut_tensor tensor = {.size = sizeof tensor};
    const int64_t a_petabyte[] = {1 << 24, 1 << 24};
    allocations.failing = !device->is_gpu; /* a sanitizer would end the process instead */
    ASSERT_FAILS(shapecut_tensor_allocate(device->context, &tensor, "f32", 2, a_petabyte),
                 SHAPECUT_ERROR_NO_MEMORY, "memory");
    cr_expect_null(tensor.data);
    test_product_check(device, (test_shape){20, 64, .batch = 3});
}

Test(failures, a_launch_allocates_nothing) {
    const fake_driver_state *driver = test_use_fake_driver("cuda");
    static const char *const devices[] = {"cpu", "cuda"};
    for (size_t i = 0; i < SC_COUNT(devices); i++) {
        life run = life_on(devices[i]);
        shapecut_plan *plan = NULL;
        begin_life(&run);
        shapecut_graph *graph = record_a_graph(&run);
        ASSERT_OK(shapecut_plan_text(run.context, TEST_FAKE_PROBLEM, &plan));
        const shapecut_linear_args args = arguments_of(&run);
        const size_t made = allocations.made;
        const int held = driver->held;
        ASSERT_OK(shapecut_linear(plan, &args, NULL));
        ASSERT_OK(shapecut_graph_launch(graph, NULL));
        cr_expect(made && allocations.made == made && driver->held == held);
        shapecut_plan_destroy(plan);
        shapecut_graph_destroy(graph);
        end_life(&run);
    }
}

/* ---- Steps ---- */

Test(failures, any_allocation_of_a_step_may_fail) {
    const shapecut_step_options options = {sizeof options, .program = test_counter_program(""), .context = 8};
    life run = {.context = test_device_open("cpu")->context, .expected = SHAPECUT_ERROR_NO_MEMORY};
    shapecut_sequence sequence = test_counter_request(2, 1);
    shapecut_tensor sources[COUNTER_SOURCES];
    for (size_t i = 0; i < COUNTER_SOURCES; i++) {
        const test_counter_source source = test_counter_source_at(i);
        sources[i].size = sizeof sources[i];
        ASSERT_OK(shapecut_tensor_wrap(&sources[i], source.values, "f32", 2, source.shape));
    }
    for (int number = 0, left = 0; !left; number++) { /* the first life loads the kernels */
        shapecut_step *step = NULL;
        allocations.failing = number;
        STEP(&run, shapecut_step_create(run.context, &options, &step));
        STEP(&run, shapecut_step_allocate(step));
        for (size_t i = 0; i < COUNTER_SOURCES; i++)
            STEP(&run, shapecut_step_load(step, i, &sources[i], SHAPECUT_HOST_MEMORY, NULL));
        STEP(&run, shapecut_step_generate(step, &sequence, 1, NULL, NULL));
        left = allocations.failing;
        allocations.failing = 0;
        shapecut_step_destroy(step);
        test_counter_expect(&sequence, 1);
        cr_assert_eq(run.failures, number - (left != 0), "failure %d went unreported", number);
    }
    cr_expect_gt(run.failures, 20);
}

DEVICE_TEST(failures, a_device_without_room_for_a_step_says_what_takes_it) {
    shapecut_step *step =
        test_counter_create(device, (shapecut_step_options){.pages = 1 << 30, .page_size = 1 << 10});
    allocations.failing = !device->is_gpu;
    ASSERT_FAILS(shapecut_step_allocate(step), SHAPECUT_ERROR_NO_MEMORY,
                 "of which the weights take 1536 and the caches 70368744177664");
    shapecut_step_destroy(step);
}

/* The allocations that it takes to record so many ops, each of which adds 1 to a sum. */
static size_t record_and_run_sums(const test_device *device, int count) {
    sc_buffer program = {0};
    sc_buffer_printf(&program, "step sums; version 1; vocabulary 1; positions 1\n"
                               "constant one; type f32; dim 1; dim 1; values 1\n"
                               "activation sum0; type f32; dim 1; dim 1\n");
    for (int i = 1; i <= count; i++)
        sc_buffer_printf(
            &program,
            "activation sum%d; type f32; dim 1; dim 1\nop add; part body; x sum%d; addend one; y sum%d\n", i,
            i - 1, i);
    shapecut_step *step =
        test_counter_create(device, (shapecut_step_options){.program = test_keep(program.data)});
    shapecut_graph *graph = NULL;
    ASSERT_OK(shapecut_step_allocate(step));
    ASSERT_OK(shapecut_graph_create(device->context, &graph));
    const size_t before = allocations.made;
    ASSERT_OK(shapecut_step_record(step, "body", 1, 1, graph));
    const size_t made = allocations.made - before;
    ASSERT_OK(shapecut_graph_finish(graph));
    ASSERT_OK(shapecut_graph_launch(graph, NULL));
    shapecut_tensor last = {.size = sizeof last};
    float sum = 0;
    ASSERT_OK(shapecut_step_tensor(step, test_text("sum%d", count), &last));
    test_device_copy(device, &sum, last.data, sizeof sum);
    cr_expect_eq(sum, (float)count);
    shapecut_graph_destroy(graph);
    shapecut_step_destroy(step);
    return made;
}

DEVICE_TEST(failures, a_deep_steps_ops_share_their_plans) {
    record_and_run_sums(device, 2); /* loads the kernels */
    const size_t few = record_and_run_sums(device, 1000), many = record_and_run_sums(device, 16000);
    cr_expect_leq(many - few, 3UL * 15000, "%zu allocations, and then %zu", few, many);
}

/* ---- The drivers' rules ---- */

static void live_during_a_capture(const char *vendor) {
    const fake_driver_state *driver = test_use_fake_driver(vendor);
    life outer = life_on(vendor), inner = outer;
    begin_life(&outer);
    const sc_device *gpu = &outer.context->device;
    void *stream = NULL, *captured = NULL;
    float y[8];
    ASSERT_OK(gpu->driver->stream_create(gpu, &stream));
    ASSERT_OK(gpu->driver->capture_begin(gpu, stream));
    ASSERT_FAILS(shapecut_tensor_download(outer.context, &outer.y, y, sizeof y, stream),
                 SHAPECUT_ERROR_INVALID, "cannot be captured");
    begin_life(&inner);
    use_a_plan(&inner);
    shapecut_graph_destroy(record_a_graph(&inner));
    end_life(&inner);
    ASSERT_OK(gpu->driver->capture_end(gpu, stream, &captured));
    gpu->driver->graph_destroy(gpu, captured);
    gpu->driver->stream_destroy(gpu, stream);
    end_life(&outer);
    cr_expect(!driver->spoilt_captures && !driver->held);
}

Test(driver_rules, no_call_spoils_the_capture_of_a_cuda_stream) {
    live_during_a_capture("cuda");
}

Test(driver_rules, no_call_spoils_the_capture_of_a_hip_stream) {
    live_during_a_capture("hip");
}

Test(driver_rules, a_caller_with_a_context_of_its_own_is_not_given_a_primary_one) {
    const fake_driver_state *driver = test_use_fake_driver("cuda");
    int (*push)(int *) = NULL, on_device_2 = 2;
    *(void **)&push = test_fake_function("cuCtxPushCurrent_v2");
    cr_assert_eq(push(&on_device_2), 0);
    life run = life_on("cuda");
    begin_life(&run);
    use_a_plan(&run);
    cr_expect_eq(run.context->device.index, 2);
    end_life(&run);
    cr_expect_eq(driver->contexts_created, 0);
    cr_expect_eq(ask("cuCtxGetCurrent"), (intptr_t)&on_device_2);
}

/* As when Python collects a tensor while PyTorch is capturing. */
Test(gpu_driver_rules, tensors_and_contexts_come_and_go_during_a_capture) {
    test_device *device = test_device_open("cuda"), *other = test_device_open("cuda");
    test_product product = test_product_make(device, test_gpu_small_shape(false));
    test_product_check(other, product.shape);
    test_product_plan(&product);
    void *stream = test_gpu_stream(), *side = test_gpu_stream();
    shapecut_tensor tensor = {.size = sizeof tensor};
    const float one = 1;
    test_gpu_capture(stream);
    ASSERT_OK(shapecut_tensor_allocate(device->context, &tensor, "f32", 1, &(int64_t){1}));
    ASSERT_OK(shapecut_tensor_upload(device->context, &tensor, &one, sizeof one, side));
    ASSERT_FAILS(shapecut_tensor_upload(device->context, &tensor, &one, sizeof one, stream),
                 SHAPECUT_ERROR_INVALID, "cannot be captured");
    ASSERT_OK(shapecut_linear(product.plan, &product.args, stream));
    shapecut_tensor_free(device->context, &tensor);
    ASSERT_OK(shapecut_linear(product.plan, &product.args, stream));
    shapecut_close(other->context);
    ASSERT_OK(shapecut_linear(product.plan, &product.args, stream));
    CUDA(cuGraphLaunch, test_gpu_end_capture(stream), stream);
    test_matrix_download(&product.y);
    test_product_verify(&product);
    test_product_free(&product);
}

Test(gpu_driver_rules, a_context_of_the_callers_own_is_joined) {
    test_device *device = test_device_find("cuda");
    void *own = NULL;
    CUDA(cuCtxCreate, &own, 0, 0);
    ASSERT_OK(shapecut_open(NULL, &device->context));
    test_product_check(device, test_gpu_small_shape(false));
    shapecut_close(device->context);
}
