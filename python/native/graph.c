/* Records and launches graphs. */
#include "python/native/binding.h"

#define GRAPH_CAPSULE "shapecut.graph"

static int read_graph(PyObject *object, void *graph) {
    *(shapecut_graph **)graph = PyCapsule_GetPointer(object, GRAPH_CAPSULE);
    return !PyErr_Occurred();
}

static void destroy_graph(PyObject *capsule) {
    shapecut_graph_destroy(PyCapsule_GetPointer(capsule, GRAPH_CAPSULE));
}

static PyObject *graph_create(PyObject *, PyObject *object) {
    shapecut_context *context = NULL;
    shapecut_graph *graph = NULL;
    if (!sc_py_context(object, &context))
        return NULL;
    const shapecut_status status = shapecut_graph_create(context, &graph);
    if (status)
        return sc_py_result(status);
    PyObject *capsule = PyCapsule_New(graph, GRAPH_CAPSULE, destroy_graph);
    if (!capsule)
        shapecut_graph_destroy(graph);
    return capsule;
}

static PyObject *graph_op(PyObject *, PyObject *args) {
    shapecut_graph *graph = NULL;
    const char *problem = NULL;
    sc_py_call call;
    if (!PyArg_ParseTuple(args, "O&sO&", read_graph, &graph, &problem, sc_py_arguments, &call))
        return NULL;
    return sc_py_result(shapecut_graph_op(graph, problem, call.arguments, call.count));
}

static PyObject *graph_finish(PyObject *, PyObject *object) {
    shapecut_graph *graph = NULL;
    return read_graph(object, &graph) ? sc_py_result(shapecut_graph_finish(graph)) : NULL;
}

static PyObject *graph_launch(PyObject *, PyObject *args) {
    shapecut_graph *graph = NULL;
    void *stream = NULL;
    if (!PyArg_ParseTuple(args, "O&O&", read_graph, &graph, sc_py_address, &stream))
        return NULL;
    SC_RETURN_UNLOCKED(shapecut_graph_launch(graph, stream));
}

static PyObject *graph_describe(PyObject *, PyObject *object) {
    shapecut_graph *graph = NULL;
    return read_graph(object, &graph) ? PyUnicode_FromString(shapecut_graph_describe(graph)) : NULL;
}

PyMethodDef sc_py_graph_methods[] = {
    {"graph_create", graph_create, METH_O, NULL},     {"graph_op", graph_op, METH_VARARGS, NULL},
    {"graph_finish", graph_finish, METH_O, NULL},     {"graph_launch", graph_launch, METH_VARARGS, NULL},
    {"graph_describe", graph_describe, METH_O, NULL}, {0},
};
