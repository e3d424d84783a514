#if defined(__x86_64__)
#include <immintrin.h>

#define ISA isa_avx512
#define ISA_NAME "avx512"
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma")))
#define LANES 16
#define TILE_ROWS 6
#define TILE_STRIPS 4
#include "../ops/vector.h"

INLINE vec v_set(float x) { return _mm512_set1_ps(x); }
INLINE vec v_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec v_max(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec v_min(vec a, vec b) { return _mm512_min_ps(a, b); }

#include "../ops/table.h"
#endif
