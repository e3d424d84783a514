/* These are the Queue's operations. Each checks its buffers against its shapes, and enqueues its stages. */
#include "python_queue.h"

static int is_padded(int width) { return width > 0 && width % BLOCK == 0; }

static PyObject *none_or_error(Queue *self) { return self->failed ? NULL : Py_NewRef(Py_None); }

static PyObject *queue_pack(Queue *self, PyObject *args) {
    PyObject *source, *weights, *scales;
    Pack op;
    if (!begin_operation(self)) return NULL;
    if (!PyArg_ParseTuple(args, "OOOii", &source, &weights, &scales, &op.columns, &op.stride))
        return NULL;
    int is_int8 = scales != Py_None;
    require(self, is_padded(op.columns) && is_padded(op.stride), "weights must be padded");
    op.source = INPUT(source, (size_t)op.columns * op.stride);
    op.weights = OUTPUT(weights, (size_t)op.columns * op.stride / (is_int8 ? 4 : 1));
    op.scales = is_int8 ? OUTPUT(scales, op.columns) : NULL;
    enqueue(self, self->isa->precisions[is_int8].pack, (Args){.pack = op}, op.columns / STRIP,
         quantize_scratch(op.stride));
    return none_or_error(self);
}

static PyObject *queue_linear(Queue *self, PyObject *args) {
    PyObject *x, *weights, *scales, *bias, *quantized, *out, *ends;
    Linear op;
    if (!begin_operation(self)) return NULL;
    if (!PyArg_ParseTuple(args, "OOOOOOiiiO!pip", &x, &weights, &scales, &bias, &quantized, &out, &op.rows, &op.stride,
                          &op.columns, &PyTuple_Type, &ends, &op.gated, &op.gelu, &op.add))
        return NULL;
    op.bands = bands_for(op.rows, self->threads);
    op.slices = (int)PyTuple_Size(ends);
    require(self, op.rows >= 0 && is_padded(op.stride) && is_padded(op.columns), "widths must be padded");
    require(self, op.gelu >= NO_GELU && op.gelu <= ERF_GELU, "no such GELU");
    require(self, op.slices <= MAX_SLICES && !(op.add && (op.gated || op.gelu)), "no such product");
    require(self, !(op.gated && op.gelu == TANH_GELU), "no such gate");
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
        enqueue(self, self->isa->quantize, (Args){.linear = op}, ceil_div(op.rows, ROW_UNIT),
                quantize_scratch(op.stride));
    enqueue(self, self->isa->precisions[is_int8].linear, (Args){.linear = op}, linear_units(self->isa, &op), 0);
    return none_or_error(self);
}

static PyObject *queue_norm(Queue *self, PyObject *args) {
    PyObject *x, *weight, *bias, *out;
    Norm op;
    if (!begin_operation(self)) return NULL;
    if (!PyArg_ParseTuple(args, "OOOOiif", &x, &weight, &bias, &out, &op.rows, &op.width, &op.eps))
        return NULL;
    require(self, op.rows >= 0 && op.width > 0, "no such shape");
    op.stride = round_up(op.width, BLOCK);
    op.x = INPUT(x, (size_t)op.rows * op.stride);
    op.weight = INPUT(weight, op.stride);
    op.out = OUTPUT(out, (size_t)op.rows * op.stride);
    op.bias = OPTIONAL(bias, op.stride);
    Kernel *kernel = op.bias ? self->isa->layer_norm : self->isa->rms_norm;
    enqueue(self, kernel, (Args){.norm = op}, ceil_div(op.rows, ROW_UNIT), 0);
    return none_or_error(self);
}

/* Returns the walk in a capsule, and keeps it alive until the queue has run. */
static const Walk *borrow_walk(Queue *self, PyObject *capsule) {
    const Walk *walk = PyCapsule_GetPointer(capsule, WALK_CAPSULE);
    return walk && !PyList_Append(self->walks, capsule) ? walk : NULL;
}

