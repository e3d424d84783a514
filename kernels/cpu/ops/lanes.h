/* These are functions on each SIMD lane, and reductions whose order is the same at every vector width. */

/* Returns e^x, for x no larger than 80. Below -80 it stays at e^-80, which keeps subnormal numbers out of the sums. */
INLINE vec v_exp(vec x) {
    const vec shift = v_set(12582912.0f + 127); /* adding it rounds to an integer, and leaves an exponent field */
    x = v_max(v_set(-80.0f), x);
    vec shifted = v_fma(x, v_set(0x1.715476p+0f), shift);
    vec n = shifted - shift;
    vec r = v_fma(n, v_set(-0x1.7f7d1cp-20f), v_fma(n, v_set(-0x1.62e4p-1f), x));
    vec series = v_set(1.0f / 720);
    series = v_fma(series, r, v_set(1.0f / 120));
    series = v_fma(series, r, v_set(1.0f / 24));
    series = v_fma(series, r, v_set(1.0f / 6));
    series = v_fma(series, r, v_set(0.5f));
    series = v_fma(series, r, v_set(1.0f));
    series = v_fma(series, r, v_set(1.0f));
    return series * (vec)((uvec)shifted << 23);
}

INLINE vec v_times_sigmoid(vec x, vec logit) { return x / (v_set(1.0f) + v_exp(v_min(v_set(80.0f), -logit))); }
INLINE vec v_swiglu(vec gate, vec up) { return v_times_sigmoid(gate * up, gate); }

/* Returns GELU in its tanh form. x (1 + tanh u) / 2 is x / (1 + e^-2u), where u = sqrt(2 / pi) (x + 0.044715 x^3). */
INLINE vec v_gelu(vec x) {
    vec exponent = x * v_fma(x * x, v_set(-0.07135481627f), v_set(-1.595769122f));
    return x / (v_set(1.0f) + v_exp(v_min(v_set(40.0f), exponent)));
}

/* Returns GELU in its erf form, to within about 1e-6. That is max(x, 0) - |x| Q(|x|), where Q is the upper tail of the
 * normal distribution. log2 Q is nearly a parabola, so a short polynomial fits it, and no division is needed. Both
 * polynomials are minimax fits. */
INLINE vec v_erf_gelu(vec x) {
    const vec shift = v_set(12582912.0f + 127); /* as in v_exp */
    vec magnitude = v_min((vec)((ivec)x & 0x7fffffff), v_set(6.0f));
    vec log_tail = v_set(-0.000491610146f);
    log_tail = v_fma(log_tail, magnitude, v_set(0.00722387619f));
    log_tail = v_fma(log_tail, magnitude, v_set(-0.0522094443f));
    log_tail = v_fma(log_tail, magnitude, v_set(-0.459531814f));
    log_tail = v_fma(log_tail, magnitude, v_set(-1.15102279f));
    log_tail = v_fma(log_tail, magnitude, v_set(-1.0f));

    vec shifted = log_tail + shift;
    vec fraction = log_tail - (shifted - shift);
    vec negated_power = v_set(-0.00958282407f); /* -2^fraction */
    negated_power = v_fma(negated_power, fraction, v_set(-0.0559064969f));
    negated_power = v_fma(negated_power, fraction, v_set(-0.240240991f));
    negated_power = v_fma(negated_power, fraction, v_set(-0.693124175f));
    negated_power = v_fma(negated_power, fraction, v_set(-1.0f));
    return v_fma(negated_power, magnitude * (vec)((uvec)shifted << 23), v_max(v_set(0), x));
}

typedef float quad __attribute__((vector_size(16)));

/* Element i of a long sum goes to SIMD lane i % 16. This function adds the 16 partial sums in a fixed order. */
INLINE float sum_lanes(const vec lanes[STRIP_VECS]) {
    quad q[4];
    memcpy(q, lanes, sizeof q);
    quad sum = (q[0] + q[2]) + (q[1] + q[3]);
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

INLINE float max_lanes(vec v) {
    UNROLL for (int half = LANES / 2; half; half /= 2) v = v_max(v, v_swap(v, half));
    return v[0];
}

/* Returns the dot product of `width` numbers. Both vectors must be padded with zeros to a multiple of STRIP. */
INLINE float dot(const float *x, const float *y, int width) {
    vec sums[STRIP_VECS] = {0};
    for (int i = 0; i < width; i += STRIP)
        UNROLL for (int v = 0; v < STRIP_VECS; v++)
            sums[v] = v_fma(v_load(x + i + v * LANES), v_load(y + i + v * LANES), sums[v]);
    return sum_lanes(sums);
}

INLINE float inverse_rms(const float *x, int width, float eps) {
    return 1.0f / __builtin_sqrtf(dot(x, x, width) / (float)width + eps);
}
