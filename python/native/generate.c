/* Runs a step from the host. */
#include "python/native/binding.h"

typedef struct {
    PyObject *on_token; /* or None */
    PyThreadState *thread;
} listener;

/* An exception, such as that of Ctrl-C, ends every sequence, and stays set for the caller. */
static int pass_on_token(void *state, size_t sequence, int32_t token) {
    listener *own = state;
    int ends = 0;
    PyEval_RestoreThread(own->thread);
    if (PyErr_Occurred() || PyErr_CheckSignals()) {
        ends = 1;
    } else if (own->on_token != Py_None) {
        PyObject *result = PyObject_CallFunction(own->on_token, "ni", (Py_ssize_t)sequence, token);
        ends = !result || result == Py_True;
        Py_XDECREF(result);
    }
    own->thread = PyEval_SaveThread();
    return ends;
}

static bool read_sequence(PyObject *object, shapecut_sequence *sequence) {
    sequence->size = sizeof *sequence;
    return PyArg_ParseTuple(object, "O&LO&LdLdKL", sc_py_address, &sequence->prompt, &sequence->prompt_length,
                            sc_py_address, &sequence->tokens, &sequence->max_tokens, &sequence->temperature,
                            &sequence->top_k, &sequence->top_p, &sequence->seed, &sequence->cached);
}

static PyObject *generate(shapecut_step *step, PyObject *list, shapecut_sequence *sequences,
                          const shapecut_generate_options *options, void *stream) {
    const Py_ssize_t count = PyList_Size(list);
    listener *own = options->state;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!read_sequence(PyList_GetItem(list, i), &sequences[i]))
            return NULL;
    own->thread = PyEval_SaveThread();
    const shapecut_status status = shapecut_step_generate(step, sequences, (size_t)count, options, stream);
    PyEval_RestoreThread(own->thread);
    return PyErr_Occurred() ? NULL : sc_py_result(status);
}

static PyObject *step_generate(PyObject *, PyObject *args) {
    shapecut_step *step = NULL;
    void *stream = NULL;
    PyObject *list = NULL;
    Py_ssize_t stop_bytes = 0;
    listener own = {0};
    shapecut_generate_options options = {sizeof options, .callback = pass_on_token, .state = &own};
    if (!PyArg_ParseTuple(args, "O&O&O!y#OL", sc_py_step, &step, sc_py_address, &stream, &PyList_Type, &list,
                          &options.stop, &stop_bytes, &own.on_token, &options.interval))
        return NULL;
    options.stop_count = (size_t)stop_bytes / sizeof *options.stop;
    shapecut_sequence *sequences = PyMem_Calloc((size_t)PyList_Size(list), sizeof *sequences);
    PyObject *result = sequences ? generate(step, list, sequences, &options, stream) : PyErr_NoMemory();
    PyMem_Free(sequences);
    return result;
}

static PyObject *step_logits(PyObject *, PyObject *args) {
    shapecut_step *step = NULL;
    void *stream = NULL, *prompt = NULL, *logits = NULL;
    long long length = 0;
    if (!PyArg_ParseTuple(args, "O&O&O&LO&", sc_py_step, &step, sc_py_address, &stream, sc_py_address,
                          &prompt, &length, sc_py_address, &logits))
        return NULL;
    SC_RETURN_UNLOCKED(shapecut_step_logits(step, prompt, length, logits, stream));
}

PyMethodDef sc_py_generate_methods[] = {
    {"step_generate", step_generate, METH_VARARGS, NULL},
    {"step_logits", step_logits, METH_VARARGS, NULL},
    {0},
};