static PyObject *queue_take(Queue *self, PyObject *args) {
    PyObject *x, *out, *capsule;
    const Walk *walk;
    Take op;
    if (!begin_operation(self)) return NULL;
    if (!PyArg_ParseTuple(args, "OOiO", &x, &out, &op.stride, &capsule)) return NULL;
    walk = borrow_walk(self, capsule);
    if (!walk) return NULL;
    require(self, is_padded(op.stride), "widths must be padded");
    op.rows = walk->queries;
    op.row_indices = walk->rows;
    op.x = INPUT(x, (size_t)walk->row_limit * op.stride);
    op.out = OUTPUT(out, (size_t)op.rows * op.stride);
    enqueue(self, self->isa->take, (Args){.take = op}, ceil_div(op.rows, ROW_UNIT), 0);
    return none_or_error(self);
}

/* With `out` None this stores the keys and values of the walk's rows; otherwise those rows attend. */
static PyObject *queue_attention(Queue *self, PyObject *args) {
    PyObject *qkv, *out, *capsule, *rotary, *pages, *norm;
    Attention op = {0};
    int is_int16;
    if (!begin_operation(self)) return NULL;
    if (!PyArg_ParseTuple(args, "OOOOOOiiiifp", &qkv, &out, &capsule, &rotary, &pages, &norm, &op.heads, &op.kv_heads,
                          &op.head_size, &op.rotary_dim, &op.eps, &is_int16))
        return NULL;
    const Walk *walk = op.walk = borrow_walk(self, capsule);
    if (!walk) return NULL;
    require(self, op.kv_heads > 0 && op.heads > 0 && op.heads % op.kv_heads == 0, "no such heads");
    require(self, op.head_size > 0 && op.head_size <= MAX_HEAD && op.head_size % 2 == 0, "no such head size");
    require(self, op.rotary_dim >= 0 && op.rotary_dim <= op.head_size && op.rotary_dim % 2 == 0, "no such rotation");
    if (self->failed) return NULL;
    require(self, walk->group_tokens == group_tokens(op.heads / op.kv_heads), "the walk was made for other heads");
    op.bands = bands_for(walk->queries, self->threads);
    op.qkv_stride = round_up((op.heads + 2 * op.kv_heads) * op.head_size, BLOCK);
    op.out_stride = round_up(op.heads * op.head_size, BLOCK);
    op.qkv = INPUT(qkv, (size_t)walk->row_limit * op.qkv_stride);
    op.rotary = OPTIONAL(rotary, (size_t)walk->row_limit * op.rotary_dim);
    require(self, op.rotary || !op.rotary_dim, "a rotation needs its table");
    op.pages = OUTPUT(pages, (size_t)ceil_div(walk->slot_limit, STRIP) * op.kv_heads *
                                 head_page_words(op.head_size, is_int16));
    op.norm = OPTIONAL(norm, op.head_size);
    const Precision *kernels = &self->isa->precisions[is_int16];
    if (out == Py_None) {
        enqueue(self, kernels->store_keys, (Args){.attention = op}, store_units(&op), 0);
    } else {
        op.out = OUTPUT(out, (size_t)walk->queries * op.out_stride);
        enqueue(self, kernels->attend, (Args){.attention = op}, attend_units(&op), attention_scratch(walk));
    }
    return none_or_error(self);
}

static PyObject *queue_rotate(Queue *self, PyObject *args) {
    PyObject *qkv, *rotary;
    Rotation op;
    if (!begin_operation(self)) return NULL;
    if (!PyArg_ParseTuple(args, "OOiiii", &qkv, &rotary, &op.rows, &op.stride, &op.heads, &op.head_size)) return NULL;
    require(self, op.head_size > 0 && op.head_size <= MAX_HEAD && op.head_size % 2 == 0, "no such head size");
    require(self, op.rows >= 0 && op.heads > 0 && (int64_t)op.heads * op.head_size <= op.stride, "no such shape");
    op.qkv = OUTPUT(qkv, (size_t)op.rows * op.stride);
    op.rotary = INPUT(rotary, (size_t)op.rows * round_up(op.head_size, BLOCK));
    enqueue(self, self->isa->rotate_heads, (Args){.rotation = op}, ceil_div(op.rows, ROW_UNIT), 0);
    return none_or_error(self);
}

