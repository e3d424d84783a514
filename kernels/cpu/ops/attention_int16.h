/* These kernels compute attention for int8 models. Queries, keys, softmax weights and values are int16, with a scale
 * for each token and head.
 *
 * Every sum is of integers, the softmax's too, so no order matters. Scores are therefore laid out as the pages are:
 * STRIP columns for each span, with the slots that a row mustn't see masked out. */

enum {
    VALUE_LIMIT = 511,
    WEIGHT_SUM_LIMIT = 4000000, /* times VALUE_LIMIT, it fits in 31 bits */
    INT16_VALUE_SPANS = 12,
};

/* This is one key-value head's part of a page. Each word of `keys` and `values` is a pair of int16. */
typedef struct {
    float *keys;                       /* [head_size / 2][STRIP]: pairs of dimensions */
    float *values;                     /* [STRIP / 2][padded head_size]: pairs of slots */
    float *key_scales, *value_scales; /* [STRIP] */
} Int16Page;

INLINE Int16Page int16_page(const Attention *op, int slot, int kv_head) {
    float *keys =
        op->pages + ((size_t)((unsigned)slot / STRIP) * op->kv_heads + kv_head) * head_page_words(op->head_size, 1);
    float *scales = keys + op->head_size / 2 * STRIP;
    return (Int16Page){keys, scales + 2 * STRIP, scales, scales + STRIP};
}

/* Returns the largest magnitude at which the sum of a whole head's products fits in 31 bits. */
INLINE int key_limit(int head_size) { return head_size <= 128 ? 4095 : 2047; }

/* Normalises and rotates a query or key head, rounds it to int16, and returns its scale. */
INLINE float quantize_head(const Attention *op, const float *head, int query, int16_t *out) {
    _Alignas(64) float rotated[MAX_HEAD];
    int padded = round_up(op->head_size, STRIP);
    UNROLL for (int v = 0; v < STRIP_VECS; v++) v_store(rotated + padded - STRIP + v * LANES, v_set(0));
    norm_and_rotate(op, head, query, 1.0f, rotated);
    return quantize_int16(rotated, padded, key_limit(op->head_size), out);
}

/* Quantises the keys and values of a few rows for one head, and writes them to the KV cache. */
static TARGET void store_keys_int16(const void *args, int unit, void *scratch) {
    const Attention *op = args;
    const Walk *walk = op->walk;
    GridCell cell = grid_cell_of(unit, op->kv_heads, ceil_div(walk->queries, ROW_UNIT), op->bands);
    int size = op->head_size;
    int padded = round_up(size, STRIP);
    int kv_head = cell.part;
    EACH_ROW(cell.item, walk->queries) {
        const float *key = op->qkv + (size_t)walk->rows[row] * op->qkv_stride + (op->heads + kv_head) * size;
        for (int i = 0; i < size; i += STRIP) {
            __builtin_prefetch(key + i);
            __builtin_prefetch(key + op->kv_heads * size + i);
        }
    }
    EACH_ROW(cell.item, walk->queries) {
        const float *key = op->qkv + (size_t)walk->rows[row] * op->qkv_stride + (op->heads + kv_head) * size;
        Int16Page page = int16_page(op, walk->slots[row], kv_head);
        int page_slot = walk->slots[row] % STRIP;
        _Alignas(64) int16_t rounded[MAX_HEAD];
        float key_scale = quantize_head(op, key, row, rounded);
        for (int i = 0; i < size / 2; i++) memcpy(page.keys + i * STRIP + page_slot, rounded + 2 * i, 4);

        _Alignas(64) float value[MAX_HEAD];
        copy_head(key + op->kv_heads * size, size, value);
        float value_scale = quantize_int16(value, padded, VALUE_LIMIT, rounded);
        /* Each int16 is stored alone, because another thread may be storing the other slot of the pair. */
        for (int i = 0; i < padded; i++)
            memcpy((int16_t *)(page.values + page_slot / 2 * padded + i) + page_slot % 2, rounded + i, 2);
        page.key_scales[page_slot] = key_scale;
        /* A key that isn't finite turns its value's scale into NaN, which then reaches every query that attends to
         * it. */
        page.value_scales[page_slot] = value_scale + (key_scale - key_scale);
    }
}

/* This describes the columns of a query tile's scores. There is one for each slot of each span. */
typedef struct {
    int columns;
    float *key_scales, *value_scales;
    float *positions; /* int32; a slot outside the span gets a position that no row sees */
    float *weights;   /* [rows][stride / 2]: pairs of int16 */
    int row_positions[QUERY_ROWS];
} Columns;

