/* The attention of int8 models. Queries, keys, weights and values are int16, with a scale per token and head.
 *
 * Every sum is of integers, the softmax's too, so no order matters. Scores are therefore laid out as the pages are:
 * STRIP columns for each span, with the slots that a row mustn't see masked out. */

enum {
    VALUE_LIMIT = 511,
    WEIGHT_SUM_LIMIT = 4000000, /* times VALUE_LIMIT, it fits in 31 bits */
    SHORT_VALUE_SPANS = 12,
};

/* One key-value head's part of a page. Each word of `keys` and `values` is a pair of int16. */
typedef struct {
    float *keys;                       /* [head_size / 2][STRIP]: pairs of dimensions */
    float *values;                     /* [STRIP / 2][padded head_size]: pairs of slots */
    float *key_scales, *value_scales; /* [STRIP] */
} ShortPage;

INLINE ShortPage short_page(const Attention *op, int slot, int kv_head) {
    float *keys =
        op->pages + ((size_t)((unsigned)slot / STRIP) * op->kv_heads + kv_head) * head_page_words(op->head_size, 1);
    float *scales = keys + op->head_size / 2 * STRIP;
    return (ShortPage){keys, scales + 2 * STRIP, scales, scales + STRIP};
}

/* The largest magnitude at which a whole head's products fit in 31 bits. */
INLINE int key_limit(int head_size) { return head_size <= 128 ? 4095 : 2047; }

INLINE float quantize_head(const Attention *op, const float *head, int query, int16_t *out) {
    _Alignas(64) float rotated[MAX_HEAD];
    int padded = round_up(op->head_size, STRIP);
    UNROLL for (int v = 0; v < STRIP_VECS; v++) v_store(rotated + padded - STRIP + v * LANES, v_set(0));
    rotate(op, head, query, 1.0f, rotated);
    return quantize_shorts(rotated, padded, key_limit(op->head_size), out);
}

static TARGET void store_keys_int16(const void *args, int unit, void *scratch) {
    const Attention *op = args;
    const Walk *walk = op->walk;
    Place place = place_of(unit, op->kv_heads, ceil_div(walk->queries, ROW_UNIT), op->bands);
    int size = op->head_size, padded = round_up(size, STRIP), kv_head = place.part;
    EACH_ROW(place.item, walk->queries) {
        const float *key = op->qkv + (size_t)walk->rows[row] * op->qkv_stride + (op->heads + kv_head) * size;
        for (int i = 0; i < size; i += STRIP) {
            __builtin_prefetch(key + i);
            __builtin_prefetch(key + op->kv_heads * size + i);
        }
    }
    EACH_ROW(place.item, walk->queries) {
        const float *key = op->qkv + (size_t)walk->rows[row] * op->qkv_stride + (op->heads + kv_head) * size;
        ShortPage page = short_page(op, walk->slots[row], kv_head);
        int lane = walk->slots[row] % STRIP;
        _Alignas(64) int16_t rounded[MAX_HEAD];
        float key_scale = quantize_head(op, key, row, rounded);
        for (int i = 0; i < size / 2; i++) memcpy(page.keys + i * STRIP + lane, rounded + 2 * i, 4);

        _Alignas(64) float value[MAX_HEAD];
        copy_head(key + op->kv_heads * size, size, value);
        float value_scale = quantize_shorts(value, padded, VALUE_LIMIT, rounded);
        /* Half words one at a time: another thread may be storing the other slot of the pair. */
        for (int i = 0; i < padded; i++)
            memcpy((int16_t *)(page.values + lane / 2 * padded + i) + lane % 2, rounded + i, 2);
        page.key_scales[lane] = key_scale;
        /* A key that isn't finite spoils its readers. */
        page.value_scales[lane] = value_scale + (key_scale - key_scale);
    }
}

/* What a unit works on, beside its Asker. All but `queries` and `sums` have a column for each slot of each span. */
typedef struct {
    int columns;
    float *key_scales, *value_scales;
    float *positions; /* int32; past any row's for a slot that isn't the span's */
    float *weights;   /* [rows][stride / 2]: pairs of int16 */
    int row_positions[QUERY_ROWS];
} Columns;

