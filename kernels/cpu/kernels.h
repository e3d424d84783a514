/* This file declares each kernel's arguments, and the table of kernels that each instruction set fills.
 *
 * An operation is cut into units that write disjoint outputs, so no bit depends on which thread runs a unit.
 * Activations are row-major, and rows are padded with zeros to a multiple of BLOCK floats.
 *
 * Weights are packed in strips of STRIP output columns. A panel is the few strips that one unit of a matmul reads,
 * and a tile is the block of outputs that it keeps in registers. A slot of the KV cache holds one token. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum {
    STRIP = 16,      /* output columns that are packed together; also the slots of a cache page */
    BLOCK = 64,      /* widths are padded to this */
    MAX_SLICES = 8,  /* the most parts that a matmul's sum can be cut into */
    ROW_UNIT = 8,    /* rows in a unit of a row-wise operation */
    QUERY_ROWS = 24, /* (token, head) pairs in a query tile */
    BAND_ROWS = 36,  /* enough arithmetic to hide the fetching of a weight from memory */
    MAX_HEAD = 256,
    QUERY_STRIDE = MAX_HEAD + STRIP, /* an odd number of cache lines */
    CONV_WIDTH = 4,                  /* tokens that a recurrent layer's convolution sees */
    STATE_COLUMNS = 32,              /* columns of a recurrent state that one unit keeps in the first-level cache */
    MAX_CHOSEN = 16,                 /* the most experts for one token */
    PACKED_QUERIES = 64,             /* queries of one sequence that packed attention takes together */
};

static inline int min_int(int a, int b) { return a < b ? a : b; }
static inline int ceil_div(int a, int b) { return (a + b - 1) / b; }
static inline int round_up(int a, int b) { return ceil_div(a, b) * b; }

/* Units form a grid of parts (panels of weights, or heads) by items (groups of rows). The items are cut into bands, and
 * units go band by band, and in a band part by part. With a band for each thread, a row stays in one core's cache from
 * one operation to the next; with a single band, each core reads only its own share of the weights. */
typedef struct {
    int part, item, first_item, items; /* `first_item` and `items` describe the unit's band. */
} GridCell;

static inline GridCell grid_cell_of(int unit, int parts, int items, int bands) {
    int band = (int)(((int64_t)(unit / parts + 1) * bands - 1) / items);
    int first = (int64_t)items * band / bands;
    int count = (int64_t)items * (band + 1) / bands - first;
    unit -= first * parts;
    return (GridCell){unit / count, first + unit % count, first, count};
}

/* Returns how many bands to cut a step's rows into. */
static inline int bands_for(int rows, int threads) {
    return rows < 2 * BAND_ROWS ? 1 : min_int(threads, rows / BAND_ROWS);
}

enum { NO_GELU, TANH_GELU, ERF_GELU };

/* A matmul computes out = (add + bias) + slice 0 + slice 1 + ...
 * A slice is one chain of fused multiply-adds from zero.
 * When gated, strips alternate between gate and up, and out = silu(gate) * up has half as many columns.
 * With `gelu`, out is that form of GELU of the sum. When gated, the erf form may take the place of SiLU.
 * In int8 there are no slices, and `quantize` must run first. */
typedef struct {
    const float *x;       /* [rows][stride] */
    const float *weights; /* [columns / STRIP][stride][STRIP] */
    const float *bias;    /* [columns], or NULL */
    const float *scales;  /* [columns]; NULL in float32 */
    int8_t *quantized;    /* in int8: each row of x, followed by its RowScale */
    float *out;
    int rows, stride, columns, gated, gelu, add, bands;
    int slices, ends[MAX_SLICES];
} Linear;

/* This follows each quantised row. `sum` is the sum of its integers, which cancels the weights' WEIGHT_OFFSET. */
typedef struct {
    float scale;
    int32_t sum;
} RowScale;

static inline size_t quantized_stride(int stride) { return (size_t)stride + 64; }

/* Packing copies a weight matrix into the layout that the matmul reads, and in int8 also quantises it. */
typedef struct {
    const float *source; /* [columns][stride] */
    void *weights;
    float *scales; /* [columns]; NULL in float32 */
    int columns, stride;
} Pack;

static inline size_t quantize_scratch(int stride) { return (sizeof(float) + 1) * stride; }

/* A norm is a layer norm if it has a bias, and an RMS norm otherwise. */
typedef struct {
    const float *x, *weight;
    float *out;
    int rows, width, stride;
    float eps;
    const float *bias; /* NULL for an RMS norm */
} Norm;

