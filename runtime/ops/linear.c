#include "runtime/ops/linear.h"

#include "runtime/base/operand.h"
#include "runtime/base/sized.h"

#include <float.h>
#include <string.h>

/* Whatever its batch tile, a kernel can cover this many rows of x with the second axis of its grid. */
enum { ROWS_PER_LAUNCH = 32768 };

enum { REPACKED_ALIGNMENT = 16 };

shapecut_status sc_linear_check(const sc_problem *problem, const sc_operand_formats *formats) {
    const sc_format *weights = &formats->w;
    if (!sc_is_float(problem->dtype))
        return sc_invalid("dtype=%s is not bf16, f16 or f32; a quantised format goes in weights=",
                          problem->dtype);
    if (strcmp(problem->out, problem->dtype) != 0 && strcmp(problem->out, "f32") != 0)
        return sc_invalid("out=%s is neither the dtype nor f32", problem->out);
    if (sc_is_float(weights->name) && strcmp(weights->name, problem->dtype) != 0)
        return sc_invalid("weights=%s differs from dtype=%s; convert one to the other", weights->name,
                          problem->dtype);
    const bool has_scales = strcmp(problem->scales, "none") != 0;
    if (weights->scaled && !has_scales)
        return sc_invalid("%s keeps its scales apart: add scales=tensor, row or block", weights->name);
    if (!weights->scaled && has_scales)
        return sc_invalid("%s takes no separate scales", weights->name);
    SC_TRY(sc_format_check_length(weights, "k", problem->k));
    if (strcmp(problem->layout, "repacked") == 0)
        return sc_format_check_repack(weights, problem->n, problem->k);
    return SHAPECUT_OK;
}

int64_t sc_linear_scale_count(sc_scaling scaling, int64_t n, int64_t k) {
    if (scaling == SC_SCALING_BLOCK)
        return ((n + SC_SCALE_BLOCK - 1) / SC_SCALE_BLOCK) * ((k + SC_SCALE_BLOCK - 1) / SC_SCALE_BLOCK);
    return scaling == SC_SCALING_ROW ? n : scaling == SC_SCALING_TENSOR;
}

shapecut_status shapecut_plan_linear(shapecut_context *context, const shapecut_linear_problem *problem,
                                     shapecut_plan **plan) {
    if (plan)
        *plan = NULL;
    shapecut_linear_problem given;
    SC_TRY(SC_READ_SIZED(shapecut_linear_problem, selection, problem, &given));
    sc_problem spelt;
    SC_TRY(sc_problem_begin(&spelt, "linear"));
    SC_TRY(sc_problem_set_number(&spelt, SC_KEY_N, given.n));
    SC_TRY(sc_problem_set_number(&spelt, SC_KEY_K, given.k));
    SC_TRY(sc_problem_set_number(&spelt, SC_KEY_BIAS, given.bias != 0));
    SC_TRY(sc_problem_set_number(&spelt, SC_KEY_RESIDUAL, given.residual != 0));
    SC_TRY(sc_problem_set_launch(&spelt, given.launch));
    SC_TRY(sc_problem_set_if_given(&spelt, SC_KEY_DTYPE, given.dtype));
    SC_TRY(sc_problem_set_if_given(&spelt, SC_KEY_WEIGHTS, given.weights));
    SC_TRY(sc_problem_set_if_given(&spelt, SC_KEY_OUT, given.out));
    SC_TRY(sc_problem_set_if_given(&spelt, SC_KEY_SCALES, given.scales));
    SC_TRY(sc_problem_set_if_given(&spelt, SC_KEY_LAYOUT, given.layout));
    SC_TRY(sc_problem_set_if_given(&spelt, SC_KEY_NORM, given.norm));
    SC_TRY(sc_problem_set_if_given(&spelt, SC_KEY_GLU, given.glu));
    SC_TRY(sc_problem_finish(&spelt));
    return sc_plan_create_with(context, &spelt, given.selection, plan);
}

