/* Mixtures of experts. Pairs are sorted by expert so that they share its weights, but each is computed as if alone. */

static TARGET void choose(const void *args, int unit, void *scratch) {
    const Route *op = args;
    EACH_ROW(unit, op->rows) {
        const float *logits = op->logits + row * round_up(op->experts + op->shared, BLOCK);
        int32_t *choices = op->places + row * (op->chosen + op->shared);
        float *weights = op->weights + row * (op->chosen + op->shared), fault = 0;
        for (int expert = 0; expert < op->experts; expert++) {
            int rank = min_int(expert, op->chosen);
            for (; rank && logits[expert] > logits[choices[rank - 1]]; rank--)
                if (rank < op->chosen) choices[rank] = choices[rank - 1];
            if (rank < op->chosen) choices[rank] = expert;
            fault += logits[expert] * 0; /* one that isn't finite spoils its row, chosen or not */
        }
        double top = logits[choices[0]], total = fault;
        for (int i = 0; i < (op->normalises ? op->chosen : op->experts); i++)
            total += own_exp(logits[op->normalises ? choices[i] : i] - top);
        for (int rank = 0; rank < op->chosen; rank++)
            weights[rank] = (float)(own_exp(logits[choices[rank]] - top) / total);
        if (op->shared) {
            choices[op->chosen] = op->experts;
            weights[op->chosen] = (float)(1 / (1 + own_exp(-(double)logits[op->experts])));
        }
    }
}

/* A counting sort, in a single unit. */
static TARGET void sort_pairs(const void *args, int unit, void *scratch) {
    const Route *op = args;
    int experts = op->experts + op->shared, pairs = (int)route_pairs(op);
    memset(op->bounds, 0, sizeof(int32_t) * (experts + 1));
    for (int pair = 0; pair < pairs; pair++) op->bounds[op->places[pair]]++;
    for (int expert = 0; expert < experts; expert++) op->bounds[expert + 1] += op->bounds[expert];
    for (int pair = pairs; pair--;) {
        op->places[pair] = --op->bounds[op->places[pair]];
        op->sources[op->places[pair]] = pair / (op->chosen + op->shared);
    }
}

/* A unit is one panel of one expert, with all its pairs. */
static TARGET void grouped_linear(const void *args, int unit, void *scratch) {
    const Grouped *op = args;
    Linear own = op->all;
    int is_int8 = own.scales != NULL, panels = own.columns / PANEL;
    size_t expert = unit / panels, first = op->bounds[expert];
    own.rows = op->bounds[expert + 1] - first;
    own.x += first * own.stride;
    own.out += first * own.columns >> own.gated;
    own.weights += expert * own.columns * own.stride / (is_int8 ? 4 : 1);
    if (is_int8) own.scales += expert * own.columns, own.quantized += first * quantized_stride(own.stride);
    int tiles = ceil_div(own.rows, is_int8 ? BYTE_TILE_ROWS : TILE_ROWS);
    for (int tile = 0; tile < tiles; tile++)
        (is_int8 ? linear_int8 : linear)(&own, unit % panels * tiles + tile, scratch);
}

static TARGET void mix_experts(const void *args, int unit, void *scratch) {
    const Mix *op = args;
    size_t each = op->route.chosen + op->route.shared;
    EACH_ROW(unit, op->route.rows)
        for (size_t pair = row * each; pair < (row + 1) * each; pair++) {
            const float *product = op->products + (size_t)op->route.places[pair] * op->stride;
            float *out = op->out + row * op->stride;
            vec weight = v_set(op->route.weights[pair]);
            for (int i = 0; i < op->stride; i += LANES)
                v_store(out + i, v_fma(weight, v_load(product + i), v_load(out + i)));
        }
}
