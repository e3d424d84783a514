/* Runs a list of stages on a fixed set of threads, of which the caller is one. */
#pragma once
#include "kernels.h"

typedef struct {
    Kernel *kernel;
    const void *args;
    int units;
} Stage;

typedef struct Pool Pool;

/* Returns NULL if the threads can't be started. */
Pool *pool_create(int threads);
void pool_free(Pool *pool);

/* A stage begins when the one before is complete. Returns nonzero, with nothing run, when out of memory. */
int pool_run(Pool *pool, const Stage *stages, int count, size_t scratch_bytes);
