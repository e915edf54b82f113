/* The calls that take shapecut_tensor: memory, copy, add and graphs. */
#include "python/native/binding.h"

#define GRAPH_CAPSULE "shapecut.graph"

/* From (address, type, shape, strides), whose type it borrows. None leaves the size 0. */
static int read_tensor(PyObject *object, void *result) {
    shapecut_tensor *tensor = result;
    PyObject *shape = NULL, *strides = NULL;
    *tensor = (shapecut_tensor){0};
    if (object == Py_None)
        return 1;
    if (!PyArg_ParseTuple(object, "O&sO!O!", sc_py_address, &tensor->data, &tensor->type, &PyTuple_Type,
                          &shape, &PyTuple_Type, &strides))
        return 0;
    tensor->size = sizeof *tensor;
    tensor->dims = PyTuple_Size(shape); /* the runtime refuses too many */
    for (int i = 0; i < tensor->dims && i < SHAPECUT_MAX_DIMS && !PyErr_Occurred(); i++) {
        tensor->shape[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
        tensor->strides[i] = PyLong_AsLongLong(PyTuple_GetItem(strides, i));
    }
    return !PyErr_Occurred();
}

static int read_graph(PyObject *object, void *graph) {
    *(shapecut_graph **)graph = PyCapsule_GetPointer(object, GRAPH_CAPSULE);
    return !PyErr_Occurred();
}

static PyObject *allocate(PyObject *, PyObject *args) {
    shapecut_context *context = NULL;
    shapecut_tensor tensor;
    if (!PyArg_ParseTuple(args, "O&O&", sc_py_context, &context, read_tensor, &tensor))
        return NULL;
    const shapecut_tensor like = tensor;
    const shapecut_status status =
        shapecut_tensor_allocate(context, &tensor, like.type, like.dims, like.shape);
    return status ? sc_py_result(status) : PyLong_FromVoidPtr(tensor.data);
}

static PyObject *release(PyObject *, PyObject *args) {
    shapecut_context *context = NULL;
    shapecut_tensor tensor = {.size = sizeof tensor};
    if (!PyArg_ParseTuple(args, "O&O&", sc_py_context, &context, sc_py_address, &tensor.data))
        return NULL;
    shapecut_tensor_free(context, &tensor);
    Py_RETURN_NONE;
}

static PyObject *transfer(PyObject *, PyObject *args) {
    shapecut_context *context = NULL;
    shapecut_tensor tensor;
    void *stream = NULL, *host = NULL;
    Py_ssize_t bytes = 0;
    int upload = 0;
    if (!PyArg_ParseTuple(args, "O&O&O&O&np", sc_py_context, &context, sc_py_address, &stream, read_tensor,
                          &tensor, sc_py_address, &host, &bytes, &upload))
        return NULL;
    SC_RETURN_UNLOCKED(upload ? shapecut_tensor_upload(context, &tensor, host, (size_t)bytes, stream)
                              : shapecut_tensor_download(context, &tensor, host, (size_t)bytes, stream));
}

/* to = a + b, or a copy of a if b is None. */
static PyObject *combine(PyObject *, PyObject *args) {
    shapecut_context *context = NULL;
    shapecut_tensor a, b, to;
    void *stream = NULL;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&", sc_py_context, &context, sc_py_address, &stream, read_tensor,
                          &a, read_tensor, &b, read_tensor, &to))
        return NULL;
    SC_RETURN_UNLOCKED(b.size ? shapecut_add(context, &a, &b, &to, stream)
                              : shapecut_copy(context, &a, &to, stream));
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

static PyObject *graph_linear(PyObject *, PyObject *args) {
    shapecut_graph *graph = NULL;
    shapecut_linear_node node = {.size = sizeof node};
    const shapecut_tensor **const fields[] = {&node.x,         &node.w,           &node.bias, &node.y,
                                              &node.scales,    &node.norm_weight, &node.w_up, &node.bias_up,
                                              &node.scales_up, &node.residual};
    enum { COUNT = sizeof fields / sizeof *fields };
    shapecut_tensor tensors[COUNT];
    PyObject *operands = NULL;
    if (!PyArg_ParseTuple(args, "O&O!zzzzd", read_graph, &graph, &PyTuple_Type, &operands, &node.scaling,
                          &node.layout, &node.norm, &node.glu, &node.epsilon))
        return NULL;
    for (int i = 0; i < COUNT; i++) {
        PyObject *operand = PyTuple_GetItem(operands, i);
        if (!operand || !read_tensor(operand, &tensors[i]))
            return NULL;
        *fields[i] = tensors[i].size ? &tensors[i] : NULL;
    }
    return sc_py_result(shapecut_graph_linear(graph, &node));
}

/* As combine, or with an activation to = a * act(b). */
static PyObject *graph_combine(PyObject *, PyObject *args) {
    shapecut_graph *graph = NULL;
    shapecut_tensor a, b, to;
    const char *act = NULL;
    if (!PyArg_ParseTuple(args, "O&O&O&O&z", read_graph, &graph, read_tensor, &a, read_tensor, &b,
                          read_tensor, &to, &act))
        return NULL;
    if (act)
        return sc_py_result(shapecut_graph_glu(graph, act, &a, &b, &to));
    return sc_py_result(b.size ? shapecut_graph_add(graph, &a, &b, &to)
                               : shapecut_graph_copy(graph, &a, &to));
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

PyMethodDef sc_py_tensor_methods[] = {
    {"allocate", allocate, METH_VARARGS, NULL},
    {"release", release, METH_VARARGS, NULL},
    {"transfer", transfer, METH_VARARGS, NULL},
    {"combine", combine, METH_VARARGS, NULL},
    {"graph_create", graph_create, METH_O, NULL},
    {"graph_linear", graph_linear, METH_VARARGS, NULL},
    {"graph_combine", graph_combine, METH_VARARGS, NULL},
    {"graph_finish", graph_finish, METH_O, NULL},
    {"graph_launch", graph_launch, METH_VARARGS, NULL},
    {"graph_describe", graph_describe, METH_O, NULL},
    {0},
};