static shapecut_status check_against_plan(const shapecut_plan *plan, const shapecut_linear_args *args) {
    const sc_problem *problem = &plan->problem;
    SC_TRY(sc_operand_check_batch(args->batch));
    if ((args->bias || args->bias_up) && !problem->bias)
        return sc_invalid("a bias was passed to a plan that was made without bias=1");
    if ((args->scales || args->scales_up) && !plan->formats.w.scaled)
        return sc_invalid("scales were passed, but %s takes no separate scales", problem->weights);
    if (args->residual && !problem->residual)
        return sc_invalid("a residual was passed to a plan that was made without residual=1");
    if (args->norm_weight && !plan->values.slots[SC_SLOT_NORM])
        return sc_invalid("a norm_weight was passed to a plan that was made without a norm");
    if (args->w_up && !plan->values.slots[SC_SLOT_ACT])
        return sc_invalid("w_up was passed to a plan that was made without glu");
    if (!args->w_up && (args->bias_up || args->scales_up))
        return sc_invalid("bias_up and scales_up go with w_up; stacked weights have stacked ones");
    if (!(args->epsilon >= 0 && args->epsilon <= FLT_MAX))
        return sc_invalid("epsilon=%g is negative or not finite", args->epsilon);
    if (strcmp(problem->layout, "repacked") != 0)
        return SHAPECUT_OK;
    if (args->w_stride && args->w_stride != problem->k)
        return sc_invalid("repacked weights have no row stride; leave w_stride 0");
    if (((uintptr_t)args->w | (uintptr_t)args->w_up) % REPACKED_ALIGNMENT)
        return sc_invalid("w is at %p, but repacked weights lie at multiples of %d bytes",
                          (uintptr_t)args->w % REPACKED_ALIGNMENT ? args->w : args->w_up, REPACKED_ALIGNMENT);
    return SHAPECUT_OK;
}

/* A matrix of weights with what belongs to its rows. */
typedef struct {
    sc_operand w, bias, scales;
} layer;

static shapecut_status bind_layer(const shapecut_plan *plan, const shapecut_linear_args *args, bool up,
                                  int64_t rows, const sc_operand *y, layer *bound) {
    static const sc_format f32 = {.name = "f32", .block_elements = 1, .block_bytes = 4, .alignment = 4};
    const sc_operand_formats *formats = &plan->formats;
    const int64_t k = plan->problem.k;
    const int64_t scale_count =
        sc_linear_scale_count((sc_scaling)plan->values.slots[SC_SLOT_SCALING], rows, k);
    SC_TRY(sc_operand_describe(up ? "w_up" : "w", up ? args->w_up : args->w, &formats->w, rows, k,
                               args->w_stride, &bound->w));
    SC_TRY(sc_operand_describe(up ? "bias_up" : "bias", up ? args->bias_up : args->bias, &formats->x,
                               plan->problem.bias, rows, 0, &bound->bias));
    SC_TRY(sc_operand_describe(up ? "scales_up" : "scales", up ? args->scales_up : args->scales, &f32, 1,
                               scale_count, 0, &bound->scales));
    SC_TRY(sc_operand_check_size(&bound->w, &formats->w, args->w_bytes));
    SC_TRY(sc_operand_check_apart(y, &bound->w));
    SC_TRY(sc_operand_check_apart(y, &bound->bias));
    return sc_operand_check_apart(y, &bound->scales);
}

/* Where the rows from n on start, in a stacked layer. */
static shapecut_status second_half(const shapecut_plan *plan, const layer *stacked, layer *up) {
    const sc_scaling scaling = (sc_scaling)plan->values.slots[SC_SLOT_SCALING];
    if (scaling == SC_SCALING_BLOCK && plan->problem.n % SC_SCALE_BLOCK)
        return sc_invalid("stacked weights with scales=block need n to be a multiple of %d", SC_SCALE_BLOCK);
    *up = *stacked;
    up->w.address += (uint64_t)plan->problem.n * stacked->w.stride;
    up->bias.address += stacked->bias.span / 2;
    up->scales.address += scaling == SC_SCALING_TENSOR ? 0 : stacked->scales.span / 2;
    return SHAPECUT_OK;
}

static shapecut_status bind_weights(const shapecut_plan *plan, const shapecut_linear_args *args,
                                    const sc_operand *y, sc_values *values) {
    const bool stacked = values->slots[SC_SLOT_ACT] && !args->w_up;
    layer first, up = {0};
    SC_TRY(bind_layer(plan, args, false, plan->problem.n * (stacked ? 2 : 1), y, &first));
    if (stacked)
        SC_TRY(second_half(plan, &first, &up));
    else if (args->w_up)
        SC_TRY(bind_layer(plan, args, true, plan->problem.n, y, &up));
    values->slots[SC_SLOT_W] = first.w.address;
    values->slots[SC_SLOT_W_STRIDE] = first.w.stride;
    values->slots[SC_SLOT_BIAS] = first.bias.address;
    values->slots[SC_SLOT_SCALES] = first.scales.address;
    values->slots[SC_SLOT_W_UP] = up.w.address;
    values->slots[SC_SLOT_BIAS_UP] = up.bias.address;
    values->slots[SC_SLOT_SCALES_UP] = up.scales.address;
    return SHAPECUT_OK;
}

