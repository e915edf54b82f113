/* What every op refuses: outputs that overlap, null pointers, negative sizes and products that overflow. */
#include "tests/support/matrix.h"

#include "runtime/plan/context.h"

#include <inttypes.h>

enum { MOST_OPERANDS = 10, ARENA = 1 << 15, BATCH = 3, WIDTH = 8 };

#define INVALID SHAPECUT_ERROR_INVALID

/* An op as a table, so that one test can spoil each field of each op. */
typedef struct {
    const char *name;
    size_t address, stride; /* offsets of the fields; 0 if it has no stride */
    size_t rows, row_bytes, element_bytes;
    bool output;
    bool may_be_output; /* if they are the very same rows */
} operand;

typedef struct {
    const char *problem;
    shapecut_status (*launch)(const shapecut_plan *plan, const void *args);
    size_t size, batch; /* of the struct, and the offset of the field or 0 */
    operand operands[MOST_OPERANDS];
} op;

#define LAUNCHER(name)                                                                \
    static shapecut_status call_##name(const shapecut_plan *plan, const void *args) { \
        return shapecut_##name(plan, args, NULL);                                     \
    }

LAUNCHER(linear)
LAUNCHER(glu)
LAUNCHER(glu_backward)
LAUNCHER(convert)
LAUNCHER(repack)
LAUNCHER(restore)

