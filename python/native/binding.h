/* What the parts of shapecut._native share. The module only carries values to and from the C API: addresses
 * are integers, and the package has checked them against shapes before they get here. */
#ifndef SC_BINDING_H
#define SC_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "shapecut.h"

#include <stdbool.h>

#define SC_CONTEXT_CAPSULE "shapecut.context"
#define SC_PLAN_CAPSULE "shapecut.plan"

enum { SC_PY_MOST_ARGUMENTS = 32 };

/* The arguments of an op. Their names and types are borrowed from Python's strings. */
typedef struct {
    size_t count;
    shapecut_argument arguments[SC_PY_MOST_ARGUMENTS];
    shapecut_tensor tensors[SC_PY_MOST_ARGUMENTS];
} sc_py_call;

/* None, or NULL with the exception that suits the status. */
PyObject *sc_py_result(shapecut_status status);

/* A shape or its strides, as a tuple. */
PyObject *sc_py_sizes(const int64_t *sizes, int64_t count);

/* Converters for PyArg_ParseTuple's "O&". */
int sc_py_context(PyObject *object, void *context);
int sc_py_address(PyObject *object, void *address);
int sc_py_plan(PyObject *object, void *plan);
int sc_py_step(PyObject *object, void *step);
/* A shapecut_tensor, from (address, type, shape, strides). */
int sc_py_tensor(PyObject *object, void *result);
/* An sc_py_call, from a dict of such tuples and of numbers. */
int sc_py_arguments(PyObject *object, void *result);

/* Returns the result of a call that may take long, and lets other threads run meanwhile. */
#define SC_RETURN_UNLOCKED(call)                     \
    do {                                             \
        PyThreadState *thread = PyEval_SaveThread(); \
        const shapecut_status outcome = (call);      \
        PyEval_RestoreThread(thread);                \
        return sc_py_result(outcome);                \
    } while (0)

extern PyMethodDef sc_py_op_methods[], sc_py_linear_methods[], sc_py_memory_methods[], sc_py_graph_methods[],
    sc_py_step_methods[], sc_py_model_methods[], sc_py_generate_methods[];

#endif