static shapecut_status bind(const shapecut_plan *plan, const shapecut_linear_args *given, sc_values *values) {
    shapecut_linear_args args;
    SC_TRY(sc_plan_expect(plan, "linear"));
    SC_TRY(SC_READ_SIZED(shapecut_linear_args, residual_stride, given, &args));
    SC_TRY(check_against_plan(plan, &args));
    *values = plan->values;
    const sc_operand_formats *formats = &plan->formats;
    const int64_t n = plan->problem.n, k = plan->problem.k;
    sc_operand x, y, gains, residual;
    SC_TRY(sc_operand_describe("x", args.x, &formats->x, args.batch, k, args.x_stride, &x));
    SC_TRY(sc_operand_describe("y", args.y, &formats->y, args.batch, n, args.y_stride, &y));
    SC_TRY(sc_operand_describe("norm_weight", args.norm_weight, &formats->x, values->slots[SC_SLOT_NORM] != 0,
                               k, 0, &gains));
    SC_TRY(sc_operand_describe("residual", args.residual, &formats->y, args.batch * plan->problem.residual, n,
                               args.residual_stride, &residual));
    SC_TRY(bind_weights(plan, &args, &y, values));
    SC_TRY(sc_operand_check_apart(&y, &x));
    SC_TRY(sc_operand_check_apart(&y, &gains));
    SC_TRY(sc_operand_check_same_or_apart(&y, &residual));
    sc_values_set_batch(values, (uint64_t)args.batch);
    sc_operand_bind(&x, SC_SLOT_X, values);
    sc_operand_bind(&y, SC_SLOT_Y, values);
    sc_operand_bind(&residual, SC_SLOT_RESIDUAL, values);
    values->slots[SC_SLOT_NORM_WEIGHT] = gains.address;
    memcpy(&values->slots[SC_SLOT_EPSILON], &(float){(float)args.epsilon}, sizeof(float));
    return SHAPECUT_OK;
}

/* The values of the launch that starts at row `first` of x. */
static sc_values rows_from(sc_values values, uint64_t first) {
    const uint64_t left = values.slots[SC_SLOT_BATCH] - first;
    sc_values_set_batch(&values, left < ROWS_PER_LAUNCH ? left : ROWS_PER_LAUNCH);
    values.slots[SC_SLOT_X] += first * values.slots[SC_SLOT_X_STRIDE];
    values.slots[SC_SLOT_Y] += first * values.slots[SC_SLOT_Y_STRIDE];
    if (values.slots[SC_SLOT_RESIDUAL])
        values.slots[SC_SLOT_RESIDUAL] += first * values.slots[SC_SLOT_RESIDUAL_STRIDE];
    return values;
}

shapecut_status shapecut_linear(const shapecut_plan *plan, const shapecut_linear_args *args, void *stream) {
    sc_values values;
    SC_TRY(bind(plan, args, &values));
    for (uint64_t first = 0; plan->problem.n && first < values.slots[SC_SLOT_BATCH];
         first += ROWS_PER_LAUNCH) {
        const sc_values part = rows_from(values, first);
        SC_TRY(sc_plan_launch(plan, &part, stream));
    }
    return SHAPECUT_OK;
}

shapecut_status shapecut_linear_kernel(const shapecut_plan *plan, const shapecut_linear_args *args,
                                       const char **kernel) {
    if (!kernel)
        return sc_invalid("shapecut_linear_kernel needs somewhere to put the name");
    sc_values values;
    SC_TRY(bind(plan, args, &values));
    *kernel = "none";
    if (!plan->problem.n || !values.slots[SC_SLOT_BATCH])
        return SHAPECUT_OK;
    const sc_values part = rows_from(values, 0);
    const sc_kernel *chosen = NULL;
    SC_TRY(sc_plan_choose(plan, &part, &chosen));
    *kernel = chosen->label;
    return SHAPECUT_OK;
}
