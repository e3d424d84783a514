/* CellTable holds the rows of a key's history.
 *
 * Every event on its way to a commit holds its key's history as it was then. Those tables share one block, in which a
 * new row goes after all the rows that they see. */
#include "module.h"

PyTypeObject *cell_table_type;

static Cell *row_at(const CellTable *table, Py_ssize_t row) {
    return table->block->cells + (table->start + row) * table->width;
}

static CellTable *table_in(Block *block, Py_ssize_t start, Py_ssize_t rows, Py_ssize_t width) {
    CellTable *table = PyObject_New(CellTable, cell_table_type);
    if (!table) return NULL;
    block->tables++;
    table->block = block;
    table->start = start;
    table->rows = rows;
    table->width = width;
    return table;
}

/* Returns a table with a block of its own. The caller fills in its cells. */
static CellTable *allocate_table(Py_ssize_t rows, Py_ssize_t width, Py_ssize_t capacity) {
    Block *block = PyMem_Malloc(sizeof(Block) + sizeof(Cell) * capacity * width);
    if (!block) return (CellTable *)PyErr_NoMemory();
    *block = (Block){.written_rows = rows, .capacity = capacity};
    CellTable *table = table_in(block, 0, rows, width);
    if (!table) PyMem_Free(block);
    return table;
}

static void dealloc(CellTable *table) {
    if (--table->block->tables == 0) PyMem_Free(table->block);
    free_instance((PyObject *)table);
}

/* Reads a number from 0 to `largest`. Like every function here that returns a bool, it raises if it returns false. */
static bool read_index(PyObject *object, Py_ssize_t largest, Py_ssize_t *index) {
    *index = PyLong_AsSsize_t(object);
    if (*index >= 0 && *index <= largest) return true;
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_IndexError, "the table has no such row or column");
    return false;
}

bool read_column(const CellTable *table, PyObject *index, Column *column) {
    Py_ssize_t position;
    if (!read_index(index, table->width - 1, &position)) return false;
    *column = (Column){row_at(table, 0) + position, table->width, table->rows};
    return true;
}

static bool read_cell(PyObject *object, Cell *cell) {
    if (PyFloat_CheckExact(object)) cell->number = PyFloat_AsDouble(object);
    else cell->digest = PyLong_AsLongLong(object);
    return cell->digest != -1 || !PyErr_Occurred();
}

static bool fill_column(CellTable *table, Py_ssize_t position, PyObject *bytes) {
    char *cells;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(bytes, &cells, &size)) return false;
    if (size != table->rows * (Py_ssize_t)sizeof(Cell)) {
        PyErr_SetString(PyExc_ValueError, "the columns must have the same number of whole cells");
        return false;
    }
    for (Py_ssize_t row = 0; row < table->rows; row++)
        memcpy(row_at(table, row) + position, cells + row * sizeof(Cell), sizeof(Cell));
    return true;
}

static CellTable *table_of_columns(PyObject *columns) {
    Py_ssize_t width = PyTuple_Size(columns);
    if (width == 0) return (CellTable *)PyErr_Format(PyExc_ValueError, "a table needs a column");
    Py_ssize_t size = PyBytes_Size(PyTuple_GetItem(columns, 0));
    if (size < 0) return NULL;
    Py_ssize_t rows = size / sizeof(Cell);
    CellTable *table = allocate_table(rows, width, rows);
    for (Py_ssize_t position = 0; table && position < width; position++)
        if (!fill_column(table, position, PyTuple_GetItem(columns, position))) Py_CLEAR(table);
    return table;
}

static PyObject *new_table(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *sequence;
    if (!PyArg_ParseTuple(args, "O", &sequence)) return NULL;
    PyObject *columns = PySequence_Tuple(sequence);
    CellTable *table = columns ? table_of_columns(columns) : NULL;
    Py_XDECREF(columns);
    return (PyObject *)table;
}

static Py_ssize_t length(CellTable *table) { return table->rows; }

static PyObject *column_bytes(CellTable *table, PyObject *index) {
    Column column;
    if (!read_column(table, index, &column)) return NULL;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, column.rows * sizeof(Cell));
    if (!bytes) return NULL;
    char *out = PyBytes_AsString(bytes);
    for (Py_ssize_t row = 0; row < column.rows; row++)
        memcpy(out + row * sizeof(Cell), column.cells + row * column.stride, sizeof(Cell));
    return bytes;
}

static const Cell *cell_named_by(CellTable *table, PyObject *const *args, Py_ssize_t count) {
    Py_ssize_t row, position;
    if (!check_argument_count(count, 2) || !read_index(args[0], table->rows - 1, &row)) return NULL;
    return read_index(args[1], table->width - 1, &position) ? row_at(table, row) + position : NULL;
}

