/* This program measures the processor's peak: it runs the kernels' own multiply-add instructions on registers alone,
 * on every thread at once. It is built with -include of one file of kernels/cpu/isa, and prints operations a second
 * for floats, int16 and int8. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { STEPS = 20000000, CHAINS = LANES == 8 ? 10 : 20, MOST_THREADS = 1024 };

INLINE void spin(Words words) {
    vec a = v_set(1e-3f), b = v_set(3e-3f), sums[CHAINS];
    _Pragma("GCC unroll 20") for (int i = 0; i < CHAINS; i++) sums[i] = v_set(i);
#if defined(__x86_64__)
#define OPAQUE(v) __asm__ volatile("" : "+v"(v))
#else
#define OPAQUE(v) __asm__ volatile("" : "+w"(v))
#endif
    for (int step = 0; step < STEPS; step++)
        _Pragma("GCC unroll 20") for (int i = 0; i < CHAINS; i++) {
            OPAQUE(a);
            sums[i] = words == FLOATS   ? v_fma(a, b, sums[i])
                      : words == SHORTS ? v_dot_shorts(a, b, sums[i])
                                        : v_dot_bytes(a, b, sums[i]);
        }
    _Pragma("GCC unroll 20") for (int i = 0; i < CHAINS; i++) OPAQUE(sums[i]);
}

static TARGET void *floats(void *unused) {
    spin(FLOATS);
    return NULL;
}

static TARGET void *int16s(void *unused) {
    spin(SHORTS);
    return NULL;
}

static TARGET void *int8s(void *unused) {
    spin(BYTES);
    return NULL;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int count, char **arguments) {
    int threads = min_int(atoi(arguments[1]), MOST_THREADS);
    void *(*const loops[])(void *) = {floats, int16s, int8s};
    for (int kind = 0; kind < 3; kind++) {
        double best = 1e9;
        for (int attempt = 0; attempt < 5; attempt++) {
            pthread_t ids[MOST_THREADS];
            double start = now();
            for (int i = 0; i < threads; i++) pthread_create(&ids[i], NULL, loops[kind], NULL);
            for (int i = 0; i < threads; i++) pthread_join(ids[i], NULL);
            if (now() - start < best) best = now() - start;
        }
        printf("%.0f\n", 2.0 * threads * STEPS * CHAINS * (LANES << kind) / best);
    }
    return 0;
}
