/* usage: threads-under-tsan DEVICE PACK OVERRIDES
 *
 * Sixteen threads do all that the header calls thread-safe, on one context. The pack serves `linear` in f32.
 * With SHARE_THE_TENSOR set they also fill in one descriptor together, which is a race. */
#include <shapecut.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 16, ROUNDS = 4, N = 4, K = 8 };

#define PROBLEM "linear n=4 k=8 dtype=f32"

static char **arguments;
static shapecut_context *context;
static shapecut_plan *shared_plan;
static shapecut_graph *shared_graph;
static pthread_barrier_t together;
static const float weights[N][K] = {{1}, {2}, {3}, {4}};

static void insist(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "%s: %s\n", what, shapecut_last_error());
        _Exit(1);
    }
}

#define OK(call) insist((call) == SHAPECUT_OK, #call)

static int score_all_alike(void *, const char *, const shapecut_candidate *) {
    return 0;
}

static void launch(const shapecut_plan *plan, int number) {
    const float x[K] = {(float)number};
    float y[N] = {0};
    const char *kernel = NULL;
    const shapecut_linear_args args = {sizeof args, 1, x, weights, .y = y};
    OK(shapecut_linear(plan, &args, NULL));
    OK(shapecut_linear_kernel(plan, &args, &kernel));
    insist(*kernel && (strcmp(arguments[1], "cpu") != 0 || y[N - 1] == N * x[0]), "the product is wrong");
}

static void steer(int turn) {
    char *text = NULL;
    size_t bytes = 0;
    if (turn % 16 == 0)
        OK(shapecut_add_pack_file(context, arguments[2]));
    else if (turn % 16 == 1)
        OK(shapecut_load_overrides(context, arguments[3]));
    else if (turn % 4 == 2)
        OK(shapecut_set_oracle(context, turn % 8 == 2 ? score_all_alike : NULL, NULL));
    else if (turn % 4 == 3)
        OK(shapecut_flush_record());
    OK(shapecut_explain(context, PROBLEM, NULL, &text));
    OK(shapecut_format_bytes(context, "f32", K, &bytes));
    free(text);
}

/* Whether a plan comes before or after a reset is open, but it must be one or the other. */
static void plan_during_resets(int number) {
    shapecut_plan *plan = NULL;
    const shapecut_status status =
        number % 4 ? shapecut_plan_text(context, PROBLEM, &plan) : shapecut_reset_selection(context);
    insist(status == SHAPECUT_OK || status == SHAPECUT_ERROR_UNSUPPORTED, "planning during a reset");
    launch(plan ? plan : shared_plan, number);
    shapecut_plan_destroy(plan);
}

static void *work(void *argument) {
    static shapecut_tensor common = {.size = sizeof common};
    const int number = (int)(intptr_t)argument;
    pthread_barrier_wait(&together);
    if (getenv("SHARE_THE_TENSOR"))
        OK(shapecut_tensor_wrap(&common, NULL, "f32", 1, &(int64_t){N}));
    for (int round = 0; round < ROUNDS; round++) {
        shapecut_plan *plan = NULL;
        insist(shapecut_plan_text(context, "linear n=-1", &plan) == SHAPECUT_ERROR_INVALID, "n=-1");
        OK(shapecut_push_overrides("add: sum"));
        OK(shapecut_plan_text(context, PROBLEM, &plan));
        OK(shapecut_pop_overrides());
        steer(number + round);
        launch(plan, number);
        launch(shared_plan, number);
        OK(shapecut_graph_launch(shared_graph, NULL));
        shapecut_plan_destroy(plan);
    }
    pthread_barrier_wait(&together);
    plan_during_resets(number);
    return NULL;
}

static void record_shared_graph(void) {
    static float x[K], y[N];
    shapecut_tensor tensors[3] = {
        {.size = sizeof *tensors}, {.size = sizeof *tensors}, {.size = sizeof *tensors}};
    OK(shapecut_tensor_wrap(&tensors[0], x, "f32", 1, &(int64_t){K}));
    OK(shapecut_tensor_wrap(&tensors[1], (void *)weights, "f32", 2, (int64_t[]){N, K}));
    OK(shapecut_tensor_wrap(&tensors[2], y, "f32", 1, &(int64_t){N}));
    const shapecut_linear_node node = {sizeof node, &tensors[0], &tensors[1], .y = &tensors[2]};
    OK(shapecut_graph_create(context, &shared_graph));
    OK(shapecut_graph_linear(shared_graph, &node));
    OK(shapecut_graph_finish(shared_graph));
}

int main(int argc, char **argv) {
    insist(argc == 4, "three arguments are needed");
    arguments = argv;
    OK(shapecut_open(&(shapecut_options){sizeof(shapecut_options), argv[1], .no_builtin_pack = 1}, &context));
    OK(shapecut_add_pack_file(context, argv[2]));
    OK(shapecut_plan_text(context, PROBLEM, &shared_plan));
    record_shared_graph();
    OK(shapecut_add_pack_file(context, argv[2])); /* so that the threads have kernels to load */
    pthread_t threads[THREADS];
    pthread_barrier_init(&together, NULL, THREADS);
    for (intptr_t i = 0; i < THREADS; i++)
        insist(pthread_create(&threads[i], NULL, work, (void *)i) == 0, "starting a thread");
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    shapecut_graph_destroy(shared_graph);
    shapecut_plan_destroy(shared_plan);
    shapecut_close(context);
    return 0;
}
