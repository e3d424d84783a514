/* The Queue type shares these declarations with its operations. */
#pragma once
#include "python.h"

#include "pool.h"

enum { MAX_STAGES = 1024, MAX_VIEWS = 6 * MAX_STAGES };

typedef union {
    Linear linear;
    Pack pack;
    Norm norm;
    Take take;
    Gate gate;
    Attention attention;
    DeltaNet delta;
    Route route;
    GroupedLinear grouped;
    Mix mix;
    Rotation rotation;
    PackedAttention packed;
    Mean mean;
} Args;

typedef struct {
    PyObject_HEAD
    const Isa *isa;
    Pool *pool;
    PyObject *walks; /* a list that keeps the queued operations' walks alive */
    int threads, count, view_count, running, failed;
    size_t scratch_bytes;
    Stage stages[MAX_STAGES];
    Args args[MAX_STAGES];
    Py_buffer views[MAX_VIEWS];
} Queue;

/* Makes room for one more operation, and returns 0 with an exception set if it can't. Once one of the three
 * functions below has failed, they do nothing until this is called again. */
int begin_operation(Queue *self);
/* Fails the operation with a ValueError unless `condition` holds. */
void require(Queue *self, int condition, const char *message);
/* Returns the memory of `object`, which must hold `words` items of four bytes. It stays locked until the queue has
 * run. */
void *borrow(Queue *self, PyObject *object, size_t words, int flags);
/* Appends a stage that runs `units` units of `kernel`. */
void enqueue(Queue *self, Kernel *kernel, Args args, int units, size_t scratch_bytes);

#define INPUT(object, words) borrow(self, object, words, PyBUF_SIMPLE)
#define OPTIONAL(object, words) (object == Py_None ? NULL : INPUT(object, words))
#define OUTPUT(object, words) borrow(self, object, words, PyBUF_WRITABLE)

PyObject *queue_run(Queue *self, PyObject *unused);
extern PyMethodDef queue_methods[];
