/* Runs every kernel on seeded data, with no Python, and prints a digest for each instruction set. */
#include "elementary.h"
#include "pool.h"

#include <stdio.h>
#include <stdlib.h>

static uint64_t state, digest;
static Pool *pool;

static float *noise(size_t count) {
    float *values = malloc(count * sizeof(float));
    for (size_t i = 0; i < count; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        values[i] = (float)((int)(state >> 44) - (1 << 19)) / (1 << 19);
    }
    return values;
}

static void absorb(const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) digest = (digest ^ ((const uint8_t *)data)[i]) * 1099511628211u;
}

static void run(Kernel *kernel, const void *args, int units) {
    if (pool_run(pool, &(Stage){kernel, args, units}, 1, 1 << 20)) abort();
}

static void products(const Isa *isa, int is_int8, int rows) {
    const Precision *kernels = &isa->precisions[is_int8];
    Pack pack = {noise(128 * 192), malloc(4 * 128 * 192), is_int8 ? malloc(4 * 128) : NULL, 128, 192};
    run(kernels->pack, &pack, 128 / STRIP);
    float *x = noise(rows * 192), *weight = noise(192);
    Norm norm = {x, weight, malloc(4 * rows * 192), rows, 192, 192, 1e-5f};
    run(isa->rms_norm, &norm, ceil_div(rows, ROW_UNIT));
    for (int gated = 0; gated < 2; gated++) {
        float *bias = noise(128), *out = noise(rows * 128);
        Linear op = {.x = norm.out, .weights = pack.weights, .bias = bias, .out = out, .rows = rows,
                     .stride = 192, .columns = 128, .gated = gated, .add = !gated, .slices = 2, .ends = {64, 192},
                     .scales = pack.scales, .quantized = malloc(rows * quantized_stride(192)), .bands = 1 + rows % 2};
        if (is_int8) run(isa->quantize, &op, ceil_div(rows, ROW_UNIT));
        run(kernels->linear, &op, linear_units(isa, &op));
        absorb(op.out, sizeof(float) * rows * 128);
    }
}

static void attention(const Isa *isa, int is_int8, int heads, int kv_heads, int size, int normed) {
    enum { ROWS = 131 };
    int32_t rows[ROWS], starts[ROWS] = {0}, slots[ROWS];
    for (int i = 0; i < ROWS; i++) rows[i] = i, slots[i] = i < 40 ? 120 + i : i - 37;
    Attention op = {.heads = heads, .kv_heads = kv_heads, .head_size = size, .eps = 1e-6f, .bands = 2};
    op.qkv_stride = round_up((heads + 2 * kv_heads) * size, BLOCK);
    op.out_stride = round_up(heads * size, BLOCK);
    op.qkv = noise(ROWS * op.qkv_stride);
    op.rotary = noise(ROWS * size);
    op.rotary_dim = size;
    op.norm = normed ? noise(size) : NULL;
    op.out = noise(ROWS * op.out_stride);
    op.pages = calloc(10 * kv_heads * head_page_words(size, is_int8), sizeof(float));
    op.walk = walk_create(rows, starts, slots, rows, ROWS, group_tokens(heads / kv_heads));
    run(isa->precisions[is_int8].store_keys, &op, store_units(&op));
    run(isa->precisions[is_int8].attend, &op, attend_units(&op));
    absorb(op.out, sizeof(float) * ROWS * op.out_stride);
}

static void vision(const Isa *isa, int is_int8) {
    enum { ROWS = 53, WIDTH = 192 };
    float *x = noise(ROWS * WIDTH), *weight = noise(WIDTH), *bias = noise(WIDTH);
    Norm norm = {x, weight, malloc(4 * ROWS * WIDTH), ROWS, WIDTH, WIDTH, 1e-6f, bias};
    run(isa->layer_norm, &norm, ceil_div(ROWS, ROW_UNIT));
    const Precision *kernels = &isa->precisions[is_int8];
    Pack pack = {noise(WIDTH * WIDTH), malloc(4 * WIDTH * WIDTH), is_int8 ? malloc(4 * WIDTH) : NULL, WIDTH, WIDTH};
    run(kernels->pack, &pack, WIDTH / STRIP);
    Linear product = {.x = norm.out, .weights = pack.weights, .out = x, .rows = ROWS, .stride = WIDTH, .columns = WIDTH,
                      .gelu = TANH_GELU, .slices = 1, .ends = {WIDTH}, .scales = pack.scales, .bands = 1,
                      .quantized = malloc(ROWS * quantized_stride(WIDTH))};
    if (is_int8) run(isa->quantize, &product, ceil_div(ROWS, ROW_UNIT));
    run(kernels->linear, &product, linear_units(isa, &product));
    Attention op = {.qkv = x, .out = norm.out, .walk = walk_create_full(ROWS, group_tokens(1)), .heads = 2,
                    .kv_heads = 2, .head_size = 32, .qkv_stride = WIDTH, .out_stride = 64, .bands = 1};
    op.pages = noise(4 * 2 * head_page_words(32, is_int8));
    run(kernels->store_keys, &op, store_units(&op));
    run(kernels->attend, &op, attend_units(&op));
    absorb(op.out, sizeof(float) * ROWS * op.out_stride);
}

