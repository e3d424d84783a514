/* Attention over a tree of sequences whose keys and values lie in pages.
 *
 * A score is a chain over the head's dimensions, the softmax runs over a row indexed by absolute position, and an
 * output is a chain over positions in order. Where a position is stored, and who else asks, can't change a bit. */

enum { VALUE_SPANS = 6 }; /* pages of values that stay in the first-level cache while every tile uses them */

INLINE float *head_page(const Attention *op, int slot, int kv_head) {
    return op->pages + ((size_t)(slot / STRIP) * op->kv_heads + kv_head) * head_page_words(op->head_size, 0);
}

INLINE float *slot_values(const Attention *op, int slot, int kv_head) {
    return head_page(op, slot, kv_head) + op->head_size * STRIP + slot % STRIP * round_up(op->head_size, STRIP);
}

static TARGET void store_keys(const void *args, int unit, void *scratch) {
    const Attention *op = args;
    const Walk *walk = op->walk;
    Place place = place_of(unit, op->kv_heads, ceil_div(walk->queries, ROW_UNIT), op->bands);
    int size = op->head_size, kv_head = place.part;
    EACH_ROW(place.item, walk->queries) {
        const float *key = op->qkv + (size_t)walk->rows[row] * op->qkv_stride + (op->heads + kv_head) * size;
        int slot = walk->slots[row];
        _Alignas(64) float rotated[MAX_HEAD];
        rotate(op, key, row, 1.0f, rotated);
        float *keys = head_page(op, slot, kv_head) + slot % STRIP;
        for (int i = 0; i < size; i++) keys[i * STRIP] = rotated[i];
        memcpy(slot_values(op, slot, kv_head), key + op->kv_heads * size, sizeof(float) * size);
    }
}

/* How many positions a row sees. */
INLINE int seen(const Asker *ask, int row) { return last_seen(ask, row / ask->heads) + 1; }

/* A span that is no whole page is scored as if it were. The next span, or the softmax, overwrites the excess. */
INLINE void score_tile(const Asker *ask, int rows, int strips, int row, const Span *spans, Prefetch ahead) {
    const float *keys[TILE_STRIPS];
    UNROLL for (int s = 0; s < strips; s++)
        keys[s] = head_page(ask->op, spans[s].slot, ask->kv_head) + spans[s].slot % STRIP;
    Tile tile;
    EACH_CELL(rows, strips) tile[r][v] = v_set(0);
    tile_multiply(FLOATS, tile, rows, strips, ask->queries + row * QUERY_STRIDE, QUERY_STRIDE, keys, STRIP,
                  ask->op->head_size, &ahead);
    float *scores = ask->scores + (size_t)row * ask->stride;
    size_t stride = ask->stride;
    int positions[TILE_STRIPS];
    UNROLL for (int s = 0; s < strips; s++) positions[s] = spans[s].position;
    EACH_CELL(rows, strips)
        v_store(scores + r * stride + positions[v / STRIP_VECS] + v % STRIP_VECS * LANES, tile[r][v]);
}

static TARGET __attribute__((noinline)) void score(const Asker *ask) {
    for (int span = 0; span < ask->span_count; span += TILE_STRIPS)
        for (int row = 0; row < ask->rows; row += TILE_ROWS) {
            int rows = min_int(TILE_ROWS, ask->rows - row), strips = min_int(TILE_STRIPS, ask->span_count - span);
            for (int limit = seen(ask, row + rows - 1); strips && ask->spans[span + strips - 1].position >= limit;)
                strips--;
            /* Each tile fetches one page of the next round. */
            int next = min_int(span + TILE_STRIPS + row / TILE_ROWS % TILE_STRIPS, ask->span_count - 1);
            Prefetch ahead = {(const char *)head_page(ask->op, ask->spans[next].slot, ask->kv_head), 64};
            WITH_CONSTANT(ROWS, rows, TILE_ROWS,
                          WITH_CONSTANT(STRIPS, strips, TILE_STRIPS,
                                        score_tile(ask, ROWS, STRIPS, row, ask->spans + span, ahead)));
        }
}

