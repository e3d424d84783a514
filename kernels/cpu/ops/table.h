/* Compiles every kernel for the instruction set whose file includes this one. */
#include "lanes.h"
#include "integers.h"
#include "tile.h"

#include "rows.h"
#include "linear.h"
#include "linear_int8.h"
#include "experts.h"
#include "delta_net.h"
#include "heads.h"
#include "attention.h"
#include "attention_int16.h"
#include "packed_attention.h"

const Isa ISA = {
    ISA_NAME, PANEL, rms_norm, layer_norm, take, gate, quantize,
    convolve, recur, gated_norm,
    choose, sort_pairs, grouped_linear, mix_experts,
    rotate_heads, packed_attention, mean_rows,
    {{TILE_ROWS, pack, linear, store_keys, attend},
     {BYTE_TILE_ROWS, pack_int8, linear_int8, store_keys_int16, attend_int16}},
};