static void delta_net(const Isa *isa) {
    enum { ROWS = 19 };
    int32_t loads[ROWS], saves[ROWS];
    for (int i = 0; i < ROWS; i++) loads[i] = i % 7 ? -1 : i / 7 % 2, saves[i] = i % 5 == 4 ? 1 : -1;
    DeltaNet op = {.loads = loads, .saves = saves, .rows = ROWS, .key_heads = 2, .value_heads = 4, .key_size = 64,
                .value_size = 32, .eps = 1e-6f};
    op.qkv = noise(ROWS * 384);
    op.z = noise(ROWS * 128);
    op.ba = noise(ROWS * 64);
    op.weights = noise(CONV_WIDTH * 384 + 40);
    op.mixed = noise(ROWS * delta_mixed_stride(&op));
    op.states = noise(2 * delta_state_words(&op));
    op.out = noise(ROWS * 128);
    run(isa->convolve, &op, convolve_units(&op));
    run(isa->recur, &op, recur_units(&op));
    run(isa->gated_norm, &op, ceil_div(ROWS, ROW_UNIT));
    run(isa->gate, &(Gate){op.out, op.z, op.out, ROWS, 128}, ceil_div(ROWS, ROW_UNIT));
    absorb(op.out, sizeof(float) * ROWS * 128);
}

static void experts(const Isa *isa, int is_int8) {
    enum { ROWS = 21, PAIRS = 3 * ROWS, COLUMNS = 6 * 64 };
    Route route = {noise(ROWS * 64), .rows = ROWS, .experts = 5, .chosen = 2, .normalises = is_int8, .shared = 1};
    route_lay_out(&route, malloc(4 * route_words(&route)));
    run(isa->choose, &route, ceil_div(ROWS, ROW_UNIT));
    run(isa->sort_pairs, &route, 1);
    Pack pack = {noise(COLUMNS * 64), malloc(4 * COLUMNS * 64), is_int8 ? malloc(4 * COLUMNS) : NULL, COLUMNS, 64};
    run(isa->precisions[is_int8].pack, &pack, COLUMNS / STRIP);
    Linear all = {.x = noise(PAIRS * 64), .weights = pack.weights, .scales = pack.scales, .out = malloc(4 * PAIRS * 64),
                  .quantized = malloc(PAIRS * quantized_stride(64)), .rows = PAIRS, .stride = 64, .columns = 64,
                  .bands = 1, .slices = 1, .ends = {64}};
    if (is_int8) run(isa->quantize, &all, ceil_div(PAIRS, ROW_UNIT));
    run(isa->grouped_linear, &(GroupedLinear){all, route.bounds}, COLUMNS / isa->panel);
    Mix mix = {route, all.out, noise(ROWS * 64), 64};
    run(isa->mix_experts, &mix, ceil_div(ROWS, ROW_UNIT));
    absorb(mix.out, sizeof(float) * ROWS * 64);
}

