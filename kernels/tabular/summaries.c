/* The sum and the median of finite numbers. Neither result depends on their order. */
#include "module.h"

/* Returns the rounded sum, and sets `error` to exactly what the rounding lost. This is Knuth's TwoSum. */
static double two_sum(double a, double b, double *error) {
    double sum = a + b;
    double part_of_b = sum - a;
    *error = (a - (sum - part_of_b)) + (b - part_of_b);
    return sum;
}

/* Adds a number to an expansion, and returns its new length, which is at most one more. An expansion holds a sum
 * exactly, as nonzero terms whose bits don't overlap, smallest first (Shewchuk, 1997). */
static Py_ssize_t grow_expansion(double *terms, Py_ssize_t length, double number) {
    Py_ssize_t kept = 0;
    for (Py_ssize_t i = 0; i < length; i++) {
        double error;
        number = two_sum(number, terms[i], &error);
        terms[kept] = error;
        kept += error != 0;
    }
    terms[kept] = number;
    return kept + (number != 0);
}

/* Returns the double that is nearest to an expansion's value. A tie goes to the even one. */
static double round_expansion(const double *terms, Py_ssize_t length) {
    double sum = 0;
    double error = 0;
    while (length > 0 && error == 0) sum = two_sum(sum, terms[--length], &error);
    if (length == 0 || (error < 0) != (terms[length - 1] < 0)) return sum;
    /* The remaining terms have the sign of the error. If that is exactly half a step, they break the tie. */
    double neighbour = sum + 2 * error;
    return neighbour - sum == 2 * error ? neighbour : sum;
}

/* Returns the same bits as Python's math.fsum.
 *
 * Two doubles hold the sum exactly unless the numbers differ widely in size. What they can't hold
 * goes into an expansion, which takes the room of the numbers that have been added. */
double exact_sum(double *numbers, Py_ssize_t count) {
    double high = 0;
    double low = 0;
    Py_ssize_t length = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        double error, rest;
        high = two_sum(high, numbers[i], &error);
        low = two_sum(low, error, &rest);
        if (rest != 0) length = grow_expansion(numbers, length, rest);
    }
    if (length == 0 || !isfinite(high + low)) return high + low;
    /* The first two numbers leave no rest, so there is room for these two terms. */
    length = grow_expansion(numbers, length, low);
    return round_expansion(numbers, grow_expansion(numbers, length, high));
}

/* Moves the numbers below `limit` to the front of a range, and returns where they end. It swaps at every step, because
 * a branch on the comparison would be mispredicted half of the time. */
static Py_ssize_t partition(double *numbers, Py_ssize_t start, Py_ssize_t end, double limit) {
    for (Py_ssize_t i = start; i < end; i++) {
        double number = numbers[i];
        numbers[i] = numbers[start];
        numbers[start] = number;
        start += number < limit;
    }
    return start;
}

/* Puts the number of this rank where a sort would, with none larger before it. The pivots are pseudorandom, so that
 * numbers in order are no slower than others. */
static void quickselect(double *numbers, Py_ssize_t count, Py_ssize_t rank) {
    Py_ssize_t start = 0;
    Py_ssize_t end = count;
    uint32_t random = 1u << 31;
    while (end - start > 1) {
        double pivot = numbers[start + (Py_ssize_t)((uint64_t)random * (end - start) >> 32)];
        random = random * 1664525 + 1013904223;
        Py_ssize_t split = partition(numbers, start, end, pivot);
        if (split == start) { /* The pivot is the least, so split off the numbers that equal it. */
            if (pivot == INFINITY) return;
            split = partition(numbers, start, end, nextafter(pivot, INFINITY));
            if (rank < split) return;
        }
        if (rank < split) end = split;
        else start = split;
    }
}

/* Returns the same value as Python's statistics.median. There must be at least one number, and no NaN. */
double median(double *numbers, Py_ssize_t count) {
    Py_ssize_t middle = count / 2;
    quickselect(numbers, count, middle);
    if (count % 2) return numbers[middle];
    double below = numbers[0];
    for (Py_ssize_t i = 1; i < middle; i++) below = numbers[i] > below ? numbers[i] : below;
    return (below + numbers[middle]) / 2;
}
