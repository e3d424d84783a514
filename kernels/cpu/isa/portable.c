/* The definition that the other instruction sets must equal. IEEE 754 fixes the result of fmaf, in libm too. */
#define ISA isa_portable
#define ISA_NAME "portable"
#define TARGET
#define LANES 4
#define TILE_ROWS 2
#define TILE_STRIPS 1
#include "../ops/vector.h"

INLINE vec v_set(float x) { return (vec){x, x, x, x}; }

INLINE vec v_fma(vec a, vec b, vec c) {
    for (int i = 0; i < LANES; i++) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
    return c;
}

INLINE vec v_max(vec a, vec b) {
    for (int i = 0; i < LANES; i++) b[i] = a[i] > b[i] ? a[i] : b[i];
    return b;
}

INLINE vec v_min(vec a, vec b) {
    for (int i = 0; i < LANES; i++) b[i] = a[i] < b[i] ? a[i] : b[i];
    return b;
}

#include "../ops/table.h"