static PyObject *queue_packed_attention(Queue *self, PyObject *args) {
    PyObject *qkv, *ends, *out, *biases;
    PackedAttention op;
    int rows;
    if (!begin_operation(self)) return NULL;
    if (!PyArg_ParseTuple(args, "OOOiiiiiiOi", &qkv, &ends, &out, &rows, &op.sequences, &op.heads, &op.kv_heads,
                          &op.head_size, &op.reach, &biases, &op.bias_columns))
        return NULL;
    require(self, op.kv_heads > 0 && op.heads > 0 && op.heads % op.kv_heads == 0, "no such heads");
    require(self, op.head_size > 0 && op.head_size <= MAX_HEAD, "no such head size");
    require(self, op.sequences > 0, "there is no sequence");
    op.ends = INPUT(ends, op.sequences);
    int start = 0;
    int longest = 0;
    for (int i = 0; i < op.sequences && !self->failed; start = op.ends[i++]) {
        require(self, op.ends[i] > start, "a sequence is empty");
        if (!self->failed && op.ends[i] - start > longest) longest = op.ends[i] - start;
    }
    require(self, start == rows, "the sequences must cover the rows");
    require(self, op.reach >= 0, "no such reach");
    require(self, biases == Py_None || 2 * longest - 1 <= op.bias_columns, "a sequence is too long for the biases");
    op.biases = OPTIONAL(biases, (size_t)op.heads * round_up(op.bias_columns, BLOCK) + STRIP);
    op.qkv_stride = round_up((op.heads + 2 * op.kv_heads) * op.head_size, BLOCK);
    op.out_stride = round_up(op.heads * op.head_size, BLOCK);
    op.qkv = INPUT(qkv, (size_t)rows * op.qkv_stride + STRIP);
    op.out = OUTPUT(out, (size_t)rows * op.out_stride);
    if (self->failed) return NULL;
    enqueue(self, self->isa->packed_attention, (Args){.packed = op}, packed_attention_units(&op),
            packed_attention_scratch(longest));
    return none_or_error(self);
}

static PyObject *queue_mean_rows(Queue *self, PyObject *args) {
    PyObject *x, *starts, *counts, *out;
    Mean op;
    int rows, means;
    if (!begin_operation(self)) return NULL;
    if (!PyArg_ParseTuple(args, "OOOOiii", &x, &starts, &counts, &out, &rows, &means, &op.stride)) return NULL;
    require(self, rows >= 0 && means >= 0 && is_padded(op.stride), "widths must be padded");
    op.starts = INPUT(starts, means);
    op.counts = INPUT(counts, means);
    for (int i = 0; i < means && !self->failed; i++)
        require(self, op.starts[i] >= 0 && op.counts[i] > 0 && op.counts[i] <= rows - op.starts[i], "no such rows");
    op.x = INPUT(x, (size_t)rows * op.stride);
    op.out = OUTPUT(out, (size_t)means * op.stride);
    enqueue(self, self->isa->mean_rows, (Args){.mean = op}, means, 0);
    return none_or_error(self);
}

static PyObject *queue_gate(Queue *self, PyObject *args) {
    PyObject *x, *logits, *out;
    Gate op;
    if (!begin_operation(self)) return NULL;
    if (!PyArg_ParseTuple(args, "OOOii", &x, &logits, &out, &op.rows, &op.stride)) return NULL;
    require(self, op.rows >= 0 && is_padded(op.stride), "widths must be padded");
    op.x = INPUT(x, (size_t)op.rows * op.stride);
    op.logits = INPUT(logits, (size_t)op.rows * op.stride);
    op.out = OUTPUT(out, (size_t)op.rows * op.stride);
    enqueue(self, self->isa->gate, (Args){.gate = op}, ceil_div(op.rows, ROW_UNIT), 0);
    return none_or_error(self);
}

