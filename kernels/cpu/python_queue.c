/* The Queue type. Its methods check their buffers and note an operation; `run` then does all of them with the GIL
 * released once, so that a step never waits for the interpreter between layers. */
#include "python.h"

#include "pool.h"

#include <string.h>

enum { MAX_STAGES = 1024, MAX_VIEWS = 6 * MAX_STAGES };

typedef union {
    Linear linear;
    Pack pack;
    Norm norm;
    Take take;
    Attention attention;
} Args;

typedef struct {
    PyObject_HEAD
    const Isa *isa;
    Pool *pool;
    PyObject *walks; /* a list that keeps the noted operations' walks alive */
    int threads, count, view_count, running, failed;
    size_t scratch_bytes;
    Stage stages[MAX_STAGES];
    Args args[MAX_STAGES];
    Py_buffer views[MAX_VIEWS];
} Queue;

static void forget(Queue *self) {
    while (self->view_count) PyBuffer_Release(&self->views[--self->view_count]);
    if (self->walks) PyList_SetSlice(self->walks, 0, PyList_Size(self->walks), NULL);
    self->count = 0;
    self->scratch_bytes = 0;
}

static int flush(Queue *self) {
    int failed;
    self->running = 1;
    Py_BEGIN_ALLOW_THREADS
    failed = pool_run(self->pool, self->stages, self->count, self->scratch_bytes);
    Py_END_ALLOW_THREADS
    self->running = 0;
    forget(self);
    return failed ? (PyErr_NoMemory(), 0) : 1;
}

/* Makes room for one more operation. */
static int begin(Queue *self) {
    if (self->running) return PyErr_SetString(PyExc_RuntimeError, "the queue is running in another thread"), 0;
    self->failed = 0;
    return (self->count < MAX_STAGES - 4 && self->view_count < MAX_VIEWS - 16) || flush(self);
}

static void require(Queue *self, int condition, const char *message) {
    if (!condition && !self->failed) PyErr_SetString(PyExc_ValueError, message);
    self->failed |= !condition;
}

/* The memory of `object`, which must hold `words` items of four bytes. It stays locked until the queue has run. */
static void *borrow(Queue *self, PyObject *object, size_t words, int flags) {
    if (self->failed) return NULL;
    Py_buffer *view = &self->views[self->view_count];
    if (PyObject_GetBuffer(object, view, flags)) return self->failed = 1, NULL;
    self->view_count++;
    require(self, (size_t)view->len / 4 >= words, "a buffer is too small for its shape");
    return view->buf;
}

#define INPUT(object, words) borrow(self, object, words, PyBUF_SIMPLE)
#define OPTIONAL(object, words) (object == Py_None ? NULL : INPUT(object, words))
#define OUTPUT(object, words) borrow(self, object, words, PyBUF_WRITABLE)

static int padded(int width) { return width > 0 && width % BLOCK == 0; }

static void note(Queue *self, Kernel *kernel, Args args, int units, size_t scratch_bytes) {
    if (self->failed) return;
    self->args[self->count] = args;
    self->stages[self->count] = (Stage){kernel, &self->args[self->count], units};
    self->count++;
    if (scratch_bytes > self->scratch_bytes) self->scratch_bytes = scratch_bytes;
}

static PyObject *result(Queue *self) { return self->failed ? NULL : Py_NewRef(Py_None); }

static PyObject *queue_pack(Queue *self, PyObject *args) {
    PyObject *source, *weights, *scales;
    Pack op;
    if (!begin(self) || !PyArg_ParseTuple(args, "OOOii", &source, &weights, &scales, &op.columns, &op.stride))
        return NULL;
    int is_int8 = scales != Py_None;
    require(self, padded(op.columns) && padded(op.stride), "weights must be padded");
    op.source = INPUT(source, (size_t)op.columns * op.stride);
    op.weights = OUTPUT(weights, (size_t)op.columns * op.stride / (is_int8 ? 4 : 1));
    op.scales = is_int8 ? OUTPUT(scales, op.columns) : NULL;
    note(self, self->isa->precisions[is_int8].pack, (Args){.pack = op}, op.columns / STRIP,
         quantize_scratch(op.stride));
    return result(self);
}

