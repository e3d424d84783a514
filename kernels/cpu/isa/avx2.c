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

/* These are assembly, in a fixed order, because from intrinsics GCC keeps a tile's sums on the stack. */
INLINE vec v_dot_shorts(vec a, vec b, vec sum) {
    vec products;
    __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(a), "x"(b));
    return sum;
}

/* maddubs wants one side unsigned, and saturates at 16 bits. With the weight's sign moved to the other side, two
 * products are at most 2 * 127 * 127, so it is exact. */
INLINE vec v_dot_bytes(vec a, vec weights, vec sum) {
    vec pairs;
    __asm__ volatile("vpsignb %3, %2, %1; vpmaddubsw %1, %4, %1; vpmaddwd %5, %1, %1; vpaddd %1, %0, %0"
                     : "+x"(sum), "=&x"(pairs)
                     : "x"(a), "x"(weights), "x"(_mm256_abs_epi8((__m256i)weights)), "x"(_mm256_set1_epi16(1)));
    return sum;
}

#include "../ops/table.h"
#endif