static PyObject *cell(CellTable *table, PyObject *const *args, Py_ssize_t count) {
    const Cell *found = cell_named_by(table, args, count);
    return found ? PyLong_FromLongLong(found->digest) : NULL;
}

static PyObject *number(CellTable *table, PyObject *const *args, Py_ssize_t count) {
    const Cell *found = cell_named_by(table, args, count);
    return found ? PyFloat_FromDouble(found->number) : NULL;
}

static PyObject *find(CellTable *table, PyObject *const *args, Py_ssize_t count) {
    Column column;
    Cell wanted;
    if (!check_argument_count(count, 2) || !read_column(table, args[0], &column) || !read_cell(args[1], &wanted))
        return NULL;
    for (Py_ssize_t row = 0; row < column.rows; row++)
        if (digest_at(column, row) == wanted.digest) return PyLong_FromSsize_t(row);
    Py_RETURN_NONE;
}

static PyObject *largest(CellTable *table, PyObject *const *args, Py_ssize_t count) {
    Column column;
    Py_ssize_t rows;
    if (!check_argument_count(count, 2) || !read_column(table, args[0], &column)) return NULL;
    if (!read_index(args[1], table->rows, &rows)) return NULL;
    double most = -INFINITY;
    for (Py_ssize_t row = 0; row < rows; row++)
        if (number_at(column, row) > most) most = number_at(column, row);
    return most == -INFINITY ? Py_NewRef(Py_None) : PyFloat_FromDouble(most);
}

static PyObject *first_within(CellTable *table, PyObject *const *args, Py_ssize_t count) {
    Column column;
    Py_ssize_t split;
    if (!check_argument_count(count, 3) || !read_column(table, args[0], &column)) return NULL;
    if (!read_index(args[1], table->rows, &split)) return NULL;
    double distance = PyFloat_AsDouble(args[2]);
    if (PyErr_Occurred()) return NULL;
    double least = INFINITY;
    for (Py_ssize_t row = split; row < column.rows; row++)
        if (number_at(column, row) < least) least = number_at(column, row);
    for (Py_ssize_t row = 0; row < split; row++)
        if (number_at(column, row) >= least - distance) return PyLong_FromSsize_t(row);
    return PyLong_FromSsize_t(split);
}

/* Returns a table with one more row, which the caller fills in. It copies the rows if the block is full, or if another
 * table has taken the block's next row. */
static CellTable *with_one_more_row(const CellTable *table) {
    Block *block = table->block;
    Py_ssize_t end = table->start + table->rows;
    if (end == block->written_rows && end < block->capacity) {
        block->written_rows++;
        return table_in(block, table->start, table->rows + 1, table->width);
    }
    CellTable *copy = allocate_table(table->rows + 1, table->width, table->rows + table->rows / 4 + 2);
    if (copy) memcpy(row_at(copy, 0), row_at(table, 0), sizeof(Cell) * table->rows * table->width);
    return copy;
}

static PyObject *appended(CellTable *table, PyObject *row) {
    Py_ssize_t width = PyTuple_Size(row);
    if (width < 0) return NULL;
    if (width != table->width) return PyErr_Format(PyExc_ValueError, "a row needs a cell for each column");
    CellTable *longer = with_one_more_row(table);
    for (Py_ssize_t position = 0; longer && position < width; position++)
        if (!read_cell(PyTuple_GetItem(row, position), row_at(longer, table->rows) + position)) Py_CLEAR(longer);
    return (PyObject *)longer;
}

static PyObject *between(CellTable *table, PyObject *const *args, Py_ssize_t count) {
    Py_ssize_t start, end;
    if (!check_argument_count(count, 2) || !read_index(args[1], table->rows, &end) || !read_index(args[0], end, &start))
        return NULL;
    return (PyObject *)table_in(table->block, table->start + start, end - start, table->width);
}

static PyMethodDef methods[] = {
    {"column", (PyCFunction)column_bytes, METH_O, NULL},
    {"cell", (PyCFunction)cell, METH_FASTCALL, NULL},
    {"number", (PyCFunction)number, METH_FASTCALL, NULL},
    {"find", (PyCFunction)find, METH_FASTCALL, NULL},
    {"largest", (PyCFunction)largest, METH_FASTCALL, NULL},
    {"first_within", (PyCFunction)first_within, METH_FASTCALL, NULL},
    {"appended", (PyCFunction)appended, METH_O, NULL},
    {"between", (PyCFunction)between, METH_FASTCALL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, new_table}, {Py_tp_dealloc, dealloc}, {Py_tp_methods, methods}, {Py_sq_length, length}, {0},
};

PyType_Spec cell_table_spec = {
    "riparian.kernels.tabular._native.CellTable", sizeof(CellTable), 0, Py_TPFLAGS_DEFAULT, slots,
};
