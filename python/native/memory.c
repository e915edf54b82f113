/* Reads tensors, allocates them, and moves them between the host and a GPU. */
#include "python/native/binding.h"

int sc_py_tensor(PyObject *object, void *result) {
    shapecut_tensor *tensor = result;
    PyObject *shape = NULL, *strides = NULL;
    *tensor = (shapecut_tensor){0};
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

PyObject *sc_py_sizes(const int64_t *sizes, int64_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *size = PyLong_FromLongLong(sizes[i]);
        if (!size || PyTuple_SetItem(tuple, i, size))
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *allocate(PyObject *, PyObject *args) {
    shapecut_context *context = NULL;
    shapecut_tensor tensor;
    if (!PyArg_ParseTuple(args, "O&O&", sc_py_context, &context, sc_py_tensor, &tensor))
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
    if (!PyArg_ParseTuple(args, "O&O&O&O&np", sc_py_context, &context, sc_py_address, &stream, sc_py_tensor,
                          &tensor, sc_py_address, &host, &bytes, &upload))
        return NULL;
    SC_RETURN_UNLOCKED(upload ? shapecut_tensor_upload(context, &tensor, host, (size_t)bytes, stream)
                              : shapecut_tensor_download(context, &tensor, host, (size_t)bytes, stream));
}

PyMethodDef sc_py_memory_methods[] = {
    {"allocate", allocate, METH_VARARGS, NULL},
    {"release", release, METH_VARARGS, NULL},
    {"transfer", transfer, METH_VARARGS, NULL},
    {0},
};