static int is_head_size(int size) { return size > 0 && size <= MAX_HEAD && size % STATE_COLUMNS == 0; }

static PyObject *queue_delta_net(Queue *self, PyObject *args) {
    PyObject *qkv, *z, *ba, *weights, *loads, *saves, *mixed, *states, *out;
    DeltaNet op;
    if (!begin_operation(self)) return NULL;
    if (!PyArg_ParseTuple(args, "OOOOOOOOOiiiiif", &qkv, &z, &ba, &weights, &loads, &saves, &mixed, &states, &out,
                          &op.rows, &op.key_heads, &op.value_heads, &op.key_size, &op.value_size, &op.eps))
        return NULL;
    require(self, op.key_heads > 0 && op.value_heads > 0 && op.value_heads % op.key_heads == 0, "no such heads");
    require(self, op.rows > 0 && is_head_size(op.key_size) && is_head_size(op.value_size), "no such shape");
    size_t rows = op.rows;
    size_t last_state = 0;
    op.loads = INPUT(loads, rows);
    op.saves = INPUT(saves, rows);
    if (self->failed) return NULL;
    require(self, op.loads[0] >= 0, "the first row has no state");
    for (size_t row = 0; row < rows; row++) {
        int larger = op.loads[row] > op.saves[row] ? op.loads[row] : op.saves[row];
        if (larger > (int)last_state) last_state = larger;
    }
    op.qkv = INPUT(qkv, rows * round_up(delta_channels(&op), BLOCK));
    op.z = INPUT(z, rows * round_up(delta_values(&op), BLOCK));
    op.ba = INPUT(ba, rows * round_up(2 * op.value_heads, BLOCK));
    op.weights = INPUT(weights, CONV_WIDTH * delta_channels(&op) + 2 * op.value_heads + op.value_size);
    op.mixed = OUTPUT(mixed, rows * delta_mixed_stride(&op));
    op.states = OUTPUT(states, (last_state + 1) * delta_state_words(&op));
    op.out = OUTPUT(out, rows * round_up(delta_values(&op), BLOCK));
    enqueue(self, self->isa->convolve, (Args){.delta = op}, convolve_units(&op), 0);
    enqueue(self, self->isa->recur, (Args){.delta = op}, recur_units(&op), 0);
    enqueue(self, self->isa->gated_norm, (Args){.delta = op}, ceil_div(op.rows, ROW_UNIT), 0);
    return none_or_error(self);
}

/* Returns the Route that the tuple (tables, rows, experts, chosen, normalises, shared) describes. */
static Route borrow_route(Queue *self, PyObject *routing) {
    PyObject *tables;
    Route op = {0};
    if (self->failed || !PyArg_ParseTuple(routing, "Oiiipp", &tables, &op.rows, &op.experts, &op.chosen,
                                          &op.normalises, &op.shared)) {
        self->failed = 1;
        return op;
    }
    require(self, op.rows >= 0 && op.chosen > 0 && op.chosen <= min_int(op.experts, MAX_CHOSEN), "no such router");
    float *memory = OUTPUT(tables, route_words(&op));
    if (memory) route_lay_out(&op, memory);
    return op;
}

static PyObject *queue_route(Queue *self, PyObject *args) {
    PyObject *logits, *routing;
    if (!begin_operation(self)) return NULL;
    if (!PyArg_ParseTuple(args, "OO!", &logits, &PyTuple_Type, &routing)) return NULL;
    Route op = borrow_route(self, routing);
    op.logits = INPUT(logits, (size_t)op.rows * round_up(op.experts + op.shared, BLOCK));
    enqueue(self, self->isa->choose, (Args){.route = op}, ceil_div(op.rows, ROW_UNIT), 0);
    enqueue(self, self->isa->sort_pairs, (Args){.route = op}, 1, 0);
    return none_or_error(self);
}

