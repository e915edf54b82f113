/* Plans, describes and launches any op. */
#include "python/native/binding.h"

int sc_py_plan(PyObject *object, void *plan) {
    *(shapecut_plan **)plan = PyCapsule_GetPointer(object, SC_PLAN_CAPSULE);
    return *(shapecut_plan **)plan != NULL;
}

int sc_py_arguments(PyObject *object, void *result) {
    sc_py_call *call = result;
    PyObject *name = NULL, *value = NULL;
    if (PyDict_Size(object) > SC_PY_MOST_ARGUMENTS)
        PyErr_Format(PyExc_ValueError, "no op takes more than %d arguments", SC_PY_MOST_ARGUMENTS);
    call->count = 0;
    for (Py_ssize_t at = 0; !PyErr_Occurred() && PyDict_Next(object, &at, &name, &value); call->count++) {
        shapecut_argument *argument = &call->arguments[call->count];
        *argument = (shapecut_argument)SHAPECUT_SCALAR(PyUnicode_AsUTF8AndSize(name, NULL), 0);
        if (!argument->name)
            return 0;
        if (!PyTuple_Check(value))
            argument->number = PyFloat_AsDouble(value);
        else if (sc_py_tensor(value, &call->tensors[call->count]))
            argument->tensor = &call->tensors[call->count];
    }
    return !PyErr_Occurred();
}

static void destroy_plan(PyObject *capsule) {
    shapecut_plan_destroy(PyCapsule_GetPointer(capsule, SC_PLAN_CAPSULE));
}

static PyObject *make_plan(PyObject *, PyObject *args) {
    shapecut_context *context = NULL;
    shapecut_plan *plan = NULL;
    const char *problem = NULL;
    sc_py_call call;
    if (!PyArg_ParseTuple(args, "O&sO&", sc_py_context, &context, &problem, sc_py_arguments, &call))
        return NULL;
    const shapecut_status status =
        shapecut_plan_op(context, problem, call.arguments, call.count, NULL, &plan);
    if (status)
        return sc_py_result(status);
    PyObject *capsule = PyCapsule_New(plan, SC_PLAN_CAPSULE, destroy_plan);
    if (!capsule)
        shapecut_plan_destroy(plan);
    return capsule;
}

static PyObject *describe_operand(const shapecut_plan *plan, const sc_py_call *call, size_t index) {
    shapecut_operand operand = {.size = sizeof operand};
    const shapecut_status status =
        shapecut_describe_operand(plan, call->arguments, call->count, index, &operand);
    if (status)
        return sc_py_result(status);
    return Py_BuildValue("siisN", operand.name, (int)operand.access, (int)operand.required, operand.type,
                         sc_py_sizes(operand.shape, operand.dims));
}

static PyObject *describe(PyObject *, PyObject *args) {
    shapecut_plan *plan = NULL;
    sc_py_call call;
    if (!PyArg_ParseTuple(args, "O&O&", sc_py_plan, &plan, sc_py_arguments, &call))
        return NULL;
    const size_t count = shapecut_operand_count(plan);
    PyObject *operands = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; operands && i < count; i++) {
        PyObject *operand = describe_operand(plan, &call, i);
        if (!operand || PyList_SetItem(operands, (Py_ssize_t)i, operand))
            Py_CLEAR(operands);
    }
    return operands;
}

static PyObject *run(PyObject *, PyObject *args) {
    shapecut_plan *plan = NULL;
    void *stream = NULL;
    sc_py_call call;
    if (!PyArg_ParseTuple(args, "O&O&O&", sc_py_plan, &plan, sc_py_address, &stream, sc_py_arguments, &call))
        return NULL;
    SC_RETURN_UNLOCKED(shapecut_run(plan, call.arguments, call.count, stream));
}

PyMethodDef sc_py_op_methods[] = {
    {"plan", make_plan, METH_VARARGS, NULL},
    {"describe", describe, METH_VARARGS, NULL},
    {"run", run, METH_VARARGS, NULL},
    {0},
};