/* Row i of `out` becomes a copy of row row_indices[i] of `x`. */
typedef struct {
    const float *x;
    const int32_t *row_indices;
    float *out;
    int rows, stride;
} Take;

/* Row i of `out` becomes the mean of counts[i] rows of `x`, from row starts[i] on. A unit is one row of `out`. */
typedef struct {
    const float *x;
    const int32_t *starts, *counts;
    float *out;
    int stride;
} Mean;

/* A gate computes out = x * sigmoid(logits). */
typedef struct {
    const float *x, *logits;
    float *out;
    int rows, stride;
} Gate;

/* A state has each value head as [value_size / STATE_COLUMNS][key_size][STATE_COLUMNS], and then the last rows before
 * the convolution, [CONV_WIDTH - 1][channels]. `convolve`, `recur` and `gated_norm` run in this order. */
typedef struct {
    const float *qkv, *z, *ba;    /* rows padded to BLOCK */
    const float *weights;         /* [CONV_WIDTH][channels], the heads' rates, their biases, the norm's [value_size] */
    const int32_t *loads, *saves; /* [rows]: a state's number, or -1 */
    float *mixed;                 /* [rows][delta_mixed_stride]: channels, then each head's decay and its write gate */
    float *states, *out;
    int rows, key_heads, value_heads, key_size, value_size;
    float eps;
} DeltaNet;

static inline int delta_values(const DeltaNet *op) { return op->value_heads * op->value_size; }
static inline int delta_channels(const DeltaNet *op) { return 2 * op->key_heads * op->key_size + delta_values(op); }
static inline int delta_mixed_stride(const DeltaNet *op) {
    return round_up(delta_channels(op) + 2 * op->value_heads, BLOCK);
}
static inline size_t delta_state_words(const DeltaNet *op) {
    return (size_t)delta_values(op) * op->key_size + (CONV_WIDTH - 1) * delta_channels(op);
}

/* A pair is a row with one of its experts. `choose` and then `sort_pairs` fill the tables. */
typedef struct {
    const float *logits; /* [rows][experts + shared, padded] */
    float *weights;      /* [rows][chosen + shared] */
    int32_t *places;     /* the same: each pair's expert, and after sorting, its index among the sorted pairs */
    int32_t *sources;    /* each sorted pair's row */
    int32_t *bounds;     /* [experts + shared + 1]: where each expert's pairs begin */
    int rows, experts, chosen, normalises, shared;
} Route;

static inline size_t route_pairs(const Route *op) { return (size_t)op->rows * (op->chosen + op->shared); }
static inline size_t route_words(const Route *op) { return 3 * route_pairs(op) + op->experts + op->shared + 1; }

static inline void route_lay_out(Route *op, float *memory) {
    op->weights = memory;
    op->places = (int32_t *)(memory + route_pairs(op));
    op->sources = op->places + route_pairs(op);
    op->bounds = op->sources + route_pairs(op);
}

/* This is a matmul whose rows are sorted pairs, and whose weights and scales are every expert's, end to end. */
typedef struct {
    Linear all;
    const int32_t *bounds;
} GroupedLinear;

/* Adds each row's pairs, times their weights, to `out`. */
typedef struct {
    Route route;
    const float *products;
    float *out;
    int stride;
} Mix;

/* A span is a run of consecutive positions that lie in consecutive slots of one page. */
typedef struct {
    int32_t position, slot, count;
} Span;

/* A group is a run of consecutive tokens of one sequence, with that sequence's spans as far as the last of them. */
typedef struct {
    int32_t first, count, span, span_count;
} Group;

/* A walk says which slots of the KV cache each query of a step attends to. The same walk serves every layer. */
typedef struct {
    int32_t *rows, *positions, *slots; /* per query: its row in qkv, its position, and the slot of its own key */
    Group *groups;
    Span *spans;
    int queries, group_count, group_tokens, row_limit, slot_limit, context, most_spans;
    int is_causal; /* if not, the queries are one whole sequence, and each sees all of it */
} Walk;

/* A float32 page holds, for each key-value head, keys as [head_size][STRIP] and then values as
 * [STRIP][padded head_size]. An int16 page has half of that, and two rows of scales. */
typedef struct {
    const float *qkv;    /* [rows][qkv_stride]: query heads, key heads, value heads */
    const float *norm;   /* [head_size], or NULL: of the keys when storing, of the queries when attending */
    const float *rotary; /* [rows][turned]: cosines, then sines */
    float *pages, *out;
    const Walk *walk;
    int heads, kv_heads, head_size, rotary_dim, qkv_stride, out_stride, bands;
    float eps;
} Attention;

