/* Makes steps, and gives them memory and weights. */
#include "python/native/binding.h"
#include "shapecut_model.h"

#define STEP_CAPSULE "shapecut.step"

int sc_py_step(PyObject *object, void *step) {
    *(shapecut_step **)step = PyCapsule_GetPointer(object, STEP_CAPSULE);
    return !PyErr_Occurred();
}

static void destroy_step(PyObject *capsule) {
    shapecut_step_destroy(PyCapsule_GetPointer(capsule, STEP_CAPSULE));
}

static PyObject *step_create(PyObject *, PyObject *args) {
    shapecut_context *context = NULL;
    shapecut_step_options options = {.size = sizeof options};
    shapecut_step *step = NULL;
    if (!PyArg_ParseTuple(args, "O&sLL", sc_py_context, &context, &options.program, &options.sequences,
                          &options.context))
        return NULL;
    const shapecut_status status = shapecut_step_create(context, &options, &step);
    if (status)
        return sc_py_result(status);
    PyObject *capsule = PyCapsule_New(step, STEP_CAPSULE, destroy_step);
    if (!capsule)
        shapecut_step_destroy(step);
    return capsule;
}

static PyObject *step_describe(PyObject *, PyObject *object) {
    shapecut_step *step = NULL;
    shapecut_step_info info = {.size = sizeof info};
    if (!sc_py_step(object, &step))
        return NULL;
    const shapecut_status status = shapecut_step_describe(step, &info);
    return status ? sc_py_result(status)
                  : Py_BuildValue("LLny#", info.context, info.vocabulary, info.tensor_count,
                                  info.stop_count ? (const char *)info.stop : "",
                                  info.stop_count * sizeof *info.stop);
}

static PyObject *step_tensor(PyObject *, PyObject *args) {
    shapecut_step *step = NULL;
    Py_ssize_t index = 0;
    shapecut_tensor_info info = {.size = sizeof info};
    shapecut_tensor tensor = {.size = sizeof tensor};
    if (!PyArg_ParseTuple(args, "O&n", sc_py_step, &step, &index))
        return NULL;
    shapecut_status status = shapecut_step_describe_tensor(step, (size_t)index, &info);
    if (!status)
        status = shapecut_step_tensor(step, info.name, &tensor);
    return status ? sc_py_result(status)
                  : Py_BuildValue("sLsnn(NsNN)", info.name, info.role, info.layout, info.first_source,
                                  info.source_count, PyLong_FromVoidPtr(tensor.data), tensor.type,
                                  sc_py_sizes(tensor.shape, tensor.dims),
                                  sc_py_sizes(tensor.strides, tensor.dims));
}

static PyObject *step_source(PyObject *, PyObject *args) {
    shapecut_step *step = NULL;
    Py_ssize_t index = 0;
    shapecut_source_info info = {.size = sizeof info};
    if (!PyArg_ParseTuple(args, "O&n", sc_py_step, &step, &index))
        return NULL;
    const shapecut_status status = shapecut_step_describe_source(step, (size_t)index, &info);
    return status ? sc_py_result(status)
                  : Py_BuildValue("ssNdz", info.name, info.type, sc_py_sizes(info.shape, info.dims),
                                  info.addend, info.imported_by);
}

static PyObject *step_bind(PyObject *, PyObject *args) {
    shapecut_step *step = NULL;
    const char *name = NULL;
    shapecut_tensor tensor;
    if (!PyArg_ParseTuple(args, "O&sO&", sc_py_step, &step, &name, sc_py_tensor, &tensor))
        return NULL;
    return sc_py_result(shapecut_step_bind(step, name, &tensor));
}

static PyObject *step_allocate(PyObject *, PyObject *object) {
    shapecut_step *step = NULL;
    if (!sc_py_step(object, &step))
        return NULL;
    SC_RETURN_UNLOCKED(shapecut_step_allocate(step));
}

static PyObject *step_load(PyObject *, PyObject *args) {
    shapecut_step *step = NULL;
    void *stream = NULL;
    Py_ssize_t index = 0;
    shapecut_tensor from;
    int on_device = 0;
    if (!PyArg_ParseTuple(args, "O&O&nO&p", sc_py_step, &step, sc_py_address, &stream, &index, sc_py_tensor,
                          &from, &on_device))
        return NULL;
    const shapecut_memory memory = on_device ? SHAPECUT_DEVICE_MEMORY : SHAPECUT_HOST_MEMORY;
    SC_RETURN_UNLOCKED(shapecut_step_load(step, (size_t)index, &from, memory, stream));
}

static shapecut_status load_files(shapecut_step *step, const char *path) {
    shapecut_model *model = NULL;
    shapecut_status status = shapecut_model_open(path, &model);
    if (!status)
        status = shapecut_model_load(model, step);
    shapecut_model_close(model);
    return status;
}

static PyObject *step_load_files(PyObject *, PyObject *args) {
    shapecut_step *step = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(args, "O&y", sc_py_step, &step, &path))
        return NULL;
    SC_RETURN_UNLOCKED(load_files(step, path));
}

PyMethodDef sc_py_step_methods[] = {
    {"step_create", step_create, METH_VARARGS, NULL},
    {"step_describe", step_describe, METH_O, NULL},
    {"step_tensor", step_tensor, METH_VARARGS, NULL},
    {"step_source", step_source, METH_VARARGS, NULL},
    {"step_bind", step_bind, METH_VARARGS, NULL},
    {"step_allocate", step_allocate, METH_O, NULL},
    {"step_load", step_load, METH_VARARGS, NULL},
    {"step_load_files", step_load_files, METH_VARARGS, NULL},
    {0},
};
