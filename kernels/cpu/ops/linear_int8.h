/* These kernels compute matmuls of int8 weights and activations. The int32 sums are exact, so their order doesn't
 * matter.
 *
 * Both sides are first rotated by a Hadamard matrix, BLOCK columns at a time. That leaves their product as it was,
 * and spreads out the outlier activations that language models have, which would otherwise set the whole row's
 * scale. */

/* Applies the fast Walsh-Hadamard transform in place, without normalising. */
INLINE void hadamard(vec block[BLOCK / LANES]) {
    UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
        vec signs = v_select((v_lane_numbers() & distance) != 0, v_set(-1.0f), v_set(1.0f));
        UNROLL for (int v = 0; v < BLOCK / LANES; v++) block[v] = v_fma(block[v], signs, v_swap(block[v], distance));
    }
    UNROLL for (int distance = 1; distance < BLOCK / LANES; distance *= 2)
        UNROLL for (int v = 0; v < BLOCK / LANES; v++)
            if (!(v & distance)) {
                vec first = block[v];
                vec second = block[v + distance];
                block[v] = first + second;
                block[v + distance] = first - second;
            }
}

/* Rotates a row, rounds it to -127..127, and returns its scale and sum. `rotated` is scratch memory. */
INLINE RowScale quantize_row(const float *x, int stride, float *rotated, int8_t *out) {
    ivec magnitudes = {0};
    ivec sums = {0};
    for (int i = 0; i < stride; i += BLOCK) {
        vec block[BLOCK / LANES];
        UNROLL for (int v = 0; v < BLOCK / LANES; v++) block[v] = v_load(x + i + v * LANES);
        hadamard(block);
        UNROLL for (int v = 0; v < BLOCK / LANES; v++) {
            magnitudes = v_larger_magnitude(magnitudes, block[v]);
            v_store(rotated + i + v * LANES, block[v]);
        }
    }
    float largest = largest_magnitude(magnitudes);
    vec gain = v_set(gain_for(largest, 127));
    for (int i = 0; i < stride; i += LANES) {
        ivec rounded = v_round_product(v_load(rotated + i), gain);
        sums += rounded;
        v_store_bytes(out + i, rounded);
    }
    UNROLL for (int half = LANES / 2; half; half /= 2) sums += (ivec)v_swap((vec)sums, half);
    return (RowScale){largest / 127, sums[0]};
}

/* Returns where in its strip a column's word `k` lies. A word has four consecutive inputs. Words are packed like float32
 * weights, or two together for an instruction set that multiplies eight inputs at once. */
INLINE int packed_offset(int column, int k) {
#if defined(PAIRED_WORDS)
    return (k / 2 * STRIP + column) * 2 + k % 2;
#else
    return k * STRIP + column;
#endif
}

/* Quantises and packs one strip of weights. */
static TARGET void pack_int8(const void *args, int strip, void *scratch) {
    const Pack *op = args;
    int8_t *row = (int8_t *)scratch + sizeof(float) * op->stride;
    uint32_t *packed = (uint32_t *)op->weights + (size_t)strip * STRIP * op->stride / 4;
    for (size_t column = (size_t)strip * STRIP; column < (size_t)(strip + 1) * STRIP; column++) {
        /* The rotation on each side multiplies the product by sqrt(BLOCK). */
        op->scales[column] = quantize_row(op->source + column * op->stride, op->stride, scratch, row).scale / BLOCK;
        for (int k = 0; k < op->stride / 4; k++) {
            uint32_t word;
            memcpy(&word, row + 4 * k, 4);
            packed[packed_offset(column % STRIP, k)] = word ^ (WEIGHT_OFFSET * 0x01010101u);
        }
    }
}

/* Quantises a few rows of a matmul's activations. */
static TARGET void quantize(const void *args, int unit, void *scratch) {
    const Linear *op = args;
    EACH_ROW(unit, op->rows) {
        int8_t *out = op->quantized + row * quantized_stride(op->stride);
        *(RowScale *)(out + op->stride) = quantize_row(op->x + row * op->stride, op->stride, scratch, out);
    }
}

