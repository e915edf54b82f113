/* The typed call of linear. It is on the path of every eager product, so it parses no format string and looks
 * up no name: it takes a plan, a stream and then numbers, in the order that _native.pyi gives. */
#include "python/native/binding.h"

enum { PLAIN_COUNT = 10, FUSED_COUNT = 18 };

static void *address(int64_t number) {
    return (void *)(uintptr_t)number;
}

static PyObject *linear(PyObject *, PyObject *const *args, Py_ssize_t count) {
    if (count != PLAIN_COUNT && count != FUSED_COUNT)
        return PyErr_Format(PyExc_TypeError, "linear takes %d or %d arguments", PLAIN_COUNT, FUSED_COUNT);
    const bool fused = count == FUSED_COUNT;
    shapecut_plan *plan = NULL;
    void *stream = NULL;
    int64_t at[FUSED_COUNT] = {0};
    if (!sc_py_plan(args[0], &plan) || !sc_py_address(args[1], &stream))
        return NULL;
    for (Py_ssize_t i = 2; i < count - fused; i++) {
        at[i - 2] = PyLong_AsLongLong(args[i]);
        if (at[i - 2] == -1 && PyErr_Occurred())
            return NULL;
    }
    const shapecut_linear_args operands = {
        .size = sizeof operands,
        .batch = at[0],
        .x_stride = at[1],
        .w_stride = at[2],
        .y_stride = at[3],
        .x = address(at[4]),
        .w = address(at[5]),
        .bias = address(at[6]),
        .y = address(at[7]),
        .scales = address(at[8]),
        .norm_weight = address(at[9]),
        .w_up = address(at[10]),
        .bias_up = address(at[11]),
        .scales_up = address(at[12]),
        .residual = address(at[13]),
        .residual_stride = at[14],
        .epsilon = fused ? PyFloat_AsDouble(args[count - 1]) : 0,
    };
    if (PyErr_Occurred())
        return NULL;
    SC_RETURN_UNLOCKED(shapecut_linear(plan, &operands, stream));
}

PyMethodDef sc_py_linear_methods[] = {
    {"linear", (PyCFunction)(void (*)(void))linear, METH_FASTCALL, NULL},
    {0},
};
