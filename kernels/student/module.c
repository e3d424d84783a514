/* This file defines the extension module. */
#include "module.h"

static PyMethodDef functions[] = {
    {"unit_sums", unit_sums, METH_VARARGS, NULL},
    {"softmax_rows", softmax_rows, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "riparian.kernels.student._native", NULL, -1, functions};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    PyObject *type = module ? PyType_FromSpec(&word_cache_spec) : NULL;
    if (!type || PyModule_AddType(module, (PyTypeObject *)type)) Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
