/* The vector type of one instruction set. Its file in isa/ defines LANES, TARGET and the tile's shape before this,
 * and after it the few operations that C has no operator for. */
#include "../kernels.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLL _Pragma("GCC unroll 16")

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

enum { STRIP_VECS = STRIP / LANES, TILE_VECS = TILE_STRIPS * STRIP_VECS };

INLINE vec v_load(const float *from) { return *(const unaligned_vec *)from; }
INLINE void v_store(float *to, vec v) { *(unaligned_vec *)to = v; }
