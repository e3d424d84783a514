/* FactProgram computes a task's facts from a table whose last row is the event that is being judged.
 *
 * Every comparison with NaN is false, so a row that has no time is within no span of time. */
#include "module.h"

#define SMALLEST_DIVISOR 1e-100 /* Above this, no ratio can overflow. */

typedef enum { VALUE, COUNT, SUM, MEAN, MIN, MAX, DISTINCT, SINCE_LAST, IS_NEW, RATIO_TO_MEDIAN, OP_COUNT } Op;

static const char *const OP_NAMES[OP_COUNT] = {
    "value", "count", "sum", "mean", "min", "max", "distinct", "since_last", "is_new", "ratio_to_median",
};

typedef struct {
    PyObject *name;
    PyObject *column;
    Op op;
    bool needs_time;
    bool has_within;
    double within_ms;
} Fact;

typedef struct {
    PyObject_HEAD
    PyObject *arguments; /* It keeps the names of the facts and of the columns alive. */
    PyObject *time_column;
    Py_ssize_t median_rows;
    Py_ssize_t count;
    Fact *facts;
} FactProgram;

typedef struct {
    const CellTable *table;
    PyObject *columns; /* each column's position, by its name */
    Column times;
    double now;
    double *restrict scratch; /* has room for a number from each row */
} History;

static bool covers(const Fact *fact, const History *history, Py_ssize_t row) {
    if (!fact->has_within) return true;
    double time = number_at(history->times, row);
    return time >= history->now - fact->within_ms && time <= history->now;
}

static PyObject *count_events(const Fact *fact, const History *history) {
    Py_ssize_t count = 0;
    for (Py_ssize_t row = 0; row < history->times.rows; row++) count += covers(fact, history, row);
    return PyLong_FromSsize_t(count);
}

/* Copies the numbers that a fact covers in a range of rows to the scratch, and returns how many there are. */
static Py_ssize_t gather(const Fact *fact, const History *history, Column column, Py_ssize_t start, Py_ssize_t end) {
    Py_ssize_t count = 0;
    for (Py_ssize_t row = start; row < end; row++)
        if (covers(fact, history, row) && !isnan(number_at(column, row)))
            history->scratch[count++] = number_at(column, row);
    return count;
}

static PyObject *summarise(const Fact *fact, const History *history, Column column) {
    double *numbers = history->scratch;
    Py_ssize_t count = gather(fact, history, column, 0, column.rows);
    if (fact->op == SUM) return PyFloat_FromDouble(exact_sum(numbers, count));
    if (count == 0) Py_RETURN_NONE; /* A resent event's row may be from before the task read this field. */
    if (fact->op == MEAN) return PyFloat_FromDouble(exact_sum(numbers, count) / count);
    double extreme = numbers[0];
    for (Py_ssize_t i = 1; i < count; i++)
        if (fact->op == MIN ? numbers[i] < extreme : numbers[i] > extreme) extreme = numbers[i];
    return PyFloat_FromDouble(extreme);
}

/* Counts with a hash set that probes linearly. A digest is its own hash, and 0 marks a free slot. */
static PyObject *count_distinct(const Fact *fact, const History *history, Column column) {
    size_t size = 2;
    while (size < 2 * (size_t)column.rows) size *= 2;
    int64_t *seen = PyMem_Calloc(size, sizeof *seen);
    if (!seen) return PyErr_NoMemory();
    Py_ssize_t count = 0;
    for (Py_ssize_t row = 0; row < column.rows; row++) {
        int64_t digest = digest_at(column, row);
        if (digest == 0 || !covers(fact, history, row)) continue;
        size_t slot = (size_t)digest & (size - 1);
        while (seen[slot] != 0 && seen[slot] != digest) slot = (slot + 1) & (size - 1);
        count += seen[slot] == 0;
        seen[slot] = digest;
    }
    PyMem_Free(seen);
    return PyLong_FromSsize_t(count);
}

static PyObject *seconds_since_last(const History *history) {
    double latest = -INFINITY;
    for (Py_ssize_t row = history->times.rows - 2; row >= 0; row--) {
        double time = number_at(history->times, row);
        if (time > latest && time <= history->now) latest = time;
    }
    return latest == -INFINITY ? Py_NewRef(Py_None) : PyFloat_FromDouble((history->now - latest) / 1000);
}

static PyObject *is_new(Column column) {
    int64_t own = digest_at(column, column.rows - 1);
    bool has_earlier_name = false;
    for (Py_ssize_t row = 0; row < column.rows - 1; row++) {
        if (digest_at(column, row) == own) Py_RETURN_FALSE;
        has_earlier_name |= digest_at(column, row) != 0;
    }
    return Py_NewRef(has_earlier_name ? Py_True : Py_None);
}

static PyObject *ratio_to_median(const Fact *fact, const History *history, Column column, Py_ssize_t median_rows) {
    Py_ssize_t start = column.rows > median_rows ? column.rows - median_rows : 0;
    Py_ssize_t count = gather(fact, history, column, start, column.rows - 1);
    double usual = count ? median(history->scratch, count) : 0;
    if (fabs(usual) < SMALLEST_DIVISOR) Py_RETURN_NONE;
    return PyFloat_FromDouble(number_at(column, column.rows - 1) / usual);
}

static bool find_column(const History *history, PyObject *name, Column *column) {
    PyObject *index = PyObject_GetItem(history->columns, name);
    bool is_found = index && read_column(history->table, index, column);
    Py_XDECREF(index);
    return is_found;
}

