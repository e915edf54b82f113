/* Streams, graphs and threads on a GPU, in every format and family. */
#include "tests/support/gpu.h"
#include "tests/support/kernels.h"

#include <pthread.h>

static const test_shape usual = {.n = 256, .k = 1536, .batch = 4};

/* The tests share these, so that each is compiled once. */
static test_shapes every_kernel(const test_device *device, bool chained) {
    return test_every_kernel(device, test_gpu_small_shape(chained));
}

static void launch(const test_product *product, void *stream) {
    ASSERT_OK(shapecut_linear(product->plan, &product->args, stream));
}

static void download_and_verify(test_product *product) {
    test_matrix_download(&product->y);
    test_product_verify(product);
}

Test(gpu_streams, the_first_calls_of_a_process_are_captured) {
    test_device *device = test_device_find("cuda");
    test_product products[] = {
        test_product_make(device, usual),
        test_product_make(device, (test_shape){.n = 300, .k = 512, .batch = 40, .chained = true}),
    };
    void *stream = test_gpu_stream();
    test_gpu_capture(stream);
    ASSERT_OK(shapecut_open(NULL, &device->context));
    for (size_t i = 0; i < SC_COUNT(products); i++) {
        test_product_plan(&products[i]);
        launch(&products[i], stream);
    }
    void *graph = test_gpu_end_capture(stream);
    for (size_t i = 0; i < SC_COUNT(products); i++)
        test_matrix_randomise(&products[i].x, 1); /* so that only the replay can give the right answer */
    CUDA(cuGraphLaunch, graph, stream);
    for (size_t i = 0; i < SC_COUNT(products); i++) {
        download_and_verify(&products[i]);
        test_product_free(&products[i]);
    }
}

/* Each kernel is loaded during the capture, and replayed after its plan has gone and a pack has come. */
Test(gpu_streams, a_graph_captures_every_first_call_and_outlives_its_plans) {
    test_device *device = test_device_open("cuda");
    const test_shapes kernels = every_kernel(device, true);
    test_product *products = test_allocate(kernels.count, sizeof *products);
    for (size_t i = 0; i < kernels.count; i++)
        products[i] = test_product_make(device, kernels.items[i]);
    void *stream = test_gpu_stream();
    test_gpu_capture(stream);
    for (size_t i = 0; i < kernels.count; i++) {
        test_product_plan(&products[i]);
        cr_assert(test_product_has_its_kernel(&products[i]), "%s", test_product_kernel(&products[i]));
        launch(&products[i], stream);
    }
    void *graph = test_gpu_end_capture(stream);
    for (int replay = 0; replay < 2; replay++) {
        if (replay) {
            ASSERT_OK(shapecut_reset_selection(device->context));
            test_specialise(device, kernels);
        }
        for (size_t i = 0; i < kernels.count; i++) {
            test_product_plan(&products[i]); /* which destroys the plan before it */
            test_matrix_randomise(&products[i].x, 1);
        }
        CUDA(cuGraphLaunch, graph, stream);
        for (size_t i = 0; i < kernels.count; i++)
            download_and_verify(&products[i]);
    }
    for (size_t i = 0; i < kernels.count; i++)
        test_product_free(&products[i]);
}

Test(gpu_streams, a_launch_waits_its_turn_on_a_side_stream) {
    enum { SOME_2_MS = 4000000 };
    test_device *device = test_device_open("cuda");
    void *stream = test_gpu_stream();
    FOR_EACH_SHAPE(every_kernel(device, false)) {
        test_product product = test_product_on_its_kernel(device, *shape);
        test_matrix twos = test_matrix_make(device, shape->dtype, shape->batch, shape->k, (test_layout){0});
        test_matrix_fill(&twos, 2);
        test_gpu_late_copy(product.x.data, twos.data, (size_t)twos.rows * test_matrix_row_bytes(&twos),
                           SOME_2_MS, stream);
        launch(&product, stream);
        test_matrix_download(&product.x);
        test_matrix_assert_row(&product.x, shape->batch - 1, 2);
        download_and_verify(&product);
        test_matrix_free(&twos);
        test_product_free(&product);
    }
}

typedef struct {
    test_product *product;
    void *stream, *context_before, *context_after;
    const char *fault; /* assertions belong on the main thread */
} errand;

static void *plan_and_launch(void *argument) {
    errand *job = argument;
    test_product *product = job->product;
    if (job->context_before && test_cuda.cuCtxSetCurrent(job->context_before) != 0)
        job->fault = "cuCtxSetCurrent failed";
    else if (shapecut_plan_linear(product->device->context, &product->problem, &product->plan) !=
                 SHAPECUT_OK ||
             shapecut_linear(product->plan, &product->args, job->stream) != SHAPECUT_OK)
        job->fault = test_text("%s", shapecut_last_error());
    else if (test_cuda.cuCtxGetCurrent(&job->context_after) != 0)
        job->fault = "cuCtxGetCurrent failed";
    return NULL;
}

