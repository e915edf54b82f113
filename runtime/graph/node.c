#include "runtime/graph/node.h"

#include "runtime/ops/convert.h"
#include "runtime/ops/glu.h"
#include "runtime/ops/linear.h"

#include <inttypes.h>
#include <string.h>

/* A tensor as rows. One that was left out has no data and no rows. */
typedef struct {
    sc_view view;
    int64_t rows, stride;
} matrix;

static shapecut_status read_matrix(shapecut_context *context, const char *name, const shapecut_tensor *tensor,
                                   matrix *read) {
    SC_TRY(sc_view_of(context, name, tensor, &read->view));
    return sc_view_rows(&read->view, &read->rows, &read->stride);
}

static shapecut_status check_type(const sc_view *view, const char *type) {
    if (strcmp(view->format.name, type) == 0)
        return SHAPECUT_OK;
    return sc_invalid("%s is %s, but must be %s", view->cover.name, view->format.name, type);
}

/* An operand that must be the twin of another. */
static shapecut_status read_twin(shapecut_context *context, const char *name, const shapecut_tensor *tensor,
                                 const matrix *model, matrix *read) {
    SC_TRY(read_matrix(context, name, tensor, read));
    SC_TRY(check_type(&read->view, model->view.format.name));
    return sc_view_check_same_shape(&read->view, &model->view);
}

/* A dense operand of `count` elements. `tensor` may be NULL. */
static shapecut_status read_vector(shapecut_context *context, const char *name, const shapecut_tensor *tensor,
                                   const char *type, int64_t count, const void **data) {
    matrix read;
    if (!tensor)
        return SHAPECUT_OK;
    SC_TRY(read_matrix(context, name, tensor, &read));
    SC_TRY(check_type(&read.view, type));
    if (read.view.elements != (uint64_t)count || (read.stride && read.stride != read.view.extents[0]))
        return sc_invalid("%s must be dense, with %" PRId64 " elements, but has %" PRIu64, name, count,
                          read.view.elements);
    *data = read.view.data;
    return SHAPECUT_OK;
}

shapecut_status sc_node_early_reads(shapecut_context *context, const shapecut_linear_node *given,
                                    sc_operand reads[SC_EARLY_READS]) {
    const shapecut_tensor *const tensors[SC_EARLY_READS] = {given->w, given->w_up, given->scales,
                                                            given->scales_up};
    static const char *const names[SC_EARLY_READS] = {"w", "w_up", "scales", "scales_up"};
    for (size_t i = 0; i < SC_EARLY_READS; i++) {
        sc_view view = {0};
        if (tensors[i])
            SC_TRY(sc_view_of(context, names[i], tensors[i], &view));
        reads[i] = view.cover;
    }
    return SHAPECUT_OK;
}

static shapecut_status check_product(const matrix *x, const matrix *w, const matrix *y, bool stacked) {
    sc_view expected = x->view;
    expected.extents[0] = stacked ? w->rows / 2 : w->rows;
    expected.cover.name = "the product";
    if (w->view.dims != 2 || w->view.extents[0] != x->view.extents[0] || (stacked && w->rows % 2))
        return sc_invalid("the rows of x have %" PRId64 " elements, so w must be [%s, %" PRId64 "]",
                          x->view.extents[0], stacked ? "2n" : "n", x->view.extents[0]);
    return sc_view_check_same_shape(&y->view, &expected);
}

static shapecut_status read_fused(shapecut_context *context, const shapecut_linear_node *given,
                                  const matrix *w, const matrix *y, sc_node *node) {
    const sc_problem *problem = &node->plan->problem;
    const int64_t scale_count =
        sc_linear_scale_count((sc_scaling)node->plan->values.slots[SC_SLOT_SCALING], w->rows, problem->k);
    shapecut_linear_args *args = &node->linear;
    const void *scales = NULL, *scales_up = NULL;
    matrix up = {.stride = w->stride}, residual = {0};
    SC_TRY(read_vector(context, "bias", given->bias, problem->dtype, w->rows, &args->bias));
    SC_TRY(read_vector(context, "bias_up", given->bias_up, problem->dtype, w->rows, &args->bias_up));
    SC_TRY(read_vector(context, "norm_weight", given->norm_weight, problem->dtype, problem->k,
                       &args->norm_weight));
    SC_TRY(read_vector(context, "scales", given->scales, "f32", scale_count, &scales));
    SC_TRY(read_vector(context, "scales_up", given->scales_up, "f32", scale_count, &scales_up));
    if (given->w_up)
        SC_TRY(read_twin(context, "w_up", given->w_up, w, &up));
    if (up.stride != w->stride)
        return sc_invalid("w and w_up must have the same stride");
    if (given->residual)
        SC_TRY(read_twin(context, "residual", given->residual, y, &residual));
    args->scales = scales;
    args->scales_up = scales_up;
    args->w_up = up.view.data;
    args->residual = residual.view.data;
    args->residual_stride = residual.stride;
    return SHAPECUT_OK;
}

