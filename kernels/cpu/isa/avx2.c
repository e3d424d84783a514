#if defined(__x86_64__)
#include <immintrin.h>

#define ISA isa_avx2
#define ISA_NAME "avx2"
#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8
#define TILE_ROWS 6
#define TILE_STRIPS 1
#define BYTE_TILE_ROWS 4
#define WEIGHT_OFFSET 0
#include "../ops/vector.h"

INLINE vec v_set(float x) { return _mm256_set1_ps(x); }
INLINE vec v_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec v_max(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec v_min(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE ivec v_max_int(ivec a, ivec b) { return (ivec)_mm256_max_epi32((__m256i)a, (__m256i)b); }

INLINE void v_store_bytes(int8_t *to, ivec v) {
    __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
    _mm_storel_epi64((__m128i *)to, _mm_packs_epi16(halves, halves));
}

INLINE vec v_dot_shorts(vec a, vec b, vec sum) {
    return (vec)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16((__m256i)a, (__m256i)b));
}

/* maddubs wants one side unsigned, and saturates at 16 bits. With the weight's sign moved to the other side, two
 * products are at most 2 * 127 * 127, so it is exact. */
INLINE vec v_dot_bytes(vec a, vec weights, vec sum) {
    __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)weights), _mm256_sign_epi8((__m256i)a, (__m256i)weights));
    return v_dot_shorts((vec)pairs, (vec)_mm256_set1_epi16(1), sum);
}

#include "../ops/table.h"
#endif