/* The first call is the main thread's, and leaves most kernels for the other threads to load. */
static void call_from_a_thread(test_device *device, void *context) {
    test_product_check(device, usual);
    void *const streams[] = {test_gpu_stream(), NULL};
    size_t turn = 0;
    FOR_EACH_SHAPE(every_kernel(device, false)) {
        test_product product = test_product_make(device, *shape);
        errand job = {&product, streams[turn++ % SC_COUNT(streams)], .context_before = context};
        pthread_t thread;
        test_prefer(device, shape);
        cr_assert_eq(pthread_create(&thread, NULL, plan_and_launch, &job), 0);
        pthread_join(thread, NULL);
        test_prefer(device, NULL);
        cr_assert_null(job.fault, "%s", job.fault);
        cr_assert_eq(job.context_after, context, "the thread's context was changed");
        cr_assert(test_product_has_its_kernel(&product), "%s", test_product_kernel(&product));
        download_and_verify(&product);
        test_product_free(&product);
    }
}

Test(gpu_streams, a_thread_with_no_context) {
    call_from_a_thread(test_device_open("cuda"), NULL);
}

Test(gpu_streams, a_thread_with_another_context) {
    test_device *device = test_device_open("cuda");
    void *other = NULL;
    CUDA(cuCtxCreate, &other, 0, 0);
    CUDA(cuCtxPopCurrent, &other);
    call_from_a_thread(device, other);
}

Test(gpu_streams, a_thread_on_another_device) {
    test_device *device = test_device_open("cuda");
    int count = 0;
    CUDA(cuDeviceGetCount, &count);
    if (count < 2)
        cr_skip_test("there is only one GPU");
    void *other = NULL;
    CUDA(cuDevicePrimaryCtxRetain, &other, 1);
    call_from_a_thread(device, other);
}

static void run_side_by_side(test_device *device, test_shape shape, void *const streams[2]) {
    enum { LAUNCHES = 50 };
    test_product products[] = {test_product_on_its_kernel(device, shape), test_product_make(device, shape)};
    void *graphs[2];
    products[1].plan = products[0].plan;
    for (int i = 0; i < 2 * LAUNCHES; i++)
        launch(&products[i % 2], streams[i % 2]);
    for (int side = 0; side < 2; side++) {
        download_and_verify(&products[side]);
        test_matrix_randomise(&products[side].x, 1);
        test_gpu_capture(streams[side]);
        for (int i = 0; i < LAUNCHES; i++)
            launch(&products[side], streams[side]);
        graphs[side] = test_gpu_end_capture(streams[side]);
    }
    for (int i = 0; i < 10; i++)
        CUDA(cuGraphLaunch, graphs[i % 2], streams[i % 2]);
    for (int side = 0; side < 2; side++) {
        download_and_verify(&products[side]);
        CUDA(cuGraphExecDestroy, graphs[side]);
    }
    products[1].plan = NULL;
    test_product_free(&products[0]);
    test_product_free(&products[1]);
}

/* The larger shapes fill the GPU, so that the two sides compete for it. */
Test(gpu_streams, one_plan_on_two_streams_and_in_two_graphs) {
    test_device *device = test_device_open("cuda");
    void *const streams[] = {test_gpu_stream(), test_gpu_stream()};
    for (int chained = 0; chained < 2; chained++) {
        FOR_EACH_SHAPE(every_kernel(device, chained))
            run_side_by_side(device, *shape, streams);
        FOR_EACH_SHAPE(
            test_every_kernel(device, (test_shape){1536, 1536, 8, .weights = "bf16", .chained = chained}))
            run_side_by_side(device, *shape, streams);
    }
}

/* Each layer reads what the one before it wrote, and overwrites what that one read. */
static void run_layers(const test_product *product, void *stream, bool one_at_a_time) {
    enum { LAYERS = 21 };
    shapecut_linear_args args = product->args;
    for (int layer = 0; layer < LAYERS; layer++) {
        args.x = layer % 2 ? product->y.data : product->x.data;
        args.y = layer % 2 ? product->x.data : product->y.data;
        ASSERT_OK(shapecut_linear(product->plan, &args, stream));
        if (one_at_a_time)
            test_gpu_wait();
    }
}

Test(gpu_streams, chained_layers_give_the_bits_of_separate_ones) {
    test_device *device = test_device_open("cuda");
    void *stream = test_gpu_stream();
    for (int64_t batch = 1; batch <= 64; batch *= 2) {
        test_product product = test_product_make(device, (test_shape){1536, 1536, batch, .chained = true});
        test_product_run(&product);
        test_product_verify(&product);
        run_layers(&product, stream, true);
        test_matrix_download(&product.y);
        const void *wanted = memcpy(test_allocate(product.y.bytes, 1), product.y.host, product.y.bytes);
        test_gpu_capture(stream);
        run_layers(&product, stream, false);
        void *graph = test_gpu_end_capture(stream);
        for (int i = 0; i < 50; i++) {
            test_device_copy(device, product.x.memory, product.x.host, product.x.bytes);
            CUDA(cuGraphLaunch, graph, stream);
            test_matrix_download(&product.y);
            cr_assert(memcmp(wanted, product.y.host, product.y.bytes) == 0, "%s",
                      test_product_kernel(&product));
        }
        test_product_free(&product);
    }
}
