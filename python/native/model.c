/* The tensors and the settings of a model's files. */
#include "python/native/binding.h"
#include "shapecut_model.h"

#include <stdlib.h>

static PyObject *describe_tensor(const shapecut_model *model, size_t index) {
    shapecut_model_tensor tensor = {.size = sizeof tensor};
    if (shapecut_model_tensor_at(model, index, &tensor) != SHAPECUT_OK)
        return PyErr_Format(PyExc_ValueError, "%s", shapecut_last_error());
    return Py_BuildValue("ssy#yKK", tensor.name, tensor.type, tensor.shape,
                         (Py_ssize_t)(tensor.dims * (int64_t)sizeof *tensor.shape), tensor.file,
                         (unsigned long long)tensor.offset, (unsigned long long)tensor.bytes);
}

static PyObject *list_tensors(const shapecut_model *model) {
    PyObject *list = PyList_New((Py_ssize_t)shapecut_model_tensor_count(model));
    for (size_t i = 0; list && i < shapecut_model_tensor_count(model); i++) {
        PyObject *tensor = describe_tensor(model, i);
        if (!tensor || PyList_SetItem(list, (Py_ssize_t)i, tensor) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *kind_and_tensors(const shapecut_model *model) {
    return Py_BuildValue("sN", shapecut_model_format(model), list_tensors(model));
}

static PyObject *all_settings(const shapecut_model *model) {
    char *json = NULL;
    if (shapecut_model_setting(model, "", &json) != SHAPECUT_OK)
        return PyErr_Format(PyExc_ValueError, "%s", shapecut_last_error());
    PyObject *text = Py_BuildValue("y", json ? json : "{}");
    free(json);
    return text;
}

static PyObject *ask_model(PyObject *args, PyObject *(*ask)(const shapecut_model *)) {
    const char *path = NULL;
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    shapecut_model *model = NULL;
    if (shapecut_model_open(path, &model) != SHAPECUT_OK)
        return PyErr_Format(PyExc_ValueError, "%s", shapecut_last_error());
    PyObject *result = ask(model);
    shapecut_model_close(model);
    return result;
}

static PyObject *model_tensors(PyObject *, PyObject *args) {
    return ask_model(args, kind_and_tensors);
}

static PyObject *model_settings(PyObject *, PyObject *args) {
    return ask_model(args, all_settings);
}

PyMethodDef sc_py_model_methods[] = {
    {"model_tensors", model_tensors, METH_VARARGS, NULL},
    {"model_settings", model_settings, METH_VARARGS, NULL},
    {0},
};
