#include "runtime/ops/convert.h"

#include "runtime/base/sized.h"
#include "runtime/plan/tensor.h"

#include <string.h>

shapecut_status sc_convert_check(int64_t n, const sc_format *from, const sc_format *to) {
    if (from->scaled || to->scaled)
        return sc_invalid("%s keeps its scales apart, and cannot be converted",
                          from->scaled ? from->name : to->name);
    if ((strcmp(from->name, "i32") == 0) != (strcmp(to->name, "i32") == 0))
        return sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "integers and floats do not mix, but these are %s and %s",
                       from->name, to->name);
    SC_TRY(sc_format_check_length(from, "n", n));
    return sc_format_check_length(to, "n", n);
}

shapecut_status shapecut_plan_convert(shapecut_context *context, const shapecut_convert_problem *problem,
                                      shapecut_plan **plan) {
    if (plan)
        *plan = NULL;
    shapecut_convert_problem given;
    SC_TRY(SC_READ_SIZED(shapecut_convert_problem, out, problem, &given));
    sc_problem spelt;
    SC_TRY(sc_problem_begin(&spelt, "convert"));
    SC_TRY(sc_problem_set_number(&spelt, SC_KEY_N, given.n));
    SC_TRY(sc_problem_set_if_given(&spelt, SC_KEY_DTYPE, given.dtype));
    SC_TRY(sc_problem_set_if_given(&spelt, SC_KEY_OUT, given.out));
    SC_TRY(sc_problem_finish(&spelt));
    return sc_plan_create(context, &spelt, plan);
}

static void bind_view(const sc_view *view, sc_slot address, sc_slot strides, sc_values *values) {
    values->slots[address] = view->cover.address;
    memcpy(&values->slots[strides], view->strides, sizeof view->strides);
}

/* `addend` may be NULL. */
static shapecut_status bind(const shapecut_plan *plan, const sc_view *x, const sc_view *addend,
                            const sc_view *y, sc_values *values) {
    *values = plan->values;
    if (!y->elements || (!addend && sc_view_is_same(x, y)))
        return SHAPECUT_OK;
    if (!sc_view_is_same(x, y))
        SC_TRY(sc_operand_check_apart(&y->cover, &x->cover));
    if (addend && !sc_view_is_same(addend, y))
        SC_TRY(sc_operand_check_apart(&y->cover, &addend->cover));
    sc_values_set_batch(values, y->elements / (uint64_t)y->extents[0]);
    values->slots[SC_SLOT_EXTENT1] = (uint64_t)y->extents[1];
    values->slots[SC_SLOT_EXTENT2] = (uint64_t)y->extents[2];
    const char *type = (addend ? addend : x)->format.name;
    memcpy(&values->slots[SC_SLOT_TYPE], type, strnlen(type, sizeof(uint64_t)));
    bind_view(x, SC_SLOT_X, SC_SLOT_X_STRIDE0, values);
    bind_view(y, SC_SLOT_Y, SC_SLOT_Y_STRIDE0, values);
    if (addend)
        bind_view(addend, SC_SLOT_ADDEND, SC_SLOT_ADDEND_STRIDE0, values);
    return SHAPECUT_OK;
}

shapecut_status shapecut_convert(const shapecut_plan *plan, const shapecut_convert_args *given,
                                 void *stream) {
    shapecut_convert_args args;
    SC_TRY(sc_plan_expect(plan, "convert"));
    SC_TRY(SC_READ_SIZED(shapecut_convert_args, y_bytes, given, &args));
    SC_TRY(sc_operand_check_batch(args.batch));
    const sc_operand_formats *formats = &plan->formats;
    const int64_t n = plan->problem.n;
    sc_operand x, y;
    SC_TRY(sc_operand_describe("x", args.x, &formats->x, args.batch, n, args.x_stride, &x));
    SC_TRY(sc_operand_describe("y", args.y, &formats->y, args.batch, n, args.y_stride, &y));
    SC_TRY(sc_operand_check_size(&x, &formats->x, args.x_bytes));
    SC_TRY(sc_operand_check_size(&y, &formats->y, args.y_bytes));
    const sc_view from = sc_view_of_rows(&x, args.x, &formats->x, n),
                  to = sc_view_of_rows(&y, args.y, &formats->y, n);
    sc_values values;
    SC_TRY(bind(plan, &from, NULL, &to, &values));
    return values.slots[SC_SLOT_ELEMENTS] ? sc_plan_launch(plan, &values, stream) : SHAPECUT_OK;
}

static shapecut_status plan_views(shapecut_context *context, const sc_view *x, const sc_view *addend,
                                  const sc_view *y, shapecut_launch launch, shapecut_plan **plan) {
    SC_TRY(sc_view_check_same_shape(x, y));
    SC_TRY(sc_view_check_writable(y));
    if (addend)
        SC_TRY(sc_view_check_same_shape(x, addend));
    if (addend && strcmp(x->format.name, y->format.name) != 0)
        return sc_invalid("a sum has the type of a, which is %s, and not %s", x->format.name, y->format.name);
    sc_problem problem;
    SC_TRY(sc_problem_begin(&problem, addend ? "add" : "convert"));
    SC_TRY(sc_problem_set_number(&problem, SC_KEY_N, x->extents[0]));
    SC_TRY(sc_problem_set(&problem, SC_KEY_DTYPE, x->format.name));
    SC_TRY(
        sc_problem_set(&problem, addend ? SC_KEY_WEIGHTS : SC_KEY_OUT, (addend ? addend : y)->format.name));
    SC_TRY(sc_problem_set_launch(&problem, launch));
    SC_TRY(sc_problem_finish(&problem));
    return sc_plan_create(context, &problem, plan);
}

shapecut_status sc_convert_prepare(shapecut_context *context, const shapecut_tensor *a,
                                   const shapecut_tensor *b, const shapecut_tensor *to,
                                   shapecut_launch launch, shapecut_plan **plan, sc_values *values) {
    sc_view x, addend, y;
    SC_TRY(sc_view_of(context, b ? "a" : "from", a, &x));
    SC_TRY(sc_view_of(context, "to", to, &y));
    if (b)
        SC_TRY(sc_view_of(context, "b", b, &addend));
    SC_TRY(plan_views(context, &x, b ? &addend : NULL, &y, launch, plan));
    return bind(*plan, &x, b ? &addend : NULL, &y, values);
}

static shapecut_status plan_and_launch(shapecut_context *context, const shapecut_tensor *a,
                                       const shapecut_tensor *b, const shapecut_tensor *to, void *stream) {
    shapecut_plan *plan = NULL;
    sc_values values;
    shapecut_status status = sc_convert_prepare(context, a, b, to, SHAPECUT_PLAIN, &plan, &values);
    if (status == SHAPECUT_OK && values.slots[SC_SLOT_ELEMENTS])
        status = sc_plan_launch(plan, &values, stream);
    shapecut_plan_destroy(plan);
    return status;
}

shapecut_status shapecut_copy(shapecut_context *context, const shapecut_tensor *from,
                              const shapecut_tensor *to, void *stream) {
    return plan_and_launch(context, from, NULL, to, stream);
}

shapecut_status shapecut_add(shapecut_context *context, const shapecut_tensor *a, const shapecut_tensor *b,
                             const shapecut_tensor *to, void *stream) {
    return b ? plan_and_launch(context, a, b, to, stream) : sc_invalid("b is NULL");
}
