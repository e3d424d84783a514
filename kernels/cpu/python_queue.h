/* What the Queue type shares with its operations. */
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
    Delta delta;
    Route route;
    Grouped grouped;
    Mix mix;
} Args;

typedef struct {
    PyObject_HEAD
    const Isa *isa;
    Pool *pool;
    PyObject *walks; /* a list that keeps the noted operations' walks alive */
    int threads, count, view_count, running, failed;
    size_t scratch_bytes;
    Stage stages[MAX_STAGES];
    Args args[MAX_STAGES];
    Py_buffer views[MAX_VIEWS];
} Queue;

/* Makes room for one more operation. After the first failure of the others, they do nothing until it is called again. */
int begin(Queue *self);
void require(Queue *self, int condition, const char *message);
/* The memory of `object`, which must hold `words` items of four bytes. It stays locked until the queue has run. */
void *borrow(Queue *self, PyObject *object, size_t words, int flags);
void note(Queue *self, Kernel *kernel, Args args, int units, size_t scratch_bytes);

#define INPUT(object, words) borrow(self, object, words, PyBUF_SIMPLE)
#define OPTIONAL(object, words) (object == Py_None ? NULL : INPUT(object, words))
#define OUTPUT(object, words) borrow(self, object, words, PyBUF_WRITABLE)

PyObject *queue_run(Queue *self, PyObject *unused);
extern PyMethodDef queue_methods[];
