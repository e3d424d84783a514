/* Applies boosted trees. engine/fitted/trees.py describes their arrays. */
#include "module.h"

enum { DEPTH = 3, LEAVES = 1 << DEPTH, BRANCHES = LEAVES - 1 };

typedef struct {
    Py_ssize_t count;
    const int64_t *options;
    const int64_t *features;
    const double *thresholds;
    const uint8_t *missing_left;
    const double *leaves;
} Trees;

typedef struct {
    Py_ssize_t rows;
    Py_ssize_t width;
    Py_ssize_t options;
    const double *values; /* [rows, width] */
    double *logits;       /* [rows, options] */
    double *sums;         /* scratch, [rows] */
} Batch;

static double leaf_value(const Trees *trees, Py_ssize_t tree, const double *values) {
    Py_ssize_t node = 0; /* Node n has the children 2n + 1 and 2n + 2. */
    for (int level = 0; level < DEPTH; level++) {
        Py_ssize_t at = tree * BRANCHES + node;
        double value = values[trees->features[at]];
        bool goes_left = (value <= trees->thresholds[at]) | (isnan(value) && trees->missing_left[at]);
        node = 2 * node + 2 - goes_left;
    }
    return trees->leaves[tree * LEAVES + node - BRANCHES];
}

/* Sums an option's leaves in the trees' order, and only then adds the sum to its logit. That order fixes the bits. */
static void add_leaves(const Trees *trees, Py_ssize_t option, const Batch *batch) {
    for (Py_ssize_t row = 0; row < batch->rows; row++) batch->sums[row] = -0.0; /* Adding -0.0 changes no number. */
    for (Py_ssize_t tree = 0; tree < trees->count; tree++) {
        if (trees->options[tree] != option) continue;
        for (Py_ssize_t row = 0; row < batch->rows; row++)
            batch->sums[row] += leaf_value(trees, tree, batch->values + row * batch->width);
    }
    for (Py_ssize_t row = 0; row < batch->rows; row++) batch->logits[row * batch->options + option] += batch->sums[row];
}

static bool are_indices(const int64_t *indices, Py_ssize_t count, Py_ssize_t limit) {
    for (Py_ssize_t i = 0; i < count; i++)
        if (indices[i] < 0 || indices[i] >= limit) return false;
    return true;
}

static PyObject *apply_trees(const Trees *trees, const Py_buffer *values, const Py_buffer *logits, Py_ssize_t rows) {
    if (rows <= 0) Py_RETURN_NONE;
    Py_ssize_t width = values->len / 8 / rows;
    Py_ssize_t options = logits->len / 8 / rows;
    if (!are_indices(trees->options, trees->count, options) ||
        !are_indices(trees->features, trees->count * BRANCHES, width))
        return PyErr_Format(PyExc_ValueError, "a tree names a feature or an option that doesn't exist");
    Batch batch = {rows, width, options, values->buf, logits->buf, PyMem_Malloc(sizeof(double) * rows)};
    if (!batch.sums) return PyErr_NoMemory();
    for (Py_ssize_t option = 0; option < options; option++) add_leaves(trees, option, &batch);
    PyMem_Free(batch.sums);
    Py_RETURN_NONE;
}

PyObject *add_tree_logits(PyObject *module, PyObject *args) {
    Py_buffer options, features, thresholds, missing_left, leaves, values, logits;
    Py_ssize_t rows;
    if (!PyArg_ParseTuple(
            args, "y*y*y*y*y*y*w*n", &options, &features, &thresholds, &missing_left, &leaves, &values, &logits, &rows
        ))
        return NULL;
    Trees trees = {options.len / 8, options.buf, features.buf, thresholds.buf, missing_left.buf, leaves.buf};
    Py_ssize_t branches = trees.count * BRANCHES;
    bool sizes_agree = features.len == 8 * branches && thresholds.len == 8 * branches && missing_left.len == branches &&
                       leaves.len == 8 * trees.count * LEAVES;
    PyObject *result = sizes_agree ? apply_trees(&trees, &values, &logits, rows)
                                   : PyErr_Format(PyExc_ValueError, "the trees' arrays differ in size");
    Py_buffer *views[] = {&options, &features, &thresholds, &missing_left, &leaves, &values, &logits};
    for (size_t i = 0; i < sizeof views / sizeof *views; i++) PyBuffer_Release(views[i]);
    return result;
}

static bool fill_row(PyObject *facts, PyObject *names, Py_ssize_t width, double *row) {
    for (Py_ssize_t i = 0; i < width; i++) {
        PyObject *value = PyDict_GetItemWithError(facts, PyTuple_GetItem(names, i));
        row[i] = !value || value == Py_None ? NAN : PyFloat_AsDouble(value);
        if (PyErr_Occurred()) return false;
    }
    return true;
}

PyObject *fill_fact_columns(PyObject *module, PyObject *args) {
    PyObject *facts, *names;
    Py_buffer out;
    if (!PyArg_ParseTuple(args, "O!O!w*", &PyList_Type, &facts, &PyTuple_Type, &names, &out)) return NULL;
    Py_ssize_t rows = PyList_Size(facts);
    Py_ssize_t width = PyTuple_Size(names);
    bool is_filled = out.len == 8 * rows * width;
    if (!is_filled) PyErr_SetString(PyExc_ValueError, "the buffer needs a number for each fact of each event");
    for (Py_ssize_t row = 0; is_filled && row < rows; row++) {
        PyObject *own = PyList_GetItem(facts, row);
        is_filled = own && fill_row(own, names, width, (double *)out.buf + row * width);
    }
    PyBuffer_Release(&out);
    return is_filled ? Py_NewRef(Py_None) : NULL;
}
