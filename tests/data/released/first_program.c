/* A user's program, written against api-1/shapecut.h. It calls every function, and must keep working without
 * a change. Its arguments are a pack and a file of overrides. */
#include <shapecut.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition)
#define OK(call) expect((call) == SHAPECUT_OK, #call)

static shapecut_context *context;

static void expect(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "%s: %s\n", what, shapecut_last_error());
        exit(1);
    }
}

static int near(float got, float wanted) {
    return got > wanted - 1e-3F && got < wanted + 1e-3F;
}

/* The norm makes x (1, -1) and the gains (2, -3), so the gate is 40 and the other product 5. */
static const float x[2] = {7, -7}, gains[2] = {2, 3}, w[2] = {21, 1}, w_up[2] = {3, 1}, bias = 1, bias_up = 2;

static void multiply(void) {
    const shapecut_selection portable = {sizeof portable, SHAPECUT_PORTABLE, 0, NULL};
    const shapecut_linear_problem problem = {sizeof problem,   1,    2,    "f32", NULL,   NULL, 1,
                                             SHAPECUT_CHAINED, NULL, NULL, "rms", "silu", 1,    &portable};
    const float residual = 100;
    float y = 0;
    const shapecut_linear_args args = {sizeof args, 1,    x,     w,    &bias, &y,       2,    2,         1,
                                       sizeof w,    NULL, gains, 1e-9, w_up,  &bias_up, NULL, &residual, 1};
    shapecut_plan *plan = NULL;
    const char *kernel = NULL;
    OK(shapecut_plan_linear(context, &problem, &plan));
    OK(shapecut_linear_kernel(plan, &args, &kernel));
    OK(shapecut_linear(plan, &args, NULL));
    EXPECT(near(y, 300) && *kernel);
    EXPECT(shapecut_linear(plan, NULL, NULL) == SHAPECUT_ERROR_INVALID && *shapecut_last_error());
    shapecut_plan_destroy(plan);
}

static void gate(void) {
    const shapecut_glu_problem problem = {sizeof problem, 1, "f32", "gelu", SHAPECUT_PLAIN};
    const float t[2] = {3, 40}, y_grad = 2;
    float y = 0, grads[2] = {0, 0};
    const shapecut_glu_args forward = {sizeof forward, 1, t, t + 1, &y, 2, 2, 1};
    const shapecut_glu_backward_args backward = {sizeof backward, 1, t, t + 1, &y_grad, grads,
                                                 grads + 1,       2, 2, 1,     2,       2};
    shapecut_plan *plan = NULL;
    OK(shapecut_plan_glu(context, &problem, &plan));
    OK(shapecut_glu(plan, &forward, NULL));
    shapecut_plan_destroy(plan);
    OK(shapecut_plan_glu_backward(context, &problem, &plan));
    OK(shapecut_glu_backward(plan, &backward, NULL));
    shapecut_plan_destroy(plan);
    EXPECT(near(y, 120) && near(grads[0], 80) && near(grads[1], 6));
}

static void quantise(void) {
    enum { N = 16, K = 256, BYTES = N * K / 32 * 18 };
    static float values[N * K];
    static unsigned char native[BYTES], repacked[BYTES], restored[BYTES];
    const shapecut_convert_problem conversion = {sizeof conversion, K, "f32", "q4_0"};
    const shapecut_convert_args rows = {sizeof rows, N, values, native, K, K, sizeof values, BYTES};
    const shapecut_repack_problem repacking = {sizeof repacking, N, K, "q4_0"};
    const shapecut_repack_args there = {sizeof there, native, repacked, BYTES, BYTES};
    const shapecut_repack_args back = {sizeof back, repacked, restored, BYTES, BYTES};
    shapecut_plan *plan = NULL;
    size_t bytes = 0;
    values[0] = -8;
    OK(shapecut_format_bytes(context, "q4_0", (int64_t)N * K, &bytes));
    OK(shapecut_plan_convert(context, &conversion, &plan));
    OK(shapecut_convert(plan, &rows, NULL));
    shapecut_plan_destroy(plan);
    OK(shapecut_plan_repack(context, &repacking, &plan));
    OK(shapecut_repack(plan, &there, NULL));
    OK(shapecut_restore(plan, &back, NULL));
    shapecut_plan_destroy(plan);
    EXPECT(bytes == BYTES && memcmp(native, "\x00\x3c\x80", 3) == 0 && memcmp(native, restored, BYTES) == 0);
}

