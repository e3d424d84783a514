/* What both kinds of attention share: rotation, and the queries that make a unit. */

INLINE void copy_scaled(const float *from, float factor, int count, float *to) {
    int i = 0;
    for (; i + LANES <= count; i += LANES) v_store(to + i, v_load(from + i) * factor);
    for (; i < count; i++) to[i] = from[i] * factor;
}

/* Copies a head, with zeros after it up to a multiple of STRIP. */
INLINE void copy_head(const float *head, int size, float *to) {
    UNROLL for (int v = LANES; v <= STRIP; v += LANES) v_store(to + round_up(size, STRIP) - v, v_set(0));
    copy_scaled(head, 1.0f, size, to);
}

/* Normalises one head if the model asks for that, turns its first dimensions, and scales it. */
INLINE void rotate(const Attention *op, const float *head, int query, float scale, float *restrict out) {
    int size = op->head_size, half = op->turned / 2, i = 0;
    _Alignas(64) float normed[MAX_HEAD];
    if (op->norm) {
        copy_head(head, size, normed);
        float inverse = inverse_rms(normed, size, op->eps);
        for (int i = 0; i < size; i++) normed[i] = normed[i] * inverse * op->norm[i];
        head = normed;
    }
    copy_scaled(head + op->turned, scale, size - op->turned, out + op->turned);
    const float *cos = op->rotary + (size_t)op->walk->rows[query] * op->turned, *sin = cos + half;
    for (; i + LANES <= half; i += LANES) {
        vec first = v_load(head + i), second = v_load(head + half + i);
        v_store(out + i, (first * v_load(cos + i) - second * v_load(sin + i)) * scale);
        v_store(out + half + i, (second * v_load(cos + i) + first * v_load(sin + i)) * scale);
    }
    for (; i < half; i++) {
        out[i] = (head[i] * cos[i] - head[half + i] * sin[i]) * scale;
        out[half + i] = (head[half + i] * cos[i] + head[i] * sin[i]) * scale;
    }
}

/* A few consecutive tokens, and the query heads that share one key-value head.
 * Row r is head r % heads of token r / heads. */
typedef struct {
    const Attention *op;
    const Span *spans;
    const int32_t *slots; /* of the tokens' own keys */
    int span_count, kv_head, first_head, heads, first_query, tokens, rows, stride;
    int position, advance; /* token t sees as far as position + t * advance */
    float *queries, *sums; /* [rows][QUERY_STRIDE] */
    float *scores;         /* [rows][stride] */
} Asker;

INLINE int last_seen(const Asker *ask, int token) { return ask->position + token * ask->advance; }

#define EACH_QUERY(ask) \
    for (int token = 0, row = 0; token < (ask)->tokens; token++) \
        for (int head = (ask)->first_head; head < (ask)->first_head + (ask)->heads; head++, row++)

/* Units of one key-value head are neighbours, so a trunk's pages stay in the processor's cache across its branches. */
INLINE Asker asker_for(const Attention *op, int unit, float *scratch) {
    const Walk *walk = op->walk;
    int shared = op->heads / op->kv_heads, parts = ceil_div(shared, QUERY_ROWS);
    Place place = place_of(unit, op->kv_heads * parts, walk->group_count, op->bands);
    Group group = walk->groups[place.item];
    int kv_head = place.part / parts, skipped = place.part % parts * QUERY_ROWS;
    int heads = min_int(QUERY_ROWS, shared - skipped);
    return (Asker){
        .op = op,
        .spans = walk->spans + group.span,
        .span_count = group.span_count,
        .slots = walk->slots + group.first,
        .kv_head = kv_head,
        .first_head = kv_head * shared + skipped,
        .heads = heads,
        .first_query = group.first,
        .tokens = group.count,
        .rows = group.count * heads,
        .advance = walk->is_causal,
        .position = walk->is_causal ? walk->positions[group.first] : walk->context - 1,
        .queries = scratch,
        .sums = scratch + QUERY_ROWS * QUERY_STRIDE,
        .scores = scratch + 2 * QUERY_ROWS * QUERY_STRIDE,
    };
}

INLINE const float *query_head(const Asker *ask, int token, int head) {
    const Attention *op = ask->op;
    return op->qkv + (size_t)op->walk->rows[ask->first_query + token] * op->qkv_stride + head * op->head_size;
}

/* A unit's queries and results are a few lines of each of many rows, which no hardware prefetcher foresees. */
INLINE void prefetch_rows(const Asker *ask) {
    const Attention *op = ask->op;
    for (int token = 0; token < ask->tokens; token++) {
        const float *queries = query_head(ask, token, ask->first_head);
        const float *out =
            op->out + (size_t)(ask->first_query + token) * op->out_stride + ask->first_head * op->head_size;
        for (int i = 0; i < ask->heads * op->head_size; i += STRIP) {
            __builtin_prefetch(queries + i);
            __builtin_prefetch(out + i, 1);
        }
    }
}

/* Writes each row's sums times its factor. */
INLINE void store_heads(const Asker *ask, const float *factors) {
    const Attention *op = ask->op;
    int size = op->head_size;
    EACH_QUERY(ask) {
        float *restrict out = op->out + (size_t)(ask->first_query + token) * op->out_stride;
        copy_scaled(ask->sums + row * QUERY_STRIDE, factors[row], size, out + head * size);
        if (head == 0)
            for (int i = op->heads * size; i < op->out_stride; i++) out[i] = 0;
    }
}
