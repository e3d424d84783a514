/* This kernel computes float32 attention within each of several sequences that lie end to end.
 *
 * Each query has its own SIMD lane, so the softmax needs no horizontal sum, and keys and values are read without a
 * copy. A score is one chain of multiply-adds over the head's dimensions, and the softmax's sum and each output are one
 * chain over the keys in order. So no bit depends on the vector width or on the other sequences. */

/* A block is one head of up to PACKED_QUERIES consecutive queries of one sequence. */
typedef struct {
    const float *queries, *keys, *values; /* the head's part of the first row of each, in qkv */
    float *out;                           /* the same in the output */
    int query_count, key_count, head_size;
    int lead; /* the first query's position less the first key's */
    size_t qkv_stride, out_stride;
    float *transposed; /* [head_size][PACKED_QUERIES]: the queries, scaled */
    float *inverses;   /* [PACKED_QUERIES]: 1 over the sum of each query's weights */
    float *scores;     /* [key_count][PACKED_QUERIES] */
} QueryBlock;

/* Transposes a square of LANES by LANES numbers in place. */
INLINE void transpose(vec square[LANES]) {
    UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
        ivec is_upper = (v_lane_numbers() & distance) != 0;
        UNROLL for (int row = 0; row < LANES; row++)
            if (!(row & distance)) {
                vec first = square[row];
                vec second = square[row + distance];
                square[row] = v_select(is_upper, v_swap(second, distance), first);
                square[row + distance] = v_select(is_upper, second, v_swap(first, distance));
            }
    }
}

/* Gives each query a SIMD lane. The spare SIMD lanes of the last strip repeat the last query. */
INLINE void transpose_queries(const QueryBlock *block) {
    vec scale = v_set(1.0f / __builtin_sqrtf((float)block->head_size));
    for (int query = 0; query < round_up(block->query_count, STRIP); query += LANES)
        for (int i = 0; i < block->head_size; i += LANES) {
            vec square[LANES];
            UNROLL for (int lane = 0; lane < LANES; lane++) {
                size_t row = min_int(query + lane, block->query_count - 1);
                square[lane] = v_load(block->queries + row * block->qkv_stride + i) * scale;
            }
            transpose(square);
            UNROLL for (int lane = 0; lane < LANES; lane++)
                v_store(block->transposed + (i + lane) * PACKED_QUERIES + query, square[lane]);
        }
}

/* Computes the scores of `rows` keys with `strips` strips of queries. */
INLINE void score_keys_tile(const QueryBlock *block, int rows, int strips, int key, int query) {
    const float *keys = block->keys + key * block->qkv_stride;
    const float *queries[TILE_STRIPS];
    UNROLL for (int s = 0; s < strips; s++) queries[s] = block->transposed + query + s * STRIP;
    Prefetch prefetch = {(const char *)keys, 0};
    Tile tile;
    EACH_CELL(rows, strips) tile[r][v] = v_set(0);
    tile_multiply(FLOATS, tile, rows, strips, keys, block->qkv_stride, queries, PACKED_QUERIES, block->head_size,
                  &prefetch);
    float *scores = block->scores + (size_t)key * PACKED_QUERIES + query;
    EACH_CELL(rows, strips) v_store(scores + r * PACKED_QUERIES + v * LANES, tile[r][v]);
}

static TARGET __attribute__((noinline)) void score_keys(const QueryBlock *block) {
    for (int key = 0; key < block->key_count; key += TILE_ROWS)
        for (int query = 0; query < block->query_count; query += TILE_STRIPS * STRIP) {
            int rows = min_int(TILE_ROWS, block->key_count - key);
            int strips = min_int(TILE_STRIPS, ceil_div(block->query_count - query, STRIP));
            WITH_CONSTANT(ROWS, rows, TILE_ROWS,
                          WITH_CONSTANT(STRIPS, strips, TILE_STRIPS, score_keys_tile(block, ROWS, STRIPS, key, query)));
        }
}

/* Adds to each score the bias of its distance. `own` points at the bias of a query's own key. */
INLINE void add_biases(const QueryBlock *block, const float *own) {
    for (int key = 0; key < block->key_count; key++)
        for (int query = 0; query < block->query_count; query += LANES) {
            float *scores = block->scores + (size_t)key * PACKED_QUERIES + query;
            v_store(scores, v_load(scores) + v_load(own + block->lead + query - key));
        }
}

/* Gives the keys beyond a query's reach the lowest score. Their weight is then e^-80, which no sum notices. */
INLINE void hide_far_keys(const QueryBlock *block, int reach) {
    for (int key = 0; key < block->key_count; key++)
        for (int query = 0; query < block->query_count; query += LANES) {
            float *scores = block->scores + (size_t)key * PACKED_QUERIES + query;
            ivec distances = v_lane_numbers() + (block->lead + query - key);
            v_store(scores, v_select((distances > reach) | (distances < -reach), v_set(-3e38f), v_load(scores)));
        }
}

