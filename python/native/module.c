/* The module itself, with contexts and selection. */
#include "python/native/binding.h"

#include <stdlib.h>

PyObject *sc_py_result(shapecut_status status) {
    PyObject *kind = PyExc_RuntimeError;
    if (status == SHAPECUT_OK)
        return Py_NewRef(Py_None);
    if (status == SHAPECUT_ERROR_INVALID)
        kind = PyExc_ValueError;
    else if (status == SHAPECUT_ERROR_UNSUPPORTED)
        kind = PyExc_NotImplementedError;
    else if (status == SHAPECUT_ERROR_IO)
        kind = PyExc_OSError;
    else if (status == SHAPECUT_ERROR_NO_MEMORY)
        kind = PyExc_MemoryError;
    return PyErr_Format(kind, "%s", shapecut_last_error());
}

int sc_py_context(PyObject *object, void *context) {
    *(shapecut_context **)context = PyCapsule_GetPointer(object, SC_CONTEXT_CAPSULE);
    return !PyErr_Occurred();
}

int sc_py_address(PyObject *object, void *address) {
    *(void **)address = PyLong_AsVoidPtr(object);
    return !PyErr_Occurred();
}

/* A context is never closed: graphs that PyTorch has captured may run its kernels until the process ends. */
static PyObject *open_context(PyObject *, PyObject *args) {
    shapecut_options options = {.size = sizeof options};
    shapecut_context *context = NULL;
    if (!PyArg_ParseTuple(args, "s", &options.device))
        return NULL;
    const shapecut_status status = shapecut_open(&options, &context);
    return status ? sc_py_result(status) : PyCapsule_New(context, SC_CONTEXT_CAPSULE, NULL);
}

static PyObject *device_name(PyObject *, PyObject *capsule) {
    shapecut_context *context = NULL;
    return sc_py_context(capsule, &context) ? PyUnicode_FromString(shapecut_device_name(context)) : NULL;
}

static PyObject *add_pack(PyObject *, PyObject *args) {
    shapecut_context *context = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(args, "O&y", sc_py_context, &context, &path))
        return NULL;
    SC_RETURN_UNLOCKED(shapecut_add_pack_file(context, path));
}

static PyObject *add_pack_bytes(PyObject *, PyObject *args) {
    shapecut_context *context = NULL;
    const char *bytes = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(args, "O&y#", sc_py_context, &context, &bytes, &size))
        return NULL;
    SC_RETURN_UNLOCKED(shapecut_add_pack(context, bytes, (size_t)size));
}

static PyObject *explain(PyObject *, PyObject *args) {
    shapecut_context *context = NULL;
    const char *problem = NULL;
    char *text = NULL;
    if (!PyArg_ParseTuple(args, "O&s", sc_py_context, &context, &problem))
        return NULL;
    const shapecut_status status = shapecut_explain(context, problem, NULL, &text);
    PyObject *result = status ? sc_py_result(status) : PyUnicode_FromString(text);
    free(text);
    return result;
}

static PyObject *format_bytes(PyObject *, PyObject *args) {
    shapecut_context *context = NULL;
    const char *format = NULL;
    long long count = 0;
    size_t bytes = 0;
    if (!PyArg_ParseTuple(args, "O&sL", sc_py_context, &context, &format, &count))
        return NULL;
    const shapecut_status status = shapecut_format_bytes(context, format, count, &bytes);
    return status ? sc_py_result(status) : PyLong_FromSize_t(bytes);
}

static PyObject *push_overrides(PyObject *, PyObject *args) {
    const char *overrides = NULL;
    return PyArg_ParseTuple(args, "s", &overrides) ? sc_py_result(shapecut_push_overrides(overrides)) : NULL;
}

static PyObject *pop_overrides(PyObject *, PyObject *) {
    return sc_py_result(shapecut_pop_overrides());
}

static PyMethodDef methods[] = {
    {"open", open_context, METH_VARARGS, NULL},
    {"device_name", device_name, METH_O, NULL},
    {"add_pack", add_pack, METH_VARARGS, NULL},
    {"add_pack_bytes", add_pack_bytes, METH_VARARGS, NULL},
    {"explain", explain, METH_VARARGS, NULL},
    {"format_bytes", format_bytes, METH_VARARGS, NULL},
    {"push_overrides", push_overrides, METH_VARARGS, NULL},
    {"pop_overrides", pop_overrides, METH_NOARGS, NULL},
    {0},
};

PyMODINIT_FUNC PyInit__native(void) { // NOLINT(misc-use-internal-linkage): the interpreter looks it up
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "shapecut._native", .m_size = -1,
                                     .m_methods = methods};
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddFunctions(module, sc_py_op_methods) ||
                   PyModule_AddFunctions(module, sc_py_linear_methods) ||
                   PyModule_AddFunctions(module, sc_py_memory_methods) ||
                   PyModule_AddFunctions(module, sc_py_graph_methods) ||
                   PyModule_AddFunctions(module, sc_py_step_methods) ||
                   PyModule_AddFunctions(module, sc_py_model_methods) ||
                   PyModule_AddFunctions(module, sc_py_generate_methods) ||
                   PyModule_AddStringConstant(module, "version", shapecut_version())))
        Py_CLEAR(module);
    return module;
}