/* Fills in the columns, and returns the largest value scale that the unit's first token sees. */
INLINE float describe_columns(const Asker *ask, const Columns *columns) {
    ivec largest = {0};
    for (int i = 0; i < ask->span_count; i++) {
        Span span = ask->spans[i];
        ShortPage page = short_page(ask->op, span.slot, ask->kv_head);
        UNROLL for (int v = 0; v < STRIP; v += LANES) {
            ivec offset = v_lane_numbers() + (v - span.slot % STRIP);
            ivec outside = (ivec)((uvec)offset >= (uint32_t)span.count),
                 position = (offset + span.position) | (ivec)((uvec)outside >> 1);
            position &= 0x7fffffff;
            vec scales = v_load(page.value_scales + v);
            largest = v_larger_magnitude(largest, (vec)((ivec)scales & (position <= ask->position)));
            v_store(columns->positions + i * STRIP + v, (vec)position);
            v_store(columns->key_scales + i * STRIP + v, v_load(page.key_scales + v));
            v_store(columns->value_scales + i * STRIP + v, (vec)((ivec)scales & ~outside & (scales - scales == 0)));
        }
    }
    return largest_magnitude(largest);
}

/* Stores scores, less the queries' own scales, and keeps the largest of each row's lanes in `tops`. */
INLINE void score_short_tile(const Asker *ask, const Columns *columns, int rows, int strips, int row, int span,
                             vec *tops, Prefetch ahead) {
    const float *keys[TILE_STRIPS];
    UNROLL for (int s = 0; s < strips; s++) keys[s] = short_page(ask->op, ask->spans[span + s].slot, ask->kv_head).keys;
    Tile tile;
    EACH_CELL(rows, strips) tile[r][v] = v_set(0);
    tile_multiply(SHORTS, tile, rows, strips, ask->queries + row * QUERY_STRIDE, QUERY_STRIDE, keys, STRIP,
                  ask->op->head_size / 2, &ahead);
    const float *key_scales = columns->key_scales + span * STRIP, *positions = columns->positions + span * STRIP;
    float *scores = ask->scores + (size_t)row * ask->stride + span * STRIP;
    size_t stride = ask->stride;
    UNROLL for (int r = 0; r < rows; r++) {
        vec top = tops[row + r];
        int position = columns->row_positions[row + r];
        UNROLL for (int v = 0; v < strips * STRIP_VECS; v++) {
            vec score = v_float(tile[r][v]) * v_load(key_scales + v * LANES);
            score = v_select((ivec)v_load(positions + v * LANES) > position, v_set(-__builtin_inff()), score);
            v_store(scores + r * stride + v * LANES, score);
            top = v_max(score, top);
        }
        tops[row + r] = top;
    }
}

static TARGET __attribute__((noinline)) void score_shorts(const Asker *ask, const Columns *columns, vec *tops) {
    for (int row = 0; row < ask->rows; row++) tops[row] = v_set(-__builtin_inff());
    for (int span = 0; span < ask->span_count; span += TILE_STRIPS)
        for (int row = 0; row < ask->rows; row += TILE_ROWS) {
            int rows = min_int(TILE_ROWS, ask->rows - row), strips = min_int(TILE_STRIPS, ask->span_count - span);
            /* Each tile fetches one page of the next round. */
            int next = min_int(span + TILE_STRIPS + row / TILE_ROWS % TILE_STRIPS, ask->span_count - 1);
            Prefetch ahead = {(const char *)short_page(ask->op, ask->spans[next].slot, ask->kv_head).keys, 64};
            WITH_CONSTANT(ROWS, rows, TILE_ROWS, WITH_CONSTANT(STRIPS, strips, TILE_STRIPS,
                score_short_tile(ask, columns, ROWS, STRIPS, row, span, tops, ahead)));
        }
}

/* 2^x to 1e-4, and at least 2^-120, for x under 16. */
INLINE vec v_rough_exp2(vec x) {
    x = v_max(x, v_set(-120.0f));
    vec shifted = x + v_set(ROUNDER), r = x - (shifted - v_set(ROUNDER));
    vec series =
        v_fma(v_fma(v_fma(v_set(0.0551716f), r, v_set(0.2426111f)), r, v_set(0.6932610f)), r, v_set(0.9999281f));
    return (vec)((uvec)series + ((uvec)shifted << 23));
}

/* The softmax's numerators are 2^((score - top) * scale + bits), rounded. Returns their sum, and stores each times its
 * value's scale times `per_value`, which is at most 1. */