/* Replaces each query's scores with e^(score - largest), and stores the inverse of their sum. */
INLINE void exponentiate_lanes(const QueryBlock *block) {
    size_t end = (size_t)block->key_count * PACKED_QUERIES;
    for (int query = 0; query < block->query_count; query += LANES) {
        float *scores = block->scores + query;
        vec largest = v_load(scores);
        for (size_t i = PACKED_QUERIES; i < end; i += PACKED_QUERIES) largest = v_max(v_load(scores + i), largest);
        vec sum = v_set(0);
        for (size_t i = 0; i < end; i += PACKED_QUERIES) {
            vec weight = v_exp(v_load(scores + i) - largest);
            v_store(scores + i, weight);
            sum += weight;
        }
        v_store(block->inverses + query, v_set(1.0f) / sum);
    }
}

/* Computes and stores `strips` strips of the outputs of `rows` queries. */
INLINE void weigh_values_tile(const QueryBlock *block, int rows, int strips, int query, int column) {
    const float *values = block->values + column;
    const float *weights = block->scores + query;
    Tile tile;
    EACH_CELL(rows, strips) tile[r][v] = v_set(0);
    for (int key = 0; key < block->key_count; key++, values += block->qkv_stride, weights += PACKED_QUERIES)
        EACH_CELL(rows, strips) tile[r][v] = v_fma(v_set(weights[r]), v_load(values + v * LANES), tile[r][v]);

    float *out = block->out + query * block->out_stride + column;
    size_t stride = block->out_stride;
    int width = block->head_size - column;
    EACH_CELL(rows, strips) tile[r][v] *= v_set(block->inverses[query + r]);
    if (width >= strips * STRIP) {
        EACH_CELL(rows, strips) v_store(out + r * stride + v * LANES, tile[r][v]);
        return;
    }
    /* The last strip reaches into the next head, which another unit writes. */
    float staged[TILE_ROWS][TILE_STRIPS * STRIP];
    EACH_CELL(rows, strips) v_store(staged[r] + v * LANES, tile[r][v]);
    for (int r = 0; r < rows; r++) memcpy(out + r * stride, staged[r], sizeof(float) * width);
}

static TARGET __attribute__((noinline)) void weigh_values(const QueryBlock *block) {
    for (int column = 0; column < block->head_size; column += TILE_STRIPS * STRIP)
        for (int query = 0; query < block->query_count; query += TILE_ROWS) {
            int rows = min_int(TILE_ROWS, block->query_count - query);
            int strips = min_int(TILE_STRIPS, ceil_div(block->head_size - column, STRIP));
            WITH_CONSTANT(ROWS, rows, TILE_ROWS,
                          WITH_CONSTANT(STRIPS, strips, TILE_STRIPS,
                                        weigh_values_tile(block, ROWS, STRIPS, query, column)));
        }
}

/* Computes one head for the block of queries that begins at the row `first`, in the sequence from `start` to `end`. */
INLINE void attend_block(const PackedAttention *op, int head, int start, int first, int end, float *scratch) {
    int size = op->head_size;
    int query_count = min_int(PACKED_QUERIES, end - first);
    int lead = min_int(op->reach, first - start);
    int kv_head = head * op->kv_heads / op->heads;
    const float *keys = op->qkv + (size_t)(first - lead) * op->qkv_stride + (op->heads + kv_head) * size;
    QueryBlock block = {
        .queries = op->qkv + (size_t)first * op->qkv_stride + head * size,
        .keys = keys,
        .values = keys + op->kv_heads * size,
        .out = op->out + (size_t)first * op->out_stride + head * size,
        .query_count = query_count,
        .key_count = lead + query_count + min_int(op->reach, end - first - query_count),
        .lead = lead,
        .head_size = size,
        .qkv_stride = op->qkv_stride,
        .out_stride = op->out_stride,
        .transposed = scratch,
        .inverses = scratch + MAX_HEAD * PACKED_QUERIES,
        .scores = scratch + (MAX_HEAD + 1) * PACKED_QUERIES,
    };
    transpose_queries(&block);
    score_keys(&block);
    if (op->biases) add_biases(&block, op->biases + head * round_up(op->bias_columns, BLOCK) + op->bias_columns / 2);
    if (op->reach < end - start - 1) hide_far_keys(&block, op->reach);
    exponentiate_lanes(&block);
    weigh_values(&block);
    if (head == op->heads - 1) /* The padding follows the last head. */
        for (int query = 0; query < block.query_count; query++)
            for (int i = size; i < op->out_stride - head * size; i++) block.out[query * block.out_stride + i] = 0;
}

/* Returns the index of the sequence that holds `row`. */
INLINE int sequence_of(const PackedAttention *op, int row) {
    int low = 0;
    for (int high = op->sequences - 1; low < high;) {
        int middle = (low + high) / 2;
        if (op->ends[middle] > row) high = middle;
        else low = middle + 1;
    }
    return low;
}

/* A unit is one head of the blocks that begin within one range of PACKED_QUERIES rows. Each sequence has at most one
 * such block. */
static TARGET void packed_attention(const void *args, int unit, void *scratch) {
    const PackedAttention *op = args;
    int range_start = unit / op->heads * PACKED_QUERIES;
    for (int sequence = sequence_of(op, range_start); sequence < op->sequences; sequence++) {
        int start = sequence ? op->ends[sequence - 1] : 0;
        if (start >= range_start + PACKED_QUERIES) break;
        int first = start < range_start ? start + round_up(range_start - start, PACKED_QUERIES) : start;
        if (first < op->ends[sequence]) attend_block(op, unit % op->heads, start, first, op->ends[sequence], scratch);
    }
}
