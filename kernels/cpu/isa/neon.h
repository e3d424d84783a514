#if defined(__aarch64__)
#include <arm_neon.h>

#define ISA isa_neon
#define ISA_NAME "neon"
#define TARGET
#define LANES 4
#define TILE_ROWS 5
#define TILE_STRIPS 1
#include "../ops/vector.h"

INLINE vec v_set(float x) { return vdupq_n_f32(x); }
INLINE vec v_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
/* Not vmaxq and vminq, which treat NaN and signed zeros in their own way. */
INLINE vec v_max(vec a, vec b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
INLINE vec v_min(vec a, vec b) { return vbslq_f32(vcltq_f32(a, b), a, b); }

#include "../ops/table.h"
#endif
