/* What the files of this extension share. _native.pyi describes what it exports. Every function holds the GIL. */
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef union {
    double number;  /* NaN if it is missing */
    int64_t digest; /* 0 if it is missing */
} Cell;

/* The memory that tables share. A row that has been written never changes. */
typedef struct {
    Py_ssize_t tables; /* how many use it */
    Py_ssize_t written_rows;
    Py_ssize_t capacity;
    Cell cells[];
} Block;

typedef struct {
    PyObject_HEAD
    Block *block;
    Py_ssize_t start; /* the block's row at which the table begins */
    Py_ssize_t rows;
    Py_ssize_t width;
} CellTable;

typedef struct {
    const Cell *cells;
    Py_ssize_t stride;
    Py_ssize_t rows;
} Column;

static inline double number_at(Column column, Py_ssize_t row) { return column.cells[row * column.stride].number; }
static inline int64_t digest_at(Column column, Py_ssize_t row) { return column.cells[row * column.stride].digest; }

static inline bool check_argument_count(Py_ssize_t given, Py_ssize_t expected) {
    if (given != expected) PyErr_Format(PyExc_TypeError, "expected %zd arguments, got %zd", expected, given);
    return given == expected;
}

/* Frees an instance of a type that was made from a spec. Each instance holds a reference to its type. */
static inline void free_instance(PyObject *instance) {
    PyTypeObject *type = Py_TYPE(instance);
    PyObject_Free(instance);
    Py_DECREF(type);
}

/* cell_table.c */
extern PyType_Spec cell_table_spec;
extern PyTypeObject *cell_table_type;
bool read_column(const CellTable *table, PyObject *index, Column *column);

/* fact_program.c */
extern PyType_Spec fact_program_spec;

/* summaries.c. Both functions overwrite the numbers. */
double exact_sum(double *numbers, Py_ssize_t count);
double median(double *numbers, Py_ssize_t count);

/* trees.c */
PyObject *fill_fact_columns(PyObject *module, PyObject *args);
PyObject *add_tree_logits(PyObject *module, PyObject *args);