INLINE uint64_t weigh(const float *scores, const Columns *columns, float top, float scale, float bits, float per_value,
                      int16_t *weights) {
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

INLINE void mix_short_tile(const Asker *ask, const Columns *columns, int rows, int strips, int row, int column,
                           int first, int end) {
    float *sums = ask->sums + row * QUERY_STRIDE + column;
    int value_stride = round_up(ask->op->head_size, STRIP);
    Tile tile;
    EACH_CELL(rows, strips) tile[r][v] = first ? v_load(sums + r * QUERY_STRIDE + v * LANES) : v_set(0);
    for (int i = first; i < end; i++) {
        Span span = ask->spans[i];
        const float *values[TILE_STRIPS], *page = short_page(ask->op, span.slot, ask->kv_head).values + column;
        UNROLL for (int s = 0; s < strips; s++) values[s] = page + s * STRIP;
        /* Each tile fetches its share of the next round. */
        int next = ask->spans[min_int(i + SHORT_VALUE_SPANS, ask->span_count - 1)].slot;
        const float *wanted =
            short_page(ask->op, next, ask->kv_head).values + column + row / TILE_ROWS % TILE_STRIPS * STRIP;
        Prefetch ahead = {(const char *)wanted, sizeof(float) * value_stride};
        tile_multiply(SHORTS, tile, rows, strips, columns->weights + ((size_t)row * ask->stride + i * STRIP) / 2,
                      ask->stride / 2, values, value_stride, STRIP / 2, &ahead);
    }
    EACH_CELL(rows, strips) v_store(sums + r * QUERY_STRIDE + v * LANES, tile[r][v]);
}

static TARGET __attribute__((noinline)) void mix_shorts(const Asker *ask, const Columns *columns) {
    int size = round_up(ask->op->head_size, STRIP);
    for (int span = 0; span < ask->span_count; span += SHORT_VALUE_SPANS)
        for (int row = 0; row < ask->rows; row += TILE_ROWS)
            for (int column = 0; column < size; column += TILE_STRIPS * STRIP) {
                int rows = min_int(TILE_ROWS, ask->rows - row), strips = min_int(TILE_STRIPS, (size - column) / STRIP);
                int end = min_int(span + SHORT_VALUE_SPANS, ask->span_count);
                WITH_CONSTANT(ROWS, rows, TILE_ROWS,
                              WITH_CONSTANT(STRIPS, strips, TILE_STRIPS,
                                            mix_short_tile(ask, columns, ROWS, STRIPS, row, column, span, end)));
            }
}

static TARGET void attend_int16(const void *args, int unit, void *scratch) {
    const Attention *op = args;
    Asker ask = asker_for(op, unit, scratch);
    prefetch_rows(&ask);
    ask.stride = score_stride(ask.span_count * STRIP);
    float *rest = ask.scores + (size_t)QUERY_ROWS * ask.stride;
    Columns columns = {ask.span_count * STRIP, rest, rest + ask.stride, rest + 2 * ask.stride, rest + 3 * ask.stride};

    float scales[QUERY_ROWS], largest_value = describe_columns(&ask, &columns);
    float to_bits = 0x1.715476p+0f / __builtin_sqrtf((float)op->head_size);
    EACH_QUERY(&ask)
        scales[row] = quantize_head(op, query_head(&ask, token, head), ask.first_query + token,
                                    (int16_t *)(ask.queries + row * QUERY_STRIDE));
    EACH_QUERY(&ask) columns.row_positions[row] = last_seen(&ask, token);
    vec tops[QUERY_ROWS];
    score_shorts(&ask, &columns, tops);
    EACH_QUERY(&ask) {
        float own = short_page(op, ask.slots[token], ask.kv_head).value_scales[ask.slots[token] % STRIP];
        if (own > largest_value || own != own) largest_value = own;
        /* The scale is never 0, because a masked score times 0 is not a number. */
        float *scores = ask.scores + (size_t)row * ask.stride, scale = scales[row] * to_bits + 1e-30f, bits = 14.9f;
        int16_t *weights = (int16_t *)columns.weights + (size_t)row * ask.stride;
        uint64_t total;
        /* Attention spread over very many positions needs coarser weights, or the sum of the values could overflow. */
        while ((total = weigh(scores, &columns, max_lanes(tops[row]), scale, bits, gain_for(largest_value, 1),
                              weights)) > WEIGHT_SUM_LIMIT &&
               bits > 0)
            for (; total > WEIGHT_SUM_LIMIT; total /= 2) bits -= 1;
        scales[row] = largest_value / (float)total + (scales[row] - scales[row]);
    }
    mix_shorts(&ask, &columns);
    for (int row = 0; row < ask.rows; row++)
        for (int i = 0; i < op->head_size; i += LANES)
            v_store(ask.sums + row * QUERY_STRIDE + i, v_float(v_load(ask.sums + row * QUERY_STRIDE + i)));
    store_heads(&ask, scales);
}