#define AT(type, field) offsetof(shapecut_##type##_args, field)
#define OF(type) sizeof(shapecut_##type##_args)
#define ROWS(type, field, ...) \
    {#field, AT(type, field), AT(type, field##_stride), BATCH, sizeof(float[WIDTH]), 4, __VA_ARGS__}
#define DENSE(type, field, bytes, ...) {#field, AT(type, field), 0, 1, bytes, 4, __VA_ARGS__}
#define IN .output = false
#define IN_PLACE .may_be_output = true
#define OUT .output = true

static const op ops[] = {
    {"linear n=8 k=8 dtype=f32 weights=fp8 scales=row bias=1 norm=rms glu=silu residual=1",
     call_linear,
     OF(linear),
     AT(linear, batch),
     {ROWS(linear, x, IN), DENSE(linear, w, 64, IN), DENSE(linear, w_up, 64, IN), DENSE(linear, bias, 32, IN),
      DENSE(linear, bias_up, 32, IN), DENSE(linear, scales, 32, IN), DENSE(linear, scales_up, 32, IN),
      DENSE(linear, norm_weight, 32, IN), ROWS(linear, residual, IN_PLACE), ROWS(linear, y, OUT)}},
    {"linear n=8 k=8 dtype=f32 weights=fp8 scales=row bias=1 glu=silu",
     call_linear,
     OF(linear),
     AT(linear, batch),
     {ROWS(linear, x, IN), DENSE(linear, w, 128, IN), DENSE(linear, bias, 64, IN),
      DENSE(linear, scales, 64, IN), ROWS(linear, y, OUT)}},
    {"glu n=8 dtype=f32 act=silu",
     call_glu,
     OF(glu),
     AT(glu, batch),
     {ROWS(glu, value, IN_PLACE), ROWS(glu, gate, IN_PLACE), ROWS(glu, y, OUT)}},
    {"glu_backward n=8 dtype=f32 act=silu",
     call_glu_backward,
     OF(glu_backward),
     AT(glu_backward, batch),
     {ROWS(glu_backward, value, IN_PLACE), ROWS(glu_backward, gate, IN_PLACE),
      ROWS(glu_backward, y_grad, IN_PLACE), ROWS(glu_backward, value_grad, OUT),
      ROWS(glu_backward, gate_grad, OUT)}},
    {"convert n=8 dtype=f32",
     call_convert,
     OF(convert),
     AT(convert, batch),
     {ROWS(convert, x, IN_PLACE), ROWS(convert, y, OUT)}},
    {"convert n=8 dtype=f16 out=f32",
     call_convert,
     OF(convert),
     AT(convert, batch),
     {{"x", AT(convert, x), AT(convert, x_stride), BATCH, 16, 2, IN}, ROWS(convert, y, OUT)}},
    {"repack n=16 k=256 weights=q4_0",
     call_repack,
     OF(repack),
     0,
     {DENSE(repack, from, 2304, IN), DENSE(repack, to, 2304, OUT)}},
    {"repack n=16 k=256 weights=q4_0",
     call_restore,
     OF(repack),
     0,
     {DENSE(repack, from, 2304, IN), DENSE(repack, to, 2304, OUT)}},
};

/* Every field of the structs has 64 bits. */
typedef struct {
    int64_t fields[32];
} arguments;

static int64_t *field(arguments *args, size_t offset) {
    return &args->fields[offset / sizeof(int64_t)];
}

static _Alignas(256) unsigned char arena[ARENA];

/* Each operand is dense, and far from the others. */
static arguments valid_arguments(const op *of) {
    arguments args = {{(int64_t)of->size}};
    if (of->batch)
        *field(&args, of->batch) = BATCH;
    for (size_t i = 0; i < MOST_OPERANDS && of->operands[i].name; i++)
        *field(&args, of->operands[i].address) =
            (intptr_t)arena + (intptr_t)(i + 1) * (of->batch ? 2048 : 8192);
    return args;
}

static const shapecut_plan *plan_of(const test_device *device, const op *of) {
    shapecut_plan *plan = NULL;
    const arguments args = valid_arguments(of);
    ASSERT_OK(shapecut_plan_text(device->context, of->problem, &plan));
    ASSERT_OK(of->launch(plan, &args));
    return test_keep(plan);
}

static void expect_refused(const op *of, const shapecut_plan *plan, size_t offset, int64_t value,
                           const char *part) {
    arguments args = valid_arguments(of);
    *field(&args, offset) = value;
    ASSERT_FAILS(of->launch(plan, &args), INVALID, part);
}

Test(refusals, of_each_field_of_each_launch) {
    const test_device *device = test_device_open("cpu");
    for (const op *of = ops; of < ops + SC_COUNT(ops); of++) {
        const shapecut_plan *plan = plan_of(device, of);
        arguments args = valid_arguments(of);
        ASSERT_FAILS(of->launch(NULL, &args), INVALID, "the plan is NULL");
        ASSERT_FAILS(of->launch(plan, NULL), INVALID, "_args is NULL");
        ASSERT_FAILS(of->launch(plan_of(device, &ops[of < ops + 2 ? 2 : 0]), &args), INVALID, "was made for");
        expect_refused(of, plan, 0, (int64_t)of->size - 8, "set it to sizeof");
        for (int64_t batch = -1; of->batch && batch; batch = batch < 0 ? (1 << 30) + 1 : 0)
            expect_refused(of, plan, of->batch, batch, "is not between 0 and");
        for (const operand *one = of->operands; one < of->operands + MOST_OPERANDS && one->name; one++) {
            expect_refused(of, plan, one->address, 0, one->name);
            expect_refused(of, plan, one->address, -16, "larger than any memory");
            if (!one->stride)
                continue;
            static const int64_t strides[] = {-WIDTH, INT64_MIN, WIDTH - 1, INT64_MAX,
                                              (INT64_C(1) << 40) + 1};
            for (size_t i = 0; i < SC_COUNT(strides); i++)
                expect_refused(of, plan, one->stride, strides[i], test_text("%s_stride=", one->name));
            args = valid_arguments(of);
            *field(&args, of->batch) = 1 << 30;
            *field(&args, one->stride) = INT64_C(1) << 40;
            ASSERT_FAILS(of->launch(plan, &args), INVALID, "");
        }
    }
}

static size_t stride_in_bytes(arguments *args, const operand *one) {
    return one->stride && *field(args, one->stride) ? (size_t)*field(args, one->stride) * one->element_bytes
                                                    : one->row_bytes;
}

static bool share_a_byte(arguments *args, const operand *a, const operand *b) {
    for (size_t i = 0; i < a->rows * b->rows; i++) {
        const size_t first = (size_t)*field(args, a->address) + i % a->rows * stride_in_bytes(args, a);
        const size_t second = (size_t)*field(args, b->address) + i / a->rows * stride_in_bytes(args, b);
        if (first < second + b->row_bytes && second < first + a->row_bytes)
            return true;
    }
    return false;
}

/* Slides the output over the other operand. It must be refused if they share a byte and are not the same
 * rows. With equal strides it must be taken otherwise. */
static void slide(const op *of, const shapecut_plan *plan, const operand *output, const operand *other) {
    static const int64_t strides[][2] = {{0, 0}, {20, 20}, {20, 0}, {12, 24}};
    const int64_t reach = (int64_t)output->row_bytes + 320, step = of->batch ? 4 : 164;
    for (size_t s = 0; s < (output->stride ? SC_COUNT(strides) : 1); s++)
        for (int64_t offset = -reach / step * step; offset <= reach; offset += step) {
            arguments args = valid_arguments(of);
            *field(&args, output->address) = *field(&args, other->address) + offset;
            if (output->stride)
                *field(&args, output->stride) = strides[s][0];
            if (other->stride)
                *field(&args, other->stride) = strides[s][1];
            const bool alike = stride_in_bytes(&args, output) == stride_in_bytes(&args, other);
            const bool same = other->may_be_output && !offset && alike;
            const bool clash = share_a_byte(&args, output, other) && !same;
            const shapecut_status status = of->launch(plan, &args);
            if (clash ? status != INVALID || !strstr(shapecut_last_error(), " overlaps ")
                      : alike && status != SHAPECUT_OK)
                cr_assert_fail("%s: status %d with %s at %+" PRId64 " from %s, and strides %zu", of->problem,
                               status, output->name, offset, other->name, s);
        }
}

static shapecut_status launch_nothing(const sc_device *, const sc_dispatch *) {
    return SHAPECUT_OK;
}

Test(refusals, of_each_output_that_overlaps_another_operand) {
    const test_device *device = test_device_open("cpu");
    static sc_driver idle; /* only the verdicts matter, and there are thousands */
    idle = sc_cpu_driver;
    idle.launch = launch_nothing;
    device->context->device.driver = &idle;
    for (const op *of = ops; of < ops + SC_COUNT(ops); of++) {
        const shapecut_plan *plan = plan_of(device, of);
        for (const operand *output = of->operands; output < of->operands + MOST_OPERANDS; output++)
            for (const operand *other = of->operands; output->output && other < output; other++)
                slide(of, plan, output, other);
    }
}

/* ---- Tensors ---- */

enum { ELEMENTS = 192 };

static size_t place_of(const shapecut_tensor *view, const float *base, int64_t index) {
    int64_t place = (const float *)view->data - base;
    for (int64_t d = view->dims - 1; d >= 0; index /= view->shape[d--])
        place += index % view->shape[d] * view->strides[d];
    return (size_t)place;
}

static shapecut_tensor random_view(const shapecut_tensor *like, float *base) {
    shapecut_tensor view = *like;
    view.data = base + test_random_below(ELEMENTS / 2);
    for (int64_t d = 0; d < view.dims; d++)
        view.strides[d] = test_random_below(12);
    return view;
}

/* Whether the result could depend on the order in which the elements are done. */
static bool has_a_hazard(const shapecut_tensor views[3], int inputs, const float *base, int64_t count) {
    for (int64_t i = 0; i < count * count; i++)
        for (int v = 0; v <= inputs && i / count != i % count; v++)
            if (place_of(&views[0], base, i / count) == place_of(&views[v], base, i % count))
                return true;
    return false;
}

/* Random views of one buffer. What is taken must be free of hazards, and right. */
Test(refusals, of_views_that_overlap_in_copies_sums_and_graphs) {
    shapecut_context *context = test_device_open("cpu")->context;
    size_t taken = 0, refused = 0;
    for (int turn = 0; turn < 1200; turn++) {
        float buffer[ELEMENTS], wanted[ELEMENTS];
        shapecut_tensor like = {sizeof like, .type = "f32", .dims = 1 + test_random_below(4)};
        int64_t count = 1;
        for (int64_t d = 0; d < like.dims; d++)
            count *= like.shape[d] = 1 + test_random_below(3);
        shapecut_tensor views[] = {random_view(&like, buffer), random_view(&like, buffer),
                                   random_view(&like, buffer)};
        const int inputs = 1 + turn % 2;
        if (turn % 5 == 0)
            views[inputs] = views[0];
        for (size_t i = 0; i < ELEMENTS; i++)
            wanted[i] = buffer[i] = (float)i;
        for (int64_t i = 0; i < count; i++)
            wanted[place_of(&views[0], buffer, i)] =
                buffer[place_of(&views[1], buffer, i)] +
                (inputs == 2 ? buffer[place_of(&views[2], buffer, i)] : 0);
        shapecut_graph *graph = NULL;
        ASSERT_OK(shapecut_graph_create(context, &graph));
        const shapecut_status recorded = inputs == 2
                                             ? shapecut_graph_add(graph, &views[1], &views[2], &views[0])
                                             : shapecut_graph_copy(graph, &views[1], &views[0]);
        const shapecut_status status = inputs == 2
                                           ? shapecut_add(context, &views[1], &views[2], &views[0], NULL)
                                           : shapecut_copy(context, &views[1], &views[0], NULL);
        shapecut_graph_destroy(graph);
        const bool right = status == SHAPECUT_OK && !has_a_hazard(views, inputs, buffer, count) &&
                           memcmp((void *)buffer, (void *)wanted, sizeof buffer) == 0;
        if (recorded != status || (status != INVALID && !right))
            cr_assert_fail("turn %d has the statuses %d and %d", turn, status, recorded);
        ++*(right ? &taken : &refused);
    }
    cr_expect(taken > 300 && refused > 300, "%zu were taken, and %zu refused", taken, refused);
}

/* Each call that takes a tensor, with `bad` in one place after another. False after the last. */
static bool use_tensor(shapecut_context *context, shapecut_graph *graph, const shapecut_tensor *bad,
                       int place, shapecut_status *status) {
    shapecut_tensor good[3];
    const shapecut_tensor *t[3];
    for (size_t i = 0; i < SC_COUNT(good); i++) {
        good[i] = (shapecut_tensor){sizeof *good, arena + 1024 * i, "f32", 2, {4, 4}, {4, 1}};
        t[i] = (size_t)place % 3 == i ? bad : &good[i];
    }
    const shapecut_linear_node node = {sizeof node, t[0], t[1], .y = t[2]};
    const shapecut_tensor *from = place % 3 == 2 ? t[2] : t[0];
    switch (place / 3) {
    case 0:
        *status = shapecut_add(context, t[0], t[1], t[2], NULL);
        return true;
    case 1:
        *status = shapecut_copy(context, from, t[1], NULL);
        return true;
    case 2:
        *status = shapecut_graph_add(graph, t[0], t[1], t[2]);
        return true;
    case 3:
        *status = shapecut_graph_copy(graph, from, t[1]);
        return true;
    case 4:
        *status = shapecut_graph_glu(graph, "silu", t[0], t[1], t[2]);
        return true;
    case 5:
        *status = shapecut_graph_linear(graph, &node);
        return true;
    case 6:
        *status = shapecut_tensor_upload(context, bad, arena + 8192, 64, NULL);
        return true;
    case 7:
        *status = shapecut_tensor_download(context, bad, arena + 8192, 64, NULL);
        return true;
    default:
        return false;
    }
}

Test(refusals, of_each_impossible_tensor_in_each_place) {
    enum { SIZE = sizeof(shapecut_tensor), HUGE = 1 << 30 };
    void *data = arena + 4096;
    const shapecut_tensor fine = {SIZE, data, "f32", 2, {4, 4}, {4, 1}},
                          impossible[] = {
                              {0, data, "f32", 2, {4, 4}, {4, 1}},
                              {SIZE, NULL, "f32", 2, {4, 4}, {4, 1}},
                              {SIZE, (void *)(UINTPTR_MAX - 15), "f32", 2, {4, 4}, {4, 1}},
                              {SIZE, data, NULL, 2, {4, 4}, {4, 1}},
                              {SIZE, data, "f32", -1, {4, 4}, {4, 1}},
                              {SIZE, data, "f32", 2, {-4, -4}, {4, 1}},
                              {SIZE, data, "f32", 2, {4, 4}, {4, -1}},
                              {SIZE, data, "f32", 2, {4, 4}, {INT64_MAX, 1}},
                              {SIZE, data, "f32", 2, {HUGE, 4}, {INT64_C(1) << 48, 1}},
                              {SIZE, data, "f32", 4, {HUGE, HUGE, 16, 4}, {4, 4, 4, 1}},
                          };
    shapecut_context *context = test_device_open("cpu")->context;
    shapecut_graph *graph = NULL;
    shapecut_status status = SHAPECUT_OK;
    ASSERT_OK(shapecut_graph_create(context, &graph));
    for (int place = 0; use_tensor(context, graph, &fine, place, &status); place++) {
        ASSERT_OK(status);
        for (size_t i = 0; i <= SC_COUNT(impossible); i++) {
            use_tensor(context, graph, i < SC_COUNT(impossible) ? &impossible[i] : NULL, place, &status);
            if (status != INVALID)
                cr_assert_fail("tensor %zu in place %d has the status %d", i, place, status);
        }
        use_tensor(NULL, NULL, &fine, place, &status);
        ASSERT_FAILS(status, INVALID, "NULL");
    }
    shapecut_graph_destroy(graph);
}

Test(refusals, of_null_and_of_impossible_sizes_in_the_other_calls) {
    shapecut_context *context = test_device_open("cpu")->context;
    shapecut_tensor tensor = {.size = sizeof tensor};
    shapecut_plan *plan = NULL;
    shapecut_graph *graph = (void *)arena;
    size_t bytes = 0;
    const int64_t four[] = {4}, negative[] = {-4}, vast[] = {1 << 30, 1 << 30, 16};
    const shapecut_status statuses[] = {
        shapecut_tensor_wrap(NULL, arena, "f32", 1, four),
        shapecut_tensor_wrap(&tensor, arena, NULL, 1, four),
        shapecut_tensor_wrap(&tensor, arena, "f32", 1, NULL),
        shapecut_tensor_wrap(&tensor, arena, "f32", 1, negative),
        shapecut_tensor_allocate(NULL, &tensor, "f32", 1, four),
        shapecut_tensor_allocate(context, &tensor, "f32", 3, vast),
        shapecut_tensor_upload(context, &(shapecut_tensor){sizeof tensor, arena, "f32", 1, {4}, {1}}, NULL,
                               16, NULL),
        shapecut_format_bytes(NULL, "f32", 1, &bytes),
        shapecut_format_bytes(context, NULL, 1, &bytes),
        shapecut_format_bytes(context, "f32", 1, NULL),
        shapecut_format_bytes(context, "f32", -1, &bytes),
        shapecut_format_bytes(context, "f32", INT64_MAX, &bytes),
        shapecut_plan_glu(context, NULL, &plan),
        shapecut_plan_glu_backward(
            context, &(shapecut_glu_problem){sizeof(shapecut_glu_problem), -1, "f32", .act = "silu"}, &plan),
        shapecut_plan_convert(context, NULL, &plan),
        shapecut_plan_convert(
            context, &(shapecut_convert_problem){sizeof(shapecut_convert_problem), INT64_MIN, .dtype = "f32"},
            &plan),
        shapecut_plan_repack(context, NULL, &plan),
        shapecut_plan_repack(
            context,
            &(shapecut_repack_problem){sizeof(shapecut_repack_problem), INT64_C(1) << 56, 256, "q4_0"},
            &plan),
        shapecut_graph_create(context, NULL),
        shapecut_graph_create(NULL, &graph),
        shapecut_graph_finish(NULL),
        shapecut_graph_launch(NULL, NULL),
        shapecut_push_overrides(NULL),
        shapecut_load_overrides(context, NULL),
        shapecut_set_oracle(NULL, NULL, NULL),
        shapecut_reset_selection(NULL),
        shapecut_explain(context, "glu n=8 dtype=f32 act=silu", NULL, NULL),
    };
    for (size_t i = 0; i < SC_COUNT(statuses); i++)
        cr_expect_eq(statuses[i], INVALID, "call %zu has the status %d", i, statuses[i]);
    cr_expect(!graph && !plan && !tensor.data);
}

Test(refusals, a_tensor_from_a_later_header_has_its_new_fields_cleared) {
    struct {
        shapecut_tensor known;
        int64_t later;
    } tensor = {{.size = sizeof tensor}, 7};
    ASSERT_OK(shapecut_tensor_wrap(&tensor.known, arena, "f32", 1, &(int64_t){4}));
    cr_expect(tensor.known.size == sizeof tensor && tensor.known.shape[0] == 4 && !tensor.later);
}