/* Replaces `count` scores with e^(score - largest), and returns their sum. */
INLINE float exponentiate(float *scores, int count) {
    UNROLL for (int v = 0; v < STRIP_VECS; v++) v_store(scores + count + v * LANES, v_set(-__builtin_inff()));
    vec top = v_load(scores), sums[STRIP_VECS] = {0};
    for (int i = LANES; i < count; i += LANES) top = v_max(v_load(scores + i), top);
    top = v_set(max_lanes(top));
    for (int i = 0; i < count; i += STRIP)
        UNROLL for (int v = 0; v < STRIP_VECS; v++) {
            vec weight = v_exp(v_load(scores + i + v * LANES) - top);
            v_store(scores + i + v * LANES, weight);
            sums[v] += weight;
        }
    return sum_lanes(sums);
}

/* Adds the values of spans `first` to `end`, as far as the tile's first row sees. */
INLINE void mix_tile(const Asker *ask, int rows, int strips, int row, int column, int first, int end) {
    float *sums = ask->sums + row * QUERY_STRIDE + column;
    int limit = seen(ask, row), value_stride = round_up(ask->op->head_size, STRIP);
    Tile tile;
    EACH_CELL(rows, strips) tile[r][v] = first ? v_load(sums + r * QUERY_STRIDE + v * LANES) : v_set(0);
    for (int i = first; i < end && ask->spans[i].position < limit; i++) {
        Span span = ask->spans[i];
        const float *values[TILE_STRIPS];
        UNROLL for (int s = 0; s < strips; s++)
            values[s] = slot_values(ask->op, span.slot, ask->kv_head) + column + s * STRIP;
        /* Each tile fetches its share of the next round. */
        int next = ask->spans[min_int(i + VALUE_SPANS, ask->span_count - 1)].slot / STRIP * STRIP;
        Prefetch ahead = {
            (const char *)(slot_values(ask->op, next, ask->kv_head) + column + row / TILE_ROWS % TILE_STRIPS * STRIP),
            sizeof(float) * value_stride};
        tile_multiply(FLOATS, tile, rows, strips, ask->scores + (size_t)row * ask->stride + span.position, ask->stride,
                      values, value_stride, min_int(span.count, limit - span.position), &ahead);
    }
    EACH_CELL(rows, strips) v_store(sums + r * QUERY_STRIDE + v * LANES, tile[r][v]);
}

static TARGET __attribute__((noinline)) void mix(const Asker *ask) {
    int size = round_up(ask->op->head_size, STRIP);
    for (int span = 0; span < ask->span_count; span += VALUE_SPANS)
        for (int row = 0; row < ask->rows; row += TILE_ROWS)
            for (int column = 0; column < size; column += TILE_STRIPS * STRIP) {
                int rows = min_int(TILE_ROWS, ask->rows - row), strips = min_int(TILE_STRIPS, (size - column) / STRIP);
                int end = min_int(span + VALUE_SPANS, ask->span_count);
                WITH_CONSTANT(ROWS, rows, TILE_ROWS,
                    WITH_CONSTANT(STRIPS, strips, TILE_STRIPS, mix_tile(ask, ROWS, STRIPS, row, column, span, end)));
            }
    /* A tile's later rows see a few positions more than its first. */
    for (int row = 0; row < ask->rows; row++)
        for (int position = seen(ask, row / TILE_ROWS * TILE_ROWS); position < seen(ask, row); position++) {
            const float *values = slot_values(ask->op, ask->slots[position - ask->position], ask->kv_head);
            vec weight = v_set(ask->scores[(size_t)row * ask->stride + position]);
            float *sums = ask->sums + row * QUERY_STRIDE;
            for (int i = 0; i < size; i += LANES)
                v_store(sums + i, v_fma(weight, v_load(values + i), v_load(sums + i)));
        }
}

static TARGET void attend(const void *args, int unit, void *scratch) {
    const Attention *op = args;
    Asker ask = asker_for(op, unit, scratch);
    prefetch_rows(&ask);
    ask.stride = score_stride(last_seen(&ask, ask.tokens - 1) + 1);
    float scale = 1.0f / __builtin_sqrtf((float)op->head_size), inverses[QUERY_ROWS];
    EACH_QUERY(&ask)
        rotate(op, query_head(&ask, token, head), ask.first_query + token, scale, ask.queries + row * QUERY_STRIDE);
    score(&ask);
    EACH_QUERY(&ask)
        inverses[row] = 1.0f / exponentiate(ask.scores + (size_t)row * ask.stride, last_seen(&ask, token) + 1);
    mix(&ask);
    store_heads(&ask, inverses);
}
