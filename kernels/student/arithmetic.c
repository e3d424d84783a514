/* The parts of a student that aren't matrix products.
 *
 * Each sum has one order, and the build forbids contraction. So the compiler may spread columns over vector lanes, and
 * the bits are still the same on every machine. */
#include "module.h"
#include <math.h>

#include "../cpu/elementary.h"

enum { WIDTH = 128, LANES = 16 }; /* engine/student/network.py has the same width. */

#define INLINE static inline __attribute__((always_inline))

INLINE void add_row(float *restrict sum, const int8_t *restrict row, float scale) {
    for (int column = 0; column < WIDTH; column++) sum[column] += scale * row[column];
}

INLINE void write_unit_vector(const float *restrict sum, float *restrict out) {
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

typedef struct {
    const int8_t *table;
    const float *scales;
    const int32_t *rows;
    const int64_t *ends;
    Py_ssize_t count;
    float *out;
} Bags;

INLINE void sum_bags(const Bags *bags) {
    int64_t next = 0;
    for (Py_ssize_t bag = 0; bag < bags->count; bag++) {
        float sum[WIDTH] = {0};
        for (; next < bags->ends[bag]; next++) {
            Py_ssize_t row = bags->rows[next];
            if (row >= 0) add_row(sum, bags->table + row * WIDTH, bags->scales[row]);
        }
        write_unit_vector(sum, bags->out + bag * WIDTH);
    }
}

#if defined(__x86_64__)
/* Without AVX2, widening bytes to floats takes most of the time. */
__attribute__((target("avx2"))) static void sum_bags_avx2(const Bags *bags) { sum_bags(bags); }
#endif

static void sum_bags_on(const Bags *bags, bool may_use_avx2) {
#if defined(__x86_64__)
    if (may_use_avx2 && __builtin_cpu_supports("avx2")) {
        sum_bags_avx2(bags);
        return;
    }
#endif
    sum_bags(bags);
}

PyObject *unit_sums(PyObject *module, PyObject *args) {
    Py_buffer table, scales, rows, ends, out;
    int is_portable;
    if (!PyArg_ParseTuple(args, "y*y*y*y*w*p", &table, &scales, &rows, &ends, &out, &is_portable)) return NULL;
    Py_ssize_t bags = ends.len / 8;
    Py_ssize_t table_rows = scales.len / 4;
    bool is_valid = table.len == table_rows * WIDTH && out.len == 4 * bags * WIDTH &&
                    are_in_range(rows.buf, rows.len / 4, ends.buf, bags, table_rows);
    if (is_valid) {
        Py_BEGIN_ALLOW_THREADS
        sum_bags_on(&(Bags){table.buf, scales.buf, rows.buf, ends.buf, bags, out.buf}, !is_portable);
        Py_END_ALLOW_THREADS
    }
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

PyObject *softmax_rows(PyObject *module, PyObject *args) {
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
