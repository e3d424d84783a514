/* These kernels compute matmuls with packed float32 weights. */

/* A panel has at least two strips, so that a gate and its up projection meet in one unit. */
enum { PANEL_STRIPS = TILE_STRIPS < 2 ? 2 : TILE_STRIPS, PANEL = PANEL_STRIPS * STRIP };

/* Transposes one strip of weights, so that its STRIP weights for each input lie together. */
static TARGET void pack(const void *args, int strip, void *scratch) {
    const Pack *op = args;
    const float *source = op->source + (size_t)strip * STRIP * op->stride;
    float *packed = (float *)op->weights + (size_t)strip * STRIP * op->stride;
    for (int k = 0; k < op->stride; k++)
        for (int column = 0; column < STRIP; column++)
            packed[k * STRIP + column] = source[(size_t)column * op->stride + k];
}

/* The tiles of a panel share the job of fetching the next one, so that weights arrive from memory during arithmetic.
 * `steps` is the number of requests that one unit makes. */
INLINE Prefetch next_panel(const void *panel, size_t bytes, GridCell cell, int steps) {
    size_t step = bytes / ((size_t)cell.items * steps) + 1;
    if (step > 64) step = 64;
    return (Prefetch){(const char *)panel + bytes + step * steps * (cell.item - cell.first_item), step};
}

/* Asks for a unit's part of the output, so that it has arrived when the sums are ready. */
INLINE void prefetch_output(const Linear *op, int rows, int row, int column) {
    for (int r = 0; r < rows; r++) {
        const float *out = op->out + (((size_t)(row + r) * op->columns + column) >> op->gated);
        UNROLL for (int c = 0; c < PANEL; c += STRIP) __builtin_prefetch(out + (c >> op->gated), 1);
    }
}

/* Sets a unit's sums to the residual plus the bias. Either may be absent. */
INLINE void start_sums(const Linear *op, float sums[][PANEL], int rows, int row, int column) {
    for (int r = 0; r < rows; r++) {
        size_t offset = (size_t)(row + r) * op->columns + column;
        UNROLL for (int c = 0; c < PANEL; c += LANES) {
            vec start = op->add ? v_load(op->out + offset + c) : v_set(0);
            v_store(sums[r] + c, op->bias ? start + v_load(op->bias + column + c) : start);
        }
    }
}

/* Applies the activation, if there is one, and writes a unit's sums to the output. */
INLINE void store_sums(const Linear *op, float sums[][PANEL], int rows, int row, int column) {
    for (int r = 0; r < rows; r++) {
        size_t offset = (size_t)(row + r) * op->columns + column;
        if (op->gated) {
            UNROLL for (int c = 0; c < PANEL / 2; c += LANES) {
                const float *gate = sums[r] + c / STRIP * 2 * STRIP + c % STRIP;
                vec up = v_load(gate + STRIP);
                v_store(op->out + offset / 2 + c, op->gelu ? v_erf_gelu(v_load(gate)) * up : v_swiglu(v_load(gate), up));
            }
        } else if (op->gelu == ERF_GELU) {
            UNROLL for (int c = 0; c < PANEL; c += LANES)
                v_store(op->out + offset + c, v_erf_gelu(v_load(sums[r] + c)));
        } else if (op->gelu == TANH_GELU) {
            UNROLL for (int c = 0; c < PANEL; c += LANES) v_store(op->out + offset + c, v_gelu(v_load(sums[r] + c)));
        } else {
            UNROLL for (int c = 0; c < PANEL; c += LANES) v_store(op->out + offset + c, v_load(sums[r] + c));
        }
    }
}

/* Computes each slice of the sum from zero, and adds the slices to `sums` in order. */
INLINE void add_slices(const Linear *op, float sums[][PANEL], int rows, const float *x, const float *panel,
                       Prefetch prefetch) {
    for (int strip = 0; strip < PANEL_STRIPS; strip += TILE_STRIPS)
        for (int slice = 0, k = 0; slice < op->slices; k = op->ends[slice++]) {
            const float *weights[TILE_STRIPS];
            UNROLL for (int s = 0; s < TILE_STRIPS; s++)
                weights[s] = panel + ((size_t)(strip + s) * op->stride + k) * STRIP;
            Tile tile;
            EACH_CELL(rows, TILE_STRIPS) tile[r][v] = v_set(0);
            tile_multiply(FLOATS, tile, rows, TILE_STRIPS, x + k, op->stride, weights, STRIP, op->ends[slice] - k,
                          &prefetch);
            EACH_CELL(rows, TILE_STRIPS) {
                float *sum = sums[r] + strip * STRIP + v * LANES;
                v_store(sum, v_load(sum) + tile[r][v]);
            }
        }
}

/* Multiplies one tile of rows by one panel of weights. */
static TARGET void linear(const void *args, int unit, void *scratch) {
    const Linear *op = args;
    GridCell cell = grid_cell_of(unit, op->columns / PANEL, ceil_div(op->rows, TILE_ROWS), op->bands);
    int row = cell.item * TILE_ROWS;
    int rows = min_int(TILE_ROWS, op->rows - row);
    int column = cell.part * PANEL;
    const float *panel = op->weights + (size_t)column * op->stride;
    Prefetch prefetch =
        next_panel(panel, sizeof(float) * PANEL * op->stride, cell, PANEL_STRIPS / TILE_STRIPS * op->stride);
    _Alignas(64) float sums[TILE_ROWS][PANEL];
    prefetch_output(op, rows, row, column);
    start_sums(op, sums, rows, row, column);
    WITH_CONSTANT(ROWS, rows, TILE_ROWS, add_slices(op, sums, ROWS, op->x + (size_t)row * op->stride, panel, prefetch));
    store_sums(op, sums, rows, row, column);
}