/* Fills in the columns, and returns the largest value scale that the unit's first token sees. */
INLINE float describe_columns(const QueryTile *queries, const Columns *columns) {
    ivec largest = {0};
    for (int i = 0; i < queries->span_count; i++) {
        Span span = queries->spans[i];
        Int16Page page = int16_page(queries->op, span.slot, queries->kv_head);
        UNROLL for (int v = 0; v < STRIP; v += LANES) {
            ivec offset = v_lane_numbers() + (v - span.slot % STRIP);
            ivec outside = (ivec)((uvec)offset >= (uint32_t)span.count);
            ivec position = (offset + span.position) | (ivec)((uvec)outside >> 1);
            position &= 0x7fffffff;
            vec scales = v_load(page.value_scales + v);
            largest = v_larger_magnitude(largest, (vec)((ivec)scales & (position <= queries->position)));
            v_store(columns->positions + i * STRIP + v, (vec)position);
            v_store(columns->key_scales + i * STRIP + v, v_load(page.key_scales + v));
            v_store(columns->value_scales + i * STRIP + v, (vec)((ivec)scales & ~outside & (scales - scales == 0)));
        }
    }
    return largest_magnitude(largest);
}

/* Stores scores that still lack the queries' own scales. `row_maxima` keeps each row's largest score in each SIMD
 * lane. */
INLINE void score_tile_int16(const QueryTile *queries, const Columns *columns, int rows, int strips, int row, int span,
                             vec *row_maxima, Prefetch prefetch) {
    const float *keys[TILE_STRIPS];
    UNROLL for (int s = 0; s < strips; s++)
        keys[s] = int16_page(queries->op, queries->spans[span + s].slot, queries->kv_head).keys;
    Tile tile;
    EACH_CELL(rows, strips) tile[r][v] = v_set(0);
    tile_multiply(SHORTS, tile, rows, strips, queries->vectors + row * QUERY_STRIDE, QUERY_STRIDE, keys, STRIP,
                  queries->op->head_size / 2, &prefetch);
    const float *key_scales = columns->key_scales + span * STRIP;
    const float *positions = columns->positions + span * STRIP;
    float *scores = queries->scores + (size_t)row * queries->stride + span * STRIP;
    size_t stride = queries->stride;
    UNROLL for (int r = 0; r < rows; r++) {
        vec top = row_maxima[row + r];
        int position = columns->row_positions[row + r];
        UNROLL for (int v = 0; v < strips * STRIP_VECS; v++) {
            vec score = v_float(tile[r][v]) * v_load(key_scales + v * LANES);
            score = v_select((ivec)v_load(positions + v * LANES) > position, v_set(-__builtin_inff()), score);
            v_store(scores + r * stride + v * LANES, score);
            top = v_max(score, top);
        }
        row_maxima[row + r] = top;
    }
}

static TARGET __attribute__((noinline)) void compute_scores_int16(const QueryTile *queries, const Columns *columns,
                                                                  vec *row_maxima) {
    for (int row = 0; row < queries->rows; row++) row_maxima[row] = v_set(-__builtin_inff());
    for (int span = 0; span < queries->span_count; span += TILE_STRIPS)
        for (int row = 0; row < queries->rows; row += TILE_ROWS) {
            int rows = min_int(TILE_ROWS, queries->rows - row);
            int strips = min_int(TILE_STRIPS, queries->span_count - span);
            /* Each tile fetches one page of the next round. */
            int next = min_int(span + TILE_STRIPS + row / TILE_ROWS % TILE_STRIPS, queries->span_count - 1);
            Prefetch prefetch = {
                (const char *)int16_page(queries->op, queries->spans[next].slot, queries->kv_head).keys, 64};
            WITH_CONSTANT(ROWS, rows, TILE_ROWS, WITH_CONSTANT(STRIPS, strips, TILE_STRIPS,
                score_tile_int16(queries, columns, ROWS, STRIPS, row, span, row_maxima, prefetch)));
        }
}

/* Returns 2^x to within 1e-4, and at least 2^-120. `x` must be under 16. */
INLINE vec v_rough_exp2(vec x) {
    x = v_max(x, v_set(-120.0f));
    vec shifted = x + v_set(ROUNDER);
    vec r = x - (shifted - v_set(ROUNDER));
    vec series =
        v_fma(v_fma(v_fma(v_set(0.0551716f), r, v_set(0.2426111f)), r, v_set(0.6932610f)), r, v_set(0.9999281f));
    return (vec)((uvec)series + ((uvec)shifted << 23));
}

/* The softmax's numerators are 2^((score - top) * scale + bits), rounded. Returns their sum, and stores each times its
 * value's scale times `per_value`, which is at most 1. */
INLINE uint64_t softmax_weights(const float *scores, const Columns *columns, float top, float scale, float bits,
                                float per_value, int16_t *weights) {
    uvec sums = {0};
    const float *value_scales = columns->value_scales;
    for (int i = 0, count = columns->columns; i < count; i += LANES) {
        vec weight = v_rough_exp2(v_fma(v_load(scores + i) - v_set(top), v_set(scale), v_set(bits)));
        sums += (uvec)(weight + v_set(ROUNDER));
        vec rounded = v_fma(weight, v_load(value_scales + i) * v_set(per_value), v_set(ROUNDER));
        v_store_shorts(weights + i, (ivec)rounded);
    }
    sums -= (uint32_t)(columns->columns / LANES) * ROUNDER_BITS;
    uint64_t total = 0;
    UNROLL for (int i = 0; i < LANES; i++) total += sums[i];
    return total;
}