static void text_encoder(const Isa *isa, int is_int8, int heads, int size) {
    enum { ROWS = 170, WIDTH = 192, SEQUENCES = 5 };
    int32_t starts[SEQUENCES] = {0, 1, 16, 150, 167}, counts[SEQUENCES] = {1, 15, 134, 17, 3}, ends[SEQUENCES];
    for (int i = 0; i < SEQUENCES; i++) ends[i] = starts[i] + counts[i];
    const Precision *kernels = &isa->precisions[is_int8];
    Pack pack = {noise(WIDTH * 64), malloc(4 * WIDTH * 64), is_int8 ? malloc(4 * WIDTH) : NULL, WIDTH, 64};
    run(kernels->pack, &pack, WIDTH / STRIP);
    Linear product = {.x = noise(ROWS * 64), .weights = pack.weights, .out = noise(ROWS * WIDTH + STRIP), .rows = ROWS,
                      .stride = 64, .columns = WIDTH, .gelu = ERF_GELU, .slices = 1, .ends = {64}, .bands = 2,
                      .scales = pack.scales, .quantized = malloc(ROWS * quantized_stride(64))};
    if (is_int8) run(isa->quantize, &product, ceil_div(ROWS, ROW_UNIT));
    run(kernels->linear, &product, linear_units(isa, &product));
    PackedAttention op = {product.out, ends, noise(ROWS * 64), SEQUENCES, heads, heads, size, WIDTH, 64, ROWS};
    run(isa->packed_attention, &op, packed_attention_units(&op));
    Mean mean = {op.out, starts, counts, noise(SEQUENCES * 64), 64};
    run(isa->mean_rows, &mean, SEQUENCES);
    absorb(op.out, sizeof(float) * ROWS * 64);
    absorb(mean.out, sizeof(float) * SEQUENCES * 64);
}

static void relative_positions(const Isa *isa, int is_int8, int size) {
    enum { ROWS = 170, WIDTH = 192, BIASES = 2 * 134 - 1 };
    int32_t ends[] = {1, 16, 150, 167, ROWS};
    const Precision *kernels = &isa->precisions[is_int8];
    Pack pack = {noise(2 * WIDTH * 64), malloc(8 * WIDTH * 64), is_int8 ? malloc(8 * WIDTH) : NULL, 2 * WIDTH, 64};
    run(kernels->pack, &pack, 2 * WIDTH / STRIP);
    Linear product = {.x = noise(ROWS * 64), .weights = pack.weights, .out = noise(ROWS * WIDTH + STRIP), .rows = ROWS,
                      .stride = 64, .columns = 2 * WIDTH, .gated = 1, .gelu = ERF_GELU, .slices = 1, .ends = {64},
                      .bands = 2, .scales = pack.scales, .quantized = malloc(ROWS * quantized_stride(64))};
    if (is_int8) run(isa->quantize, &product, ceil_div(ROWS, ROW_UNIT));
    run(kernels->linear, &product, linear_units(isa, &product));
    run(isa->rotate_heads, &(Rotation){product.out, noise(ROWS * 64), ROWS, WIDTH, 4, size}, ceil_div(ROWS, ROW_UNIT));
    PackedAttention op = {product.out, ends, noise(ROWS * 64), 5, 2, 2, size, WIDTH, 64, .reach = 9,
                          .biases = noise(2 * round_up(BIASES, BLOCK) + STRIP), .bias_columns = BIASES};
    run(isa->packed_attention, &op, packed_attention_units(&op));
    absorb(op.out, sizeof(float) * ROWS * 64);
}

static void elementary(void) {
    for (int i = 1; i < 1000; i++) {
        double results[4] = {portable_exp(i * -0.037), portable_log(i * 1.7)};
        portable_sincos(i * 13.1, &results[2], &results[3]);
        absorb(results, sizeof results);
    }
}

int main(void) {
    pool = pool_create(2);
    for (const Isa *const *isa = supported_isas(); *isa; isa++) {
        state = digest = 1;
        for (int is_int8 = 0; is_int8 < 2; is_int8++) {
            for (int rows = 1; rows < 15; rows++) products(*isa, is_int8, rows);
            attention(*isa, is_int8, 9, 3, 64, 0);
            attention(*isa, is_int8, 2, 2, 128, 1);
            attention(*isa, is_int8, 7, 1, 24, 1);
            vision(*isa, is_int8);
        }
        elementary();
        printf("%s %016llx", (*isa)->name, (unsigned long long)digest);
        delta_net(*isa);
        for (int is_int8 = 0; is_int8 < 2; is_int8++) experts(*isa, is_int8);
        printf("-%016llx", (unsigned long long)digest);
        text_encoder(*isa, 0, 2, 32);
        text_encoder(*isa, 1, 2, 26);
        printf("-%016llx", (unsigned long long)digest);
        relative_positions(*isa, 0, 32);
        relative_positions(*isa, 1, 26);
        printf("-%016llx\n", (unsigned long long)digest);
    }
    return 0;
}
