/* This file defines the vector type of one instruction set. That set's file in isa/ defines LANES, TARGET and the
 * tile's shape before including it, and afterwards the few operations that C has no operator for. */
#include "../elementary.h"
#include "../kernels.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLL _Pragma("GCC unroll 16")

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef float word __attribute__((may_alias));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

enum { STRIP_VECS = STRIP / LANES, TILE_VECS = TILE_STRIPS * STRIP_VECS };

INLINE vec v_load(const float *from) { return *(const unaligned_vec *)from; }
INLINE void v_store(float *to, vec v) { *(unaligned_vec *)to = v; }

INLINE ivec v_lane_numbers(void) {
    static const int32_t numbers[STRIP] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (ivec)v_load((const float *)numbers);
}

/* SIMD lane i gets the value of SIMD lane i ^ distance. */
INLINE vec v_swap(vec v, int distance) {
#if defined(__clang__)
    vec swapped;
    UNROLL for (int i = 0; i < LANES; i++) swapped[i] = v[i ^ distance];
    return swapped;
#else
    return __builtin_shuffle(v, v_lane_numbers() ^ distance);
#endif
}

/* Returns `yes` in the SIMD lanes where `mask`, the result of a comparison, is set, and `no` in the others. */
INLINE vec v_select(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }
