#include "../kernels.h"

extern const Isa isa_portable, isa_avx2, isa_avx512, isa_neon;

const Isa *const *supported_isas(void) {
    static const Isa *found[8];
    int count = 0;
#if defined(__x86_64__)
    int avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    int avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                 __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (avx512) found[count++] = &isa_avx512;
    if (avx2) found[count++] = &isa_avx2;
#elif defined(__aarch64__)
    found[count++] = &isa_neon;
#endif
    found[count] = &isa_portable;
    return found;
}