/* Multiplies in integers, and writes the results, times both sides' scales and plus the residual and the bias, to the
 * rows of `sums`, which lie `sums_stride` floats apart. */
INLINE void multiply_int8(const Linear *op, float *sums, size_t sums_stride, int rows, const int8_t *x, int column,
                          const float *panel, Prefetch prefetch) {
    size_t x_stride = quantized_stride(op->stride);
    int words = op->stride / 4;
    for (int strip = 0; strip < PANEL_STRIPS; strip += TILE_STRIPS) {
        const float *weights[TILE_STRIPS];
        UNROLL for (int s = 0; s < TILE_STRIPS; s++) weights[s] = panel + (size_t)(strip + s) * words * STRIP;
        Tile tile;
        EACH_CELL(rows, TILE_STRIPS)
            tile[r][v] =
                (vec)((uvec){0} - WEIGHT_OFFSET * (uint32_t)((const RowScale *)(x + r * x_stride + op->stride))->sum);
#if defined(PAIRED_WORDS)
        multiply_paired_words(tile, rows, x, x_stride, (const int8_t *)weights[0], words, &prefetch);
#else
        tile_multiply(BYTES, tile, rows, TILE_STRIPS, (const float *)x, x_stride / 4, weights, STRIP, words, &prefetch);
#endif

        vec scales[TILE_VECS], biases[TILE_VECS];
        UNROLL for (int v = 0; v < TILE_VECS; v++) {
            int first = column + strip * STRIP + v * LANES;
            scales[v] = v_load(op->scales + first);
            biases[v] = op->bias ? v_load(op->bias + first) : v_set(-0.0f); /* Adding -0 changes no number. */
        }
        int adds = op->add;
        UNROLL for (int r = 0; r < rows; r++) {
            float *sum = sums + r * sums_stride + strip * STRIP;
            vec row_scale = v_set(((const RowScale *)(x + r * x_stride + 4 * words))->scale);
            UNROLL for (int v = 0; v < TILE_VECS; v++) {
                vec start = (adds ? v_load(sum + v * LANES) : v_set(0)) + biases[v];
                v_store(sum + v * LANES, v_fma(v_float(tile[r][v]), row_scale * scales[v], start));
            }
        }
    }
}

/* Multiplies one tile of quantised rows by one panel of weights. */
static TARGET void linear_int8(const void *args, int unit, void *scratch) {
    const Linear *op = args;
    GridCell cell = grid_cell_of(unit, op->columns / PANEL, ceil_div(op->rows, BYTE_TILE_ROWS), op->bands);
    int row = cell.item * BYTE_TILE_ROWS;
    int rows = min_int(BYTE_TILE_ROWS, op->rows - row);
    int column = cell.part * PANEL;
    int words = op->stride / 4;
    const float *panel = op->weights + (size_t)column * words;
    const int8_t *x = op->quantized + (size_t)row * quantized_stride(op->stride);
    Prefetch prefetch = next_panel(panel, (size_t)PANEL * op->stride, cell, PANEL_STRIPS / TILE_STRIPS * words);
    prefetch_output(op, rows, row, column);
    /* Without an activation the sums go straight to the output, which holds the residual if there is one. */
    _Alignas(64) float staged[TILE_ROWS][PANEL];
    int has_activation = op->gated || op->gelu;
    float *sums = has_activation ? (float *)staged : op->out + (size_t)row * op->columns + column;
    size_t sums_stride = has_activation ? PANEL : op->columns;
    WITH_CONSTANT(ROWS, rows, BYTE_TILE_ROWS, multiply_int8(op, sums, sums_stride, ROWS, x, column, panel, prefetch));
    if (has_activation) store_sums(op, staged, rows, row, column);
}