static shapecut_tensor wrap(const float *data, int64_t dims, int64_t length) {
    const int64_t shape[2] = {1, length};
    shapecut_tensor tensor = {.size = sizeof tensor};
    OK(shapecut_tensor_wrap(&tensor, (void *)data, "f32", dims, shape + 2 - dims));
    return tensor;
}

static void record(void) {
    float result = 0, other = 0;
    const shapecut_tensor in = wrap(x, 1, 2), first = wrap(w, 2, 2), second = wrap(w_up, 2, 2),
                          norm = wrap(gains, 1, 2), one = wrap(&bias, 1, 1), two = wrap(&bias_up, 1, 1),
                          spare = wrap(&other, 1, 1);
    shapecut_tensor y = {.size = sizeof y};
    const shapecut_linear_node node = {sizeof node, &in,  &first, &y,   &one, NULL,  &norm,  &two,
                                       &second,     &two, NULL,   NULL, NULL, "rms", "silu", 1e-9};
    shapecut_graph *graph = NULL;
    OK(shapecut_tensor_allocate(context, &y, "f32", 1, one.shape));
    OK(shapecut_graph_create(context, &graph));
    OK(shapecut_graph_linear(graph, &node));
    OK(shapecut_graph_glu(graph, "silu", &two, &y, &y));
    OK(shapecut_graph_add(graph, &y, &one, &y));
    OK(shapecut_graph_copy(graph, &y, &spare));
    OK(shapecut_graph_finish(graph));
    OK(shapecut_graph_launch(graph, NULL));
    EXPECT(near(other, 405) && strstr(shapecut_graph_describe(graph), "glu=silu"));
    shapecut_graph_destroy(graph);
    OK(shapecut_tensor_upload(context, &y, x, sizeof *x, NULL));
    OK(shapecut_copy(context, &two, &spare, NULL));
    OK(shapecut_add(context, &y, &spare, &y, NULL));
    OK(shapecut_tensor_download(context, &y, &result, sizeof result, NULL));
    shapecut_tensor_free(context, &y);
    EXPECT(result == 9);
}

static int count_generals(void *count, const char *problem, const shapecut_candidate *candidate) {
    *(int *)count +=
        *problem && candidate->size >= sizeof *candidate && strcmp(candidate->tier, "general") == 0;
    return 0;
}

static void steer(const char *pack, const char *overrides) {
    static const char problem[] = "linear n=8 k=8 dtype=f32";
    const shapecut_selection tuned = {sizeof tuned, SHAPECUT_FASTEST, 1, NULL};
    shapecut_plan *plan = NULL;
    char *text = NULL;
    int generals = 0;
    OK(shapecut_add_pack_file(context, pack));
    EXPECT(shapecut_add_pack(context, problem, sizeof problem) == SHAPECUT_ERROR_PACK);
    OK(shapecut_load_overrides(context, overrides));
    OK(shapecut_set_oracle(context, count_generals, &generals));
    OK(shapecut_explain(context, problem, NULL, &text));
    EXPECT(generals && *text);
    free(text);
    EXPECT(shapecut_plan_text_with(context, problem, &tuned, &plan) == SHAPECUT_ERROR_UNSUPPORTED);
    OK(shapecut_push_overrides("linear: none_such"));
    EXPECT(shapecut_plan_text(context, problem, &plan) == SHAPECUT_ERROR_UNSUPPORTED);
    OK(shapecut_pop_overrides());
    OK(shapecut_reset_selection(context));
    OK(shapecut_flush_record());
}

int main(int argc, char **argv) {
    const shapecut_options options = {sizeof options, "cpu", 0, SHAPECUT_DEFAULT_OBJECTIVE};
    EXPECT(argc == 3 && shapecut_api_version() >= SHAPECUT_API_VERSION && *shapecut_version());
    OK(shapecut_open(&options, &context));
    multiply();
    gate();
    quantise();
    record();
    steer(argv[1], argv[2]);
    puts(shapecut_device_name(context));
    shapecut_close(context);
    return 0;
}
