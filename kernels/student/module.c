/* The parts of a student that aren't matrix products. _native.pyi describes them.
 *
 * Each sum has one order, and the build forbids contraction. So the compiler may spread columns over vector lanes, and
 * the bits are still the same on every machine. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "../cpu/elementary.h"

enum { WIDTH = 128, LANES = 16 }; /* engine/student/network.py has the same width. */

static void add_row(float *restrict sum, const int8_t *restrict row, float scale) {
    for (int column = 0; column < WIDTH; column++) sum[column] += scale * row[column];
}

static void write_unit_vector(const float *restrict sum, float *restrict out) {
    float lanes[LANES] = {0};
    for (int start = 0; start < WIDTH; start += LANES)
        for (int lane = 0; lane < LANES; lane++) lanes[lane] += sum[start + lane] * sum[start + lane];
    float total = 0;
    for (int lane = 0; lane < LANES; lane++) total += lanes[lane];
    float scale = 1 / (sqrtf(total) + 1e-6f);
    for (int column = 0; column < WIDTH; column++) out[column] = scale * sum[column];
}

static bool are_in_range(const int32_t *rows, Py_ssize_t count, const int64_t *ends, Py_ssize_t bags, Py_ssize_t limit) {
    for (Py_ssize_t i = 0; i < count; i++)
        if (rows[i] >= limit) return false;
    for (Py_ssize_t bag = 0; bag < bags; bag++)
        if (ends[bag] > count || ends[bag] < (bag ? ends[bag - 1] : 0)) return false;
    return true;
}

static void sum_bags(
    const int8_t *table, const float *scales, const int32_t *rows, const int64_t *ends, Py_ssize_t bags, float *out
) {
    int64_t next = 0;
    for (Py_ssize_t bag = 0; bag < bags; bag++) {
        float sum[WIDTH] = {0};
        for (; next < ends[bag]; next++)
            if (rows[next] >= 0) add_row(sum, table + (Py_ssize_t)rows[next] * WIDTH, scales[rows[next]]);
        write_unit_vector(sum, out + bag * WIDTH);
    }
}

static PyObject *unit_sums(PyObject *module, PyObject *args) {
    Py_buffer table, scales, rows, ends, out;
    if (!PyArg_ParseTuple(args, "y*y*y*y*w*", &table, &scales, &rows, &ends, &out)) return NULL;
    Py_ssize_t bags = ends.len / 8;
    Py_ssize_t table_rows = scales.len / 4;
    bool is_valid = table.len == table_rows * WIDTH && out.len == 4 * bags * WIDTH &&
                    are_in_range(rows.buf, rows.len / 4, ends.buf, bags, table_rows);
    if (is_valid) sum_bags(table.buf, scales.buf, rows.buf, ends.buf, bags, out.buf);
    Py_buffer *views[] = {&table, &scales, &rows, &ends, &out};
    for (size_t i = 0; i < sizeof views / sizeof *views; i++) PyBuffer_Release(views[i]);
    if (!is_valid) return PyErr_Format(PyExc_ValueError, "the rows and the bags don't suit the table");
    Py_RETURN_NONE;
}

static void softmax_row(double *row, Py_ssize_t width) {
    double largest = row[0];
    for (Py_ssize_t i = 1; i < width; i++)
        if (row[i] > largest) largest = row[i];
    double total = 0;
    for (Py_ssize_t i = 0; i < width; i++) {
        row[i] = portable_exp(row[i] - largest);
        total += row[i];
    }
    for (Py_ssize_t i = 0; i < width; i++) row[i] /= total;
}

static PyObject *softmax_rows(PyObject *module, PyObject *args) {
    Py_buffer matrix;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(args, "w*n", &matrix, &width)) return NULL;
    bool is_valid = width > 0 && matrix.len % (8 * width) == 0;
    for (Py_ssize_t start = 0; is_valid && start < matrix.len / 8; start += width)
        softmax_row((double *)matrix.buf + start, width);
    PyBuffer_Release(&matrix);
    if (!is_valid) return PyErr_Format(PyExc_ValueError, "the matrix doesn't have this width");
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"unit_sums", unit_sums, METH_VARARGS, NULL},
    {"softmax_rows", softmax_rows, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "riparian.kernels.student._native", NULL, -1, functions};

PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&definition); }