static inline size_t head_page_words(int head_size, int is_int16) {
    size_t numbers = (size_t)STRIP * (head_size + round_up(head_size, STRIP));
    return is_int16 ? numbers / 2 + 2 * STRIP : numbers;
}

/* Returns the floats between rows of scores. It is an odd number of cache lines, so that the rows don't compete for
 * one cache set. */
static inline int score_stride(int context) { return ((ceil_div(context, STRIP) + 1) | 1) * STRIP; }

static inline size_t attention_scratch(const Walk *walk) {
    return sizeof(float) * 2 * QUERY_ROWS * (QUERY_STRIDE + (size_t)score_stride(walk->most_spans * STRIP));
}

/* The rotary embedding turns each of the first `heads` heads of a row, in place. */
typedef struct {
    float *qkv;          /* [rows][stride] */
    const float *rotary; /* [rows][head_size, padded]: cosines, then sines */
    int rows, stride, heads, head_size;
} Rotation;

/* Sequences lie end to end, and each row attends to the rows of its own that are at most `reach` away. Heads and biases
 * are read in whole strips, so STRIP more floats must be readable after the last row of each. */
typedef struct {
    const float *qkv;    /* [rows][qkv_stride]: query heads, key heads, value heads */
    const int32_t *ends; /* [sequences]: the row after each sequence's last */
    float *out;
    int sequences, heads, kv_heads, head_size, qkv_stride, out_stride, reach;
    const float *biases; /* [heads][bias_columns, padded], or NULL. The middle column is for a query's own key. */
    int bias_columns;
} PackedAttention;

/* `longest` is the number of rows of the longest sequence. */
static inline size_t packed_attention_scratch(int longest) {
    return sizeof(float) * PACKED_QUERIES * (MAX_HEAD + 1 + (size_t)longest);
}

static inline int packed_attention_units(const PackedAttention *op) {
    return ceil_div(op->ends[op->sequences - 1], PACKED_QUERIES) * op->heads;
}

/* A kernel computes one unit of an operation. `scratch` belongs to the calling thread. */
typedef void Kernel(const void *args, int unit, void *scratch);

/* These kernels have one version for float32 and one for int8. */
typedef struct {
    int tile_rows;
    Kernel *pack, *linear, *store_keys, *attend;
} Precision;

/* This table holds every kernel, compiled for one instruction set. */
typedef struct {
    const char *name;
    int panel; /* a unit of `linear` is tile_rows rows by this many columns */
    Kernel *rms_norm, *layer_norm, *take, *gate, *quantize;
    Kernel *convolve, *recur, *gated_norm;
    Kernel *choose, *sort_pairs, *grouped_linear, *mix_experts;
    Kernel *rotate_heads, *packed_attention, *mean_rows;
    Precision precisions[2]; /* float32, int8 */
} Isa;

/* Returns the instruction sets that this processor has, best first, ending with NULL. */
const Isa *const *supported_isas(void);

/* Returns the causal walk whose queries are the rows in `row_indices`, or NULL when out of memory. The caller has
 * checked every index. */
Walk *walk_create(const int32_t *positions, const int32_t *starts, const int32_t *slots, const int32_t *row_indices,
                  int queries, int group_tokens);
Walk *walk_create_full(int rows, int group_tokens);
void walk_free(Walk *walk);

static inline int linear_units(const Isa *isa, const Linear *op) {
    return op->columns / isa->panel * ceil_div(op->rows, isa->precisions[op->scales != NULL].tile_rows);
}

/* Returns how many tokens make a group, when `heads_per_kv` query heads use each key-value head. */
static inline int group_tokens(int heads_per_kv) { return heads_per_kv < QUERY_ROWS ? QUERY_ROWS / heads_per_kv : 1; }

static inline int convolve_units(const DeltaNet *op) { return 2 * op->key_heads + op->value_heads; }
static inline int recur_units(const DeltaNet *op) { return delta_values(op) / STATE_COLUMNS; }

static inline int store_units(const Attention *op) { return op->kv_heads * ceil_div(op->walk->queries, ROW_UNIT); }

static inline int attend_units(const Attention *op) {
    return op->kv_heads * ceil_div(op->heads / op->kv_heads, QUERY_ROWS) * op->walk->group_count;
}
