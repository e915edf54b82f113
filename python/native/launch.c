/* Launches. Each takes a plan, a stream and then integers, in the order that _native.pyi gives. They are on
 * the path of every eager call, so they parse no format string and build no tuple. */
#include "python/native/binding.h"

#include <stdbool.h>

enum { MOST_INTEGERS = 16 };

typedef struct {
    const shapecut_plan *plan;
    void *stream;
    int64_t at[MOST_INTEGERS]; /* 0 where the caller gave none */
} launch;

static bool read_launch(PyObject *const *args, Py_ssize_t count, launch *read) {
    if (count < 2 || count > 2 + MOST_INTEGERS) {
        PyErr_SetString(PyExc_TypeError, "a launch takes a plan, a stream and its operands");
        return false;
    }
    *read = (launch){.plan = PyCapsule_GetPointer(args[0], SC_PLAN_CAPSULE)};
    if (!read->plan || !sc_py_address(args[1], &read->stream))
        return false;
    for (Py_ssize_t i = 2; i < count; i++) {
        read->at[i - 2] = PyLong_AsLongLong(args[i]);
        if (read->at[i - 2] == -1 && PyErr_Occurred())
            return false;
    }
    return true;
}

static void *address(const launch *call, int index) {
    return (void *)(uintptr_t)call->at[index];
}

static PyObject *linear(PyObject *, PyObject *const *args, Py_ssize_t count) {
    enum { WITH_EPSILON = 18 };
    launch call;
    if (!read_launch(args, count == WITH_EPSILON ? count - 1 : count, &call))
        return NULL;
    const shapecut_linear_args operands = {
        .size = sizeof operands,
        .batch = call.at[0],
        .x_stride = call.at[1],
        .w_stride = call.at[2],
        .y_stride = call.at[3],
        .x = address(&call, 4),
        .w = address(&call, 5),
        .bias = address(&call, 6),
        .y = address(&call, 7),
        .scales = address(&call, 8),
        .norm_weight = address(&call, 9),
        .w_up = address(&call, 10),
        .bias_up = address(&call, 11),
        .scales_up = address(&call, 12),
        .residual = address(&call, 13),
        .residual_stride = call.at[14],
        .epsilon = count == WITH_EPSILON ? PyFloat_AsDouble(args[count - 1]) : 0,
    };
    if (PyErr_Occurred())
        return NULL;
    SC_RETURN_UNLOCKED(shapecut_linear(call.plan, &operands, call.stream));
}

static PyObject *glu(PyObject *, PyObject *const *args, Py_ssize_t count) {
    launch call;
    if (!read_launch(args, count, &call))
        return NULL;
    const shapecut_glu_args operands = {
        .size = sizeof operands,
        .batch = call.at[0],
        .value = address(&call, 1),
        .gate = address(&call, 2),
        .y = address(&call, 3),
        .value_stride = call.at[4],
        .gate_stride = call.at[4],
    };
    SC_RETURN_UNLOCKED(shapecut_glu(call.plan, &operands, call.stream));
}

static PyObject *glu_backward(PyObject *, PyObject *const *args, Py_ssize_t count) {
    launch call;
    if (!read_launch(args, count, &call))
        return NULL;
    const shapecut_glu_backward_args operands = {
        .size = sizeof operands,
        .batch = call.at[0],
        .value = address(&call, 1),
        .gate = address(&call, 2),
        .y_grad = address(&call, 3),
        .value_grad = address(&call, 4),
        .gate_grad = address(&call, 5),
        .value_stride = call.at[6],
        .gate_stride = call.at[6],
        .value_grad_stride = call.at[6],
        .gate_grad_stride = call.at[6],
    };
    SC_RETURN_UNLOCKED(shapecut_glu_backward(call.plan, &operands, call.stream));
}

static PyObject *repack(PyObject *, PyObject *const *args, Py_ssize_t count) {
    launch call;
    if (!read_launch(args, count, &call))
        return NULL;
    const shapecut_repack_args operands = {
        .size = sizeof operands, .from = address(&call, 0), .to = address(&call, 1)};
    SC_RETURN_UNLOCKED((call.at[2] ? shapecut_restore : shapecut_repack)(call.plan, &operands, call.stream));
}

#define FAST(function) {#function, (PyCFunction)(void (*)(void))(function), METH_FASTCALL, NULL}

PyMethodDef sc_py_launch_methods[] = {FAST(linear), FAST(glu), FAST(glu_backward), FAST(repack), {0}};
