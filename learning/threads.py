"""Keeps NumPy's and SciPy's linear algebra to one thread while something is learnt."""

from contextlib import AbstractContextManager

from threadpoolctl import threadpool_limits


def one_blas_thread() -> AbstractContextManager[object]:
    """Their two pools of threads spin against each other, and a sum's last bits depend on how it was divided.

    So without this, a fit in a user's own program takes several times as long, and differs from the command's.
    """
    limits: AbstractContextManager[object] = threadpool_limits(1, user_api="blas")
    return limits