static PyObject *look_back(const FactProgram *program, const Fact *fact, const History *history) {
    if (!history->table) return PyErr_Format(PyExc_ValueError, "the fact %U needs a history", fact->name);
    Column column;
    if (!find_column(history, fact->column, &column)) return NULL;
    switch (fact->op) {
    case COUNT: return count_events(fact, history);
    case DISTINCT: return count_distinct(fact, history, column);
    case SINCE_LAST: return seconds_since_last(history);
    case IS_NEW: return is_new(column);
    case RATIO_TO_MEDIAN: return ratio_to_median(fact, history, column, program->median_rows);
    default: return summarise(fact, history, column);
    }
}

static bool is_missing(PyObject *cell) {
    if (!cell) return true;
    return PyFloat_CheckExact(cell) ? isnan(PyFloat_AsDouble(cell)) : PyObject_Not(cell);
}

/* Adds each fact to `values`, and the names of those whose field or time the event lacks to `unreadable`. */
static bool compute(
    const FactProgram *program, PyObject *cells, const History *history, PyObject *values, PyObject *unreadable
) {
    bool lacks_time = is_missing(PyDict_GetItem(cells, program->time_column));
    for (const Fact *fact = program->facts; fact < program->facts + program->count; fact++) {
        bool has_field = fact->op != COUNT && fact->op != SINCE_LAST;
        PyObject *own = has_field ? PyDict_GetItem(cells, fact->column) : NULL;
        PyObject *value;
        if ((fact->needs_time && lacks_time) || (has_field && is_missing(own)))
            value = PyList_Append(unreadable, fact->name) ? NULL : Py_NewRef(Py_None);
        else value = fact->op == VALUE ? Py_NewRef(own) : look_back(program, fact, history);
        bool is_added = value && PyDict_SetItem(values, fact->name, value) == 0;
        Py_XDECREF(value);
        if (!is_added) return false;
    }
    return true;
}

/* If this succeeds, the caller frees the history's scratch. */
static bool open_history(const FactProgram *program, PyObject *table, PyObject *columns, History *history) {
    if (!Py_IS_TYPE(table, cell_table_type) || ((CellTable *)table)->rows == 0) {
        PyErr_SetString(PyExc_ValueError, "a history must be a CellTable with a row for the event");
        return false;
    }
    history->table = (CellTable *)table;
    history->columns = columns;
    if (!find_column(history, program->time_column, &history->times)) return false;
    history->now = number_at(history->times, history->times.rows - 1);
    history->scratch = PyMem_Malloc(sizeof(double) * history->times.rows);
    if (!history->scratch) PyErr_NoMemory();
    return history->scratch != NULL;
}

static bool is_late(const History *history) {
    return history->times.rows > 1 && history->now < number_at(history->times, history->times.rows - 2);
}

static PyObject *run(FactProgram *program, PyObject *const *args, Py_ssize_t count) {
    if (!check_argument_count(count, 3)) return NULL;
    if (!PyDict_CheckExact(args[0])) return PyErr_Format(PyExc_TypeError, "the event's cells must be a dict");
    History history = {0};
    if (args[1] != Py_None && !open_history(program, args[1], args[2], &history)) return NULL;
    PyObject *values = PyDict_New();
    PyObject *unreadable = PyList_New(0);
    PyObject *result = NULL;
    if (values && unreadable && compute(program, args[0], &history, values, unreadable))
        result = PyTuple_Pack(3, values, unreadable, is_late(&history) ? Py_True : Py_False);
    Py_XDECREF(values);
    Py_XDECREF(unreadable);
    PyMem_Free(history.scratch);
    return result;
}

static bool read_fact(PyObject *tuple, Fact *fact) {
    const char *op;
    PyObject *within;
    int needs_time;
    if (!PyArg_ParseTuple(tuple, "UsUOp", &fact->name, &op, &fact->column, &within, &needs_time)) return false;
    fact->needs_time = needs_time;
    fact->has_within = within != Py_None;
    fact->within_ms = fact->has_within ? PyFloat_AsDouble(within) : 0;
    fact->op = 0;
    while (fact->op < OP_COUNT && strcmp(op, OP_NAMES[fact->op]) != 0) fact->op++;
    if (fact->op == OP_COUNT) PyErr_Format(PyExc_ValueError, "there is no op %s", op);
    return !PyErr_Occurred();
}

static PyObject *new_program(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *facts, *time_column;
    Py_ssize_t median_rows;
    if (!PyArg_ParseTuple(args, "O!Un", &PyTuple_Type, &facts, &time_column, &median_rows)) return NULL;
    if (median_rows < 1) return PyErr_Format(PyExc_ValueError, "a median needs a row");
    FactProgram *program = PyObject_New(FactProgram, type);
    if (!program) return NULL;
    program->arguments = Py_NewRef(args);
    program->time_column = time_column;
    program->median_rows = median_rows;
    program->count = PyTuple_Size(facts);
    program->facts = PyMem_Calloc(program->count, sizeof(Fact));
    if (!program->facts) {
        Py_DECREF(program);
        return PyErr_NoMemory();
    }
    for (Py_ssize_t i = 0; program && i < program->count; i++)
        if (!read_fact(PyTuple_GetItem(facts, i), &program->facts[i])) Py_CLEAR(program);
    return (PyObject *)program;
}

static void dealloc(FactProgram *program) {
    Py_DECREF(program->arguments);
    PyMem_Free(program->facts);
    free_instance((PyObject *)program);
}

static PyMethodDef methods[] = {{"run", (PyCFunction)run, METH_FASTCALL, NULL}, {0}};

static PyType_Slot slots[] = {{Py_tp_new, new_program}, {Py_tp_dealloc, dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec fact_program_spec = {
    "riparian.kernels.tabular._native.FactProgram", sizeof(FactProgram), 0, Py_TPFLAGS_DEFAULT, slots,
};