static PyObject *queue_linear(Queue *self, PyObject *args) {
    PyObject *x, *weights, *scales, *bias, *quantized, *out, *ends;
    Linear op;
    if (!begin(self) || !PyArg_ParseTuple(args, "OOOOOOiiiO!ppp", &x, &weights, &scales, &bias, &quantized, &out,
                                          &op.rows, &op.stride, &op.columns, &PyTuple_Type, &ends, &op.gated, &op.gelu,
                                          &op.add))
        return NULL;
    op.bands = bands_for(op.rows, self->threads);
    op.slices = (int)PyTuple_Size(ends);
    require(self, op.rows >= 0 && padded(op.stride) && padded(op.columns), "widths must be padded");
    require(self, op.slices <= MAX_SLICES && op.gated + op.gelu + op.add <= 1, "no such product");
    for (int i = 0; i < op.slices && !self->failed; i++) {
        op.ends[i] = (int)PyLong_AsLong(PyTuple_GetItem(ends, i));
        require(self, op.ends[i] > (i ? op.ends[i - 1] : 0) && op.ends[i] <= op.stride,
                "slices must rise within a row");
    }
    op.x = INPUT(x, (size_t)op.rows * op.stride);
    int is_int8 = scales != Py_None;
    op.weights = INPUT(weights, (size_t)op.columns * op.stride / (is_int8 ? 4 : 1));
    op.scales = OPTIONAL(scales, op.columns);
    op.quantized = is_int8 ? OUTPUT(quantized, op.rows * quantized_stride(op.stride) / 4) : NULL;
    op.bias = OPTIONAL(bias, op.columns);
    op.out = OUTPUT(out, (size_t)op.rows * op.columns / (op.gated ? 2 : 1));
    if (is_int8)
        note(self, self->isa->quantize, (Args){.linear = op}, ceil_div(op.rows, ROW_UNIT), quantize_scratch(op.stride));
    note(self, self->isa->precisions[is_int8].linear, (Args){.linear = op}, linear_units(self->isa, &op), 0);
    return result(self);
}

static PyObject *queue_norm(Queue *self, PyObject *args) {
    PyObject *x, *weight, *bias, *out;
    Norm op;
    if (!begin(self) || !PyArg_ParseTuple(args, "OOOOiif", &x, &weight, &bias, &out, &op.rows, &op.width, &op.eps))
        return NULL;
    require(self, op.rows >= 0 && op.width > 0, "no such shape");
    op.stride = round_up(op.width, BLOCK);
    op.x = INPUT(x, (size_t)op.rows * op.stride);
    op.weight = INPUT(weight, op.stride);
    op.out = OUTPUT(out, (size_t)op.rows * op.stride);
    op.bias = OPTIONAL(bias, op.stride);
    Kernel *kernel = op.bias ? self->isa->layer_norm : self->isa->rms_norm;
    note(self, kernel, (Args){.norm = op}, ceil_div(op.rows, ROW_UNIT), 0);
    return result(self);
}

static const Walk *borrow_walk(Queue *self, PyObject *capsule) {
    const Walk *walk = PyCapsule_GetPointer(capsule, WALK_CAPSULE);
    return walk && !PyList_Append(self->walks, capsule) ? walk : NULL;
}

static PyObject *queue_take(Queue *self, PyObject *args) {
    PyObject *x, *out, *capsule;
    const Walk *walk;
    Take op;
    if (!begin(self) || !PyArg_ParseTuple(args, "OOiO", &x, &out, &op.stride, &capsule)) return NULL;
    if (!(walk = borrow_walk(self, capsule))) return NULL;
    require(self, padded(op.stride), "widths must be padded");
    op.rows = walk->queries;
    op.picks = walk->rows;
    op.x = INPUT(x, (size_t)walk->row_limit * op.stride);
    op.out = OUTPUT(out, (size_t)op.rows * op.stride);
    note(self, self->isa->take, (Args){.take = op}, ceil_div(op.rows, ROW_UNIT), 0);
    return result(self);
}

