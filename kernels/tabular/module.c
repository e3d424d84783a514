/* This file defines the extension module. */
#include "module.h"

static PyMethodDef functions[] = {
    {"fill_fact_columns", fill_fact_columns, METH_VARARGS, NULL},
    {"add_tree_logits", add_tree_logits, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "riparian.kernels.tabular._native", NULL, -1, functions};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    cell_table_type = module ? (PyTypeObject *)PyType_FromSpec(&cell_table_spec) : NULL;
    PyTypeObject *program_type = cell_table_type ? (PyTypeObject *)PyType_FromSpec(&fact_program_spec) : NULL;
    if (!program_type || PyModule_AddType(module, cell_table_type) || PyModule_AddType(module, program_type))
        Py_CLEAR(module);
    Py_XDECREF((PyObject *)program_type);
    return module;
}