INLINE void sum_values_tile_int16(const QueryTile *queries, const Columns *columns, int rows, int strips, int row,
                                  int column, int first, int end) {
    float *sums = queries->sums + row * QUERY_STRIDE + column;
    int value_stride = round_up(queries->op->head_size, STRIP);
    Tile tile;
    EACH_CELL(rows, strips) tile[r][v] = first ? v_load(sums + r * QUERY_STRIDE + v * LANES) : v_set(0);
    for (int i = first; i < end; i++) {
        Span span = queries->spans[i];
        const float *values[TILE_STRIPS];
        const float *page = int16_page(queries->op, span.slot, queries->kv_head).values + column;
        UNROLL for (int s = 0; s < strips; s++) values[s] = page + s * STRIP;
        /* Each tile fetches its share of the next round. */
        int next = queries->spans[min_int(i + INT16_VALUE_SPANS, queries->span_count - 1)].slot;
        const float *wanted =
            int16_page(queries->op, next, queries->kv_head).values + column + row / TILE_ROWS % TILE_STRIPS * STRIP;
        Prefetch prefetch = {(const char *)wanted, sizeof(float) * value_stride};
        tile_multiply(SHORTS, tile, rows, strips, columns->weights + ((size_t)row * queries->stride + i * STRIP) / 2,
                      queries->stride / 2, values, value_stride, STRIP / 2, &prefetch);
    }
    EACH_CELL(rows, strips) v_store(sums + r * QUERY_STRIDE + v * LANES, tile[r][v]);
}

/* Sums the values for each query, weighted by its int16 softmax weights. */
static TARGET __attribute__((noinline)) void sum_values_int16(const QueryTile *queries, const Columns *columns) {
    int size = round_up(queries->op->head_size, STRIP);
    for (int span = 0; span < queries->span_count; span += INT16_VALUE_SPANS)
        for (int row = 0; row < queries->rows; row += TILE_ROWS)
            for (int column = 0; column < size; column += TILE_STRIPS * STRIP) {
                int rows = min_int(TILE_ROWS, queries->rows - row);
                int strips = min_int(TILE_STRIPS, (size - column) / STRIP);
                int end = min_int(span + INT16_VALUE_SPANS, queries->span_count);
                WITH_CONSTANT(ROWS, rows, TILE_ROWS, WITH_CONSTANT(STRIPS, strips, TILE_STRIPS,
                    sum_values_tile_int16(queries, columns, ROWS, STRIPS, row, column, span, end)));
            }
}

/* Computes attention for one query tile: the scores, their softmax, and the weighted sum of the values. */
static TARGET void attend_int16(const void *args, int unit, void *scratch) {
    const Attention *op = args;
    QueryTile queries = query_tile_for(op, unit, scratch);
    prefetch_rows(&queries);
    queries.stride = score_stride(queries.span_count * STRIP);
    float *rest = queries.scores + (size_t)QUERY_ROWS * queries.stride;
    Columns columns = {queries.span_count * STRIP, rest, rest + queries.stride, rest + 2 * queries.stride,
                       rest + 3 * queries.stride};

    float scales[QUERY_ROWS];
    float largest_value = describe_columns(&queries, &columns);
    float to_bits = 0x1.715476p+0f / __builtin_sqrtf((float)op->head_size);
    EACH_QUERY(&queries)
        scales[row] = quantize_head(op, query_head(&queries, token, head), queries.first_query + token,
                                    (int16_t *)(queries.vectors + row * QUERY_STRIDE));
    EACH_QUERY(&queries) columns.row_positions[row] = last_visible(&queries, token);
    vec row_maxima[QUERY_ROWS];
    compute_scores_int16(&queries, &columns, row_maxima);
    EACH_QUERY(&queries) {
        float own_scale =
            int16_page(op, queries.slots[token], queries.kv_head).value_scales[queries.slots[token] % STRIP];
        if (own_scale > largest_value || own_scale != own_scale) largest_value = own_scale;
        float *scores = queries.scores + (size_t)row * queries.stride;
        /* The scale is never 0, because a masked score times 0 is not a number. */
        float scale = scales[row] * to_bits + 1e-30f;
        float bits = 14.9f;
        int16_t *weights = (int16_t *)columns.weights + (size_t)row * queries.stride;
        uint64_t total;
        /* Attention spread over very many positions needs coarser weights, or the sum of the values could overflow. */
        while ((total = softmax_weights(scores, &columns, max_lanes(row_maxima[row]), scale, bits,
                                        gain_for(largest_value, 1), weights)) > WEIGHT_SUM_LIMIT &&
               bits > 0)
            for (; total > WEIGHT_SUM_LIMIT; total /= 2) bits -= 1;
        /* The last term is 0, or NaN if the query isn't finite. */
        scales[row] = largest_value / (float)total + (scales[row] - scales[row]);
    }
    sum_values_int16(&queries, &columns);
    for (int row = 0; row < queries.rows; row++)
        for (int i = 0; i < op->head_size; i += LANES)
            v_store(queries.sums + row * QUERY_STRIDE + i, v_float(v_load(queries.sums + row * QUERY_STRIDE + i)));
    store_heads(&queries, scales);
}
