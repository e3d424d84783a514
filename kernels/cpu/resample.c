#include "resample.h"

enum { PIECE = 1024 };

void resample(const uint8_t *source, const uint32_t *firsts, const int32_t *weights, size_t rows, size_t taps,
              size_t width, uint8_t *out) {
    for (size_t row = 0; row < rows; row++, weights += taps)
        for (size_t start = 0; start < width; start += PIECE) {
            size_t count = width - start < PIECE ? width - start : PIECE;
            int32_t sums[PIECE];
            for (size_t i = 0; i < count; i++) sums[i] = 1 << (WEIGHT_BITS - 1);
            for (size_t tap = 0; tap < taps; tap++) {
                const uint8_t *line = source + (firsts[row] + tap) * width + start;
                for (size_t i = 0; i < count; i++) sums[i] += weights[tap] * line[i];
            }
            for (size_t i = 0; i < count; i++) {
                int32_t level = sums[i] >> WEIGHT_BITS;
                out[row * width + start + i] = level < 0 ? 0 : level > 255 ? 255 : level;
            }
        }
}
