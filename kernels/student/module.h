/* What the files of this extension share. _native.pyi describes what it exports. */
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

/* arithmetic.c */
PyObject *unit_sums(PyObject *module, PyObject *args);
PyObject *softmax_rows(PyObject *module, PyObject *args);

/* word_cache.c */
extern PyType_Spec word_cache_spec;
