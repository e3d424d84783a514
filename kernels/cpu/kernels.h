/* What the kernels take, and the table of them that each instruction set fills.
 *
 * An operation is cut into units that write disjoint outputs, so no bit depends on which thread runs a unit.
 * Activations are row-major, and rows are padded with zeros to a multiple of BLOCK floats. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum {
    STRIP = 16,      /* output columns that are packed together; also the slots of a cache page */
    BLOCK = 64,      /* widths are padded to this */
    MAX_SLICES = 8,  /* of one sum */
    ROW_UNIT = 8,    /* rows in a unit of a row-wise operation */
    QUERY_ROWS = 24, /* (token, head) pairs that walk the keys together */
    MAX_HEAD = 256,
};

static inline int min_int(int a, int b) { return a < b ? a : b; }
static inline int ceil_div(int a, int b) { return (a + b - 1) / b; }
static inline int round_up(int a, int b) { return ceil_div(a, b) * b; }

/* out = (add + bias) + slice 0 + slice 1 + ..., where a slice is one chain of fused multiply-adds from zero.
 * When gated, strips alternate between gate and up, and out = silu(gate) * up has half as many columns. */
typedef struct {
    const float *x;       /* [rows][stride] */
    const float *weights; /* [columns / STRIP][stride][STRIP] */
    const float *bias;    /* [columns], or NULL */
    float *out;
    int rows, stride, columns, gated, add;
    int slices, ends[MAX_SLICES];
} Linear;

typedef struct {
    const float *source; /* [columns][stride] */
    void *weights;
    int columns, stride;
} Pack;

typedef struct {
    const float *x, *weight;
    float *out;
    int rows, width, stride;
    float eps;
} Norm;

typedef struct {
    const float *x;
    const int32_t *picks;
    float *out;
    int rows, stride;
} Take;

/* Consecutive positions that lie in consecutive slots of one page. */
typedef struct {
    int32_t position, slot, count;
} Span;

/* Consecutive tokens of one sequence, and the first span of that sequence. */
typedef struct {
    int32_t first, count, span;
} Group;

/* Who attends to what in one step. The same walk serves every layer. */
typedef struct {
    int32_t *rows, *positions, *slots; /* per query: its row in qkv, its position, and the slot of its own key */
    Group *groups;
    Span *spans;
    int queries, group_count, group_tokens, row_limit, slot_limit, context;
} Walk;

/* A page holds, for each key-value head, keys as [head_size][STRIP] and then values as [STRIP][padded head_size]. */
typedef struct {
    const float *qkv;    /* [rows][qkv_stride]: query heads, key heads, value heads */
    const float *norm;   /* [head_size], or NULL: of the keys when storing, of the queries when attending */
    const float *rotary; /* [position][head_size]: cosines, then sines */
    float *pages, *out;
    const Walk *walk;
    int heads, kv_heads, head_size, qkv_stride, out_stride;
    float eps;
} Attention;

static inline size_t head_page_floats(int head_size) { return (size_t)STRIP * (head_size + round_up(head_size, STRIP)); }

/* An odd number of cache lines, so that the rows of scores don't compete for one cache set. */
static inline int score_stride(int context) { return ((ceil_div(context, STRIP) + 1) | 1) * STRIP; }

static inline size_t attention_scratch(int context) {
    return sizeof(float) * QUERY_ROWS * (2 * MAX_HEAD + (size_t)score_stride(context));
}

typedef void Kernel(const void *args, int unit, void *scratch);

typedef struct {
    const char *name;
    int tile_rows, panel; /* a unit of `linear` is tile_rows rows by panel columns */
    Kernel *pack, *linear, *rms_norm, *take, *store_keys, *attend;
} Isa;

/* The instruction sets that this processor has, best first, ending with NULL. */
const Isa *const *supported_isas(void);

/* Returns NULL when out of memory. `picks` are the rows that ask; the caller has checked every index. */
Walk *walk_create(const int32_t *positions, const int32_t *starts, const int32_t *slots, const int32_t *picks,
                  int queries, int group_tokens);
void walk_free(Walk *walk);

static inline int linear_units(const Isa *isa, const Linear *op) {
    return op->columns / isa->panel * ceil_div(op->rows, isa->tile_rows);
}

/* How many tokens make a group, when `shared` query heads use each key-value head. */
static inline int group_tokens(int shared) { return shared < QUERY_ROWS ? QUERY_ROWS / shared : 1; }

static inline int store_units(const Attention *op) { return op->kv_heads * ceil_div(op->walk->queries, ROW_UNIT); }

static inline int attend_units(const Attention *op) {
    return op->kv_heads * ceil_div(op->heads / op->kv_heads, QUERY_ROWS) * op->walk->group_count;
}