/* When gated, x has a row for each token, and `pairs` gets their sorted copies. Otherwise x has a row for each pair,
 * `pairs` gets their products, and those are added to `out`. */
static PyObject *queue_experts(Queue *self, PyObject *args) {
    PyObject *x, *weights, *scales, *quantized, *pairs, *out, *routing;
    Linear op = {.bands = 1, .slices = 1};
    if (!begin_operation(self)) return NULL;
    if (!PyArg_ParseTuple(args, "OOOOOOO!iip", &x, &weights, &scales, &quantized, &pairs, &out, &PyTuple_Type, &routing,
                          &op.stride, &op.columns, &op.gated))
        return NULL;
    require(self, is_padded(op.stride) && is_padded(op.columns), "widths must be padded");
    Route route = borrow_route(self, routing);
    size_t rows = op.rows = (int)route_pairs(&route);
    size_t columns = (size_t)(route.experts + route.shared) * op.columns;
    int is_int8 = scales != Py_None;
    op.ends[0] = op.stride;
    op.weights = INPUT(weights, columns * op.stride / (is_int8 ? 4 : 1));
    op.scales = OPTIONAL(scales, columns);
    op.quantized = is_int8 ? OUTPUT(quantized, rows * quantized_stride(op.stride) / 4) : NULL;
    op.out = op.gated ? OUTPUT(out, rows * op.columns / 2) : OUTPUT(pairs, rows * op.columns);
    op.x = INPUT(x, (op.gated ? (size_t)route.rows : rows) * op.stride);
    Mix mix = {route, op.out, op.gated ? NULL : OUTPUT(out, (size_t)route.rows * op.columns), op.columns};
    if (op.gated) {
        Take take = {op.x, route.sources, OUTPUT(pairs, rows * op.stride), op.rows, op.stride};
        enqueue(self, self->isa->take, (Args){.take = take}, ceil_div(op.rows, ROW_UNIT), 0);
        op.x = take.out;
    }
    if (is_int8)
        enqueue(self, self->isa->quantize, (Args){.linear = op}, ceil_div(op.rows, ROW_UNIT),
                quantize_scratch(op.stride));
    enqueue(self, self->isa->grouped_linear, (Args){.grouped = {op, route.bounds}}, columns / self->isa->panel, 0);
    if (!op.gated) enqueue(self, self->isa->mix_experts, (Args){.mix = mix}, ceil_div(route.rows, ROW_UNIT), 0);
    return none_or_error(self);
}

PyMethodDef queue_methods[] = {
    {"pack", (PyCFunction)queue_pack, METH_VARARGS, NULL},
    {"linear", (PyCFunction)queue_linear, METH_VARARGS, NULL},
    {"norm", (PyCFunction)queue_norm, METH_VARARGS, NULL},
    {"take", (PyCFunction)queue_take, METH_VARARGS, NULL},
    {"attention", (PyCFunction)queue_attention, METH_VARARGS, NULL},
    {"rotate", (PyCFunction)queue_rotate, METH_VARARGS, NULL},
    {"packed_attention", (PyCFunction)queue_packed_attention, METH_VARARGS, NULL},
    {"mean_rows", (PyCFunction)queue_mean_rows, METH_VARARGS, NULL},
    {"gate", (PyCFunction)queue_gate, METH_VARARGS, NULL},
    {"delta_net", (PyCFunction)queue_delta_net, METH_VARARGS, NULL},
    {"route", (PyCFunction)queue_route, METH_VARARGS, NULL},
    {"experts", (PyCFunction)queue_experts, METH_VARARGS, NULL},
    {"run", (PyCFunction)queue_run, METH_NOARGS, NULL},
    {0},
};