/* With `out` None this stores the keys and values of the walk's rows; otherwise those rows attend. */
static PyObject *queue_attention(Queue *self, PyObject *args) {
    PyObject *qkv, *out, *capsule, *rotary, *pages, *norm;
    Attention op = {0};
    int is_int16;
    if (!begin(self) || !PyArg_ParseTuple(args, "OOOOOOiiiifp", &qkv, &out, &capsule, &rotary, &pages, &norm, &op.heads,
                                          &op.kv_heads, &op.head_size, &op.turned, &op.eps, &is_int16))
        return NULL;
    const Walk *walk = op.walk = borrow_walk(self, capsule);
    if (!walk) return NULL;
    require(self, op.kv_heads > 0 && op.heads > 0 && op.heads % op.kv_heads == 0, "no such heads");
    require(self, op.head_size > 0 && op.head_size <= MAX_HEAD && op.head_size % 2 == 0, "no such head size");
    require(self, op.turned >= 0 && op.turned <= op.head_size && op.turned % 2 == 0, "no such rotation");
    if (self->failed) return NULL;
    require(self, walk->group_tokens == group_tokens(op.heads / op.kv_heads), "the walk was made for other heads");
    op.bands = bands_for(walk->queries, self->threads);
    op.qkv_stride = round_up((op.heads + 2 * op.kv_heads) * op.head_size, BLOCK);
    op.out_stride = round_up(op.heads * op.head_size, BLOCK);
    op.qkv = INPUT(qkv, (size_t)walk->row_limit * op.qkv_stride);
    op.rotary = OPTIONAL(rotary, (size_t)walk->row_limit * op.turned);
    require(self, op.rotary || !op.turned, "a rotation needs its table");
    op.pages = OUTPUT(pages, (size_t)ceil_div(walk->slot_limit, STRIP) * op.kv_heads *
                                 head_page_words(op.head_size, is_int16));
    op.norm = OPTIONAL(norm, op.head_size);
    const Precision *kernels = &self->isa->precisions[is_int16];
    if (out == Py_None) {
        note(self, kernels->store_keys, (Args){.attention = op}, store_units(&op), 0);
    } else {
        op.out = OUTPUT(out, (size_t)walk->queries * op.out_stride);
        note(self, kernels->attend, (Args){.attention = op}, attend_units(&op), attention_scratch(walk));
    }
    return result(self);
}

static PyObject *queue_run(Queue *self, PyObject *unused) {
    if (!begin(self) || (self->count && !flush(self))) return NULL;
    Py_RETURN_NONE;
}

static PyObject *queue_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    const char *name;
    int threads;
    if (!PyArg_ParseTuple(args, "si", &name, &threads)) return NULL;
    const Isa *const *isa = supported_isas();
    while (*isa && strcmp((*isa)->name, name)) isa++;
    if (!*isa) return PyErr_Format(PyExc_ValueError, "this processor has no %s", name);
    if (threads < 1) return PyErr_Format(PyExc_ValueError, "%d threads are too few", threads);
    Queue *self = (Queue *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->isa = *isa;
    self->threads = threads;
    self->walks = PyList_New(0);
    self->pool = pool_create(threads);
    if (self->walks && self->pool) return (PyObject *)self;
    Py_DECREF(self);
    return PyErr_Format(PyExc_OSError, "can't start %d threads", threads);
}

static void queue_dealloc(Queue *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    forget(self);
    Py_XDECREF(self->walks);
    if (self->pool) pool_free(self->pool);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {
    {"pack", (PyCFunction)queue_pack, METH_VARARGS, NULL},
    {"linear", (PyCFunction)queue_linear, METH_VARARGS, NULL},
    {"norm", (PyCFunction)queue_norm, METH_VARARGS, NULL},
    {"take", (PyCFunction)queue_take, METH_VARARGS, NULL},
    {"attention", (PyCFunction)queue_attention, METH_VARARGS, NULL},
    {"run", (PyCFunction)queue_run, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_new, queue_new}, {Py_tp_dealloc, queue_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec queue_spec = {"riparian.kernels.cpu._native.Queue", sizeof(Queue), 0, Py_TPFLAGS_DEFAULT, slots};
