/* These kernels work on each row alone. kernels.h describes their arguments. */

/* Loops over the rows of one unit, and defines `row` for the body. */
#define EACH_ROW(unit, rows) \
    for (size_t row = (size_t)(unit) * ROW_UNIT; row < (size_t)min_int((rows), ((unit) + 1) * ROW_UNIT); row++)

static TARGET void rms_norm(const void *args, int unit, void *scratch) {
    const Norm *op = args;
    EACH_ROW(unit, op->rows) {
        const float *x = op->x + row * op->stride;
        vec scale = v_set(inverse_rms(x, op->width, op->eps));
        for (int i = 0; i < op->stride; i += LANES)
            v_store(op->out + row * op->stride + i, v_load(x + i) * scale * v_load(op->weight + i));
    }
}

/* A row's sums are long chains, so a layer norm takes this many rows together. */
enum { NORM_ROWS = LANES / 4 };

/* Applies a layer norm to `rows` rows. */
INLINE void layer_norm_rows(const Norm *op, int rows, const float *x, float *out) {
    int stride = op->stride;
    int width = op->width;
    vec sums[NORM_ROWS][STRIP_VECS] = {0};
    for (int i = 0; i < stride; i += STRIP)
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < STRIP_VECS; v++) sums[r][v] += v_load(x + r * stride + i + v * LANES);
    vec means[NORM_ROWS];
    UNROLL for (int r = 0; r < rows; r++) means[r] = v_set(sum_lanes(sums[r]) / (float)width);

    vec squares[NORM_ROWS][STRIP_VECS] = {0};
    for (int i = 0; i < stride; i += STRIP)
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < STRIP_VECS; v++) {
                int column = i + v * LANES;
                vec centred = v_load(x + r * stride + column) - means[r];
                centred = v_select(v_lane_numbers() + column < width, centred, v_set(0));
                v_store(out + r * stride + column, centred);
                squares[r][v] = v_fma(centred, centred, squares[r][v]);
            }
    vec scales[NORM_ROWS];
    UNROLL for (int r = 0; r < rows; r++)
        scales[r] = v_set(1.0f / __builtin_sqrtf(sum_lanes(squares[r]) / (float)width + op->eps));

    for (int i = 0; i < stride; i += LANES) {
        vec weight = v_load(op->weight + i);
        vec bias = v_load(op->bias + i);
        UNROLL for (int r = 0; r < rows; r++)
            v_store(out + r * stride + i, v_fma(v_load(out + r * stride + i) * scales[r], weight, bias));
    }
}

static TARGET void layer_norm(const void *args, int unit, void *scratch) {
    const Norm *op = args;
    int end = min_int(op->rows, (unit + 1) * ROW_UNIT);
    for (int row = unit * ROW_UNIT; row < end; row += NORM_ROWS) {
        size_t offset = (size_t)row * op->stride;
        WITH_CONSTANT(ROWS, min_int(NORM_ROWS, end - row), NORM_ROWS,
                      layer_norm_rows(op, ROWS, op->x + offset, op->out + offset));
    }
}

static TARGET void take(const void *args, int unit, void *scratch) {
    const Take *op = args;
    EACH_ROW(unit, op->rows)
        memcpy(op->out + row * op->stride, op->x + (size_t)op->row_indices[row] * op->stride,
               sizeof(float) * op->stride);
}

static TARGET void gate(const void *args, int unit, void *scratch) {
    const Gate *op = args;
    EACH_ROW(unit, op->rows)
        for (size_t i = row * op->stride; i < (row + 1) * op->stride; i += LANES)
            v_store(op->out + i, v_times_sigmoid(v_load(op->x + i), v_load(op->logits + i)));
}

static TARGET void rotate_heads(const void *args, int unit, void *scratch) {
    const Rotation *op = args;
    int half = op->head_size / 2;
    EACH_ROW(unit, op->rows) {
        const float *cosines = op->rotary + row * round_up(op->head_size, BLOCK);
        const float *sines = cosines + half;
        for (int head = 0; head < op->heads; head++) {
            float *first = op->qkv + row * op->stride + head * op->head_size;
            float *second = first + half;
            int i = 0;
            for (; i + LANES <= half; i += LANES) {
                vec x = v_load(first + i), y = v_load(second + i);
                v_store(first + i, x * v_load(cosines + i) - y * v_load(sines + i));
                v_store(second + i, y * v_load(cosines + i) + x * v_load(sines + i));
            }
            for (; i < half; i++) {
                float x = first[i], y = second[i];
                first[i] = x * cosines[i] - y * sines[i];
                second[i] = y * cosines[i] + x * sines[i];
            }
        }
    }
}

static TARGET void mean_rows(const void *args, int unit, void *scratch) {
    const Mean *op = args;
    const float *x = op->x + (size_t)op->starts[unit] * op->stride;
    int count = op->counts[unit];
    for (int i = 0; i < op->stride; i += BLOCK) {
        vec sums[BLOCK / LANES] = {0};
        for (size_t row = 0; row < (size_t)count; row++)
            UNROLL for (int v = 0; v < BLOCK / LANES; v++) sums[v] += v_load(x + row * op->stride + i + v * LANES);
        UNROLL for (int v = 0; v < BLOCK / LANES; v++)
            v_store(op->out + (size_t)unit * op->stride + i + v * LANES, sums[v] / v_set((float)count));
    }
}
