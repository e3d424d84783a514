/* These functions convert between floats and small integers, with the same result at every vector width. */

/* Adding this to a float of magnitude under 2^22 rounds the float to an integer, which is then the sum's low bits. */
#define ROUNDER 12582912.0f
#define ROUNDER_BITS 0x4b400000

typedef int16_t shorts __attribute__((vector_size(2 * LANES), aligned(2), may_alias));

INLINE ivec v_round_product(vec a, vec b) { return (ivec)((uvec)v_fma(a, b, v_set(ROUNDER)) - ROUNDER_BITS); }
INLINE vec v_float(vec integers) { return __builtin_convertvector((ivec)integers, vec); }

INLINE void v_store_shorts(int16_t *to, ivec v) { *(shorts *)to = __builtin_convertvector(v, shorts); }

/* Magnitudes are compared by their bits. In that order a NaN is the largest, so the maximum never drops a NaN. */
INLINE ivec v_larger_magnitude(ivec largest, vec x) { return v_max_int(largest, (ivec)x & 0x7fffffff); }

INLINE float largest_magnitude(ivec largest) {
    UNROLL for (int half = LANES / 2; half; half /= 2)
        largest = v_larger_magnitude(largest, v_swap((vec)largest, half));
    return ((vec)largest)[0];
}

/* Returns the factor that takes `largest` to `limit`. It is 0 for a row too small for that, which becomes zeros. */
INLINE float gain_for(float largest, int limit) { return largest > 1e-30f ? (float)limit / largest : 0; }

/* Rounds `count` numbers, a multiple of STRIP, to at most `limit` in magnitude. Returns the scale, which is the
 * value that the integer 1 stands for. */
INLINE float quantize_int16(const float *x, int count, int limit, int16_t *out) {
    ivec magnitudes = {0};
    for (int i = 0; i < count; i += LANES) magnitudes = v_larger_magnitude(magnitudes, v_load(x + i));
    float largest = largest_magnitude(magnitudes);
    vec gain = v_set(gain_for(largest, limit));
    for (int i = 0; i < count; i += LANES) v_store_shorts(out + i, v_round_product(v_load(x + i), gain));
    return largest / (float)limit;
}