shapecut_status sc_node_linear(shapecut_context *context, const shapecut_linear_node *given,
                               shapecut_launch launch, sc_node *node) {
    matrix x, w, y;
    SC_TRY(read_matrix(context, "x", given->x, &x));
    SC_TRY(read_matrix(context, "w", given->w, &w));
    SC_TRY(read_matrix(context, "y", given->y, &y));
    const shapecut_linear_problem problem = {
        .size = sizeof problem,
        .n = y.view.extents[0],
        .k = x.view.extents[0],
        .dtype = x.view.format.name,
        .weights = w.view.format.name,
        .out = y.view.format.name,
        .bias = given->bias != NULL,
        .launch = launch,
        .scales = given->scaling,
        .layout = given->layout,
        .norm = given->norm,
        .glu = given->glu,
        .residual = given->residual != NULL,
    };
    SC_TRY(shapecut_plan_linear(context, &problem, &node->plan));
    SC_TRY(check_product(&x, &w, &y, node->plan->values.slots[SC_SLOT_ACT] && !given->w_up));
    node->batch = x.rows;
    node->written = y.view.cover;
    node->linear = (shapecut_linear_args){
        .size = sizeof node->linear,
        .batch = x.rows,
        .x = x.view.data,
        .w = w.view.data,
        .y = y.view.data,
        .x_stride = x.stride,
        .w_stride = w.stride,
        .y_stride = y.stride,
        .epsilon = given->epsilon,
    };
    SC_TRY(read_fused(context, given, &w, &y, node));
    const char *kernel = NULL;
    return shapecut_linear_kernel(node->plan, &node->linear, &kernel);
}

shapecut_status sc_node_glu(shapecut_context *context, const char *act,
                            const shapecut_tensor *const tensors[3], shapecut_launch launch, sc_node *node) {
    matrix value, gate, y;
    SC_TRY(read_matrix(context, "value", tensors[0], &value));
    SC_TRY(read_twin(context, "gate", tensors[1], &value, &gate));
    SC_TRY(read_twin(context, "y", tensors[2], &value, &y));
    const shapecut_glu_problem problem = {sizeof problem, y.view.extents[0], y.view.format.name, act, launch};
    const shapecut_glu_args args = {sizeof args, y.rows,       value.view.data, gate.view.data,
                                    y.view.data, value.stride, gate.stride,     y.stride};
    SC_TRY(shapecut_plan_glu(context, &problem, &node->plan));
    node->batch = y.rows;
    node->written = y.view.cover;
    return sc_glu_bind(node->plan, &args, &node->values);
}

shapecut_status sc_node_sum(shapecut_context *context, const shapecut_tensor *a, const shapecut_tensor *b,
                            const shapecut_tensor *to, shapecut_launch launch, sc_node *node) {
    sc_view view;
    SC_TRY(sc_convert_prepare(context, a, b, to, launch, &node->plan, &node->values));
    SC_TRY(sc_view_of(context, "to", to, &view));
    node->batch = view.extents[1] * view.extents[2] * view.extents[3];
    if (node->values.slots[SC_SLOT_ELEMENTS])
        node->written = view.cover;
    return SHAPECUT_OK;
}

shapecut_status sc_node_launch(const sc_node *node, void *stream) {
    return node->linear.size ? shapecut_linear(node->plan, &node->linear, stream)
                             : sc_plan_launch(node->plan, &node->values, stream);
}
