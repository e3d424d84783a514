"""Reads a choice with more options than letters: heats come first, and the best of each meet in a final round."""

from collections.abc import Sequence

from riparian.engine.splits import even_ranges
from riparian.kernels.elementary import log, log_softmax


def heats(count: int, most: int) -> list[range]:
    """Splits options into the fewest heats of at most `most`, with nearly equal sizes and the larger ones first."""
    return even_ranges(count, -(-count // most))


def finalists(scores: Sequence[float], heats: Sequence[Sequence[int]], keep: int, most: int) -> list[int]:
    """Returns each heat's best options, or the best of those if they are too many. The earlier of two equals wins."""

    def best(options: Sequence[int], count: int) -> list[int]:
        return sorted(options, key=lambda option: -scores[option])[:count]

    qualified = [option for heat in heats for option in best(heat, keep)]
    return qualified if len(qualified) <= most else best(qualified, most)


def combined(scores: Sequence[float], final: dict[int, float], residual: float) -> list[float]:
    """Returns all options' log-probabilities.

    The options that missed the final share `residual`, in proportion to their probabilities in the heats.
    """
    missed = {option: score for option, score in enumerate(scores) if option not in final}
    result = [0.0] * len(scores)
    for logits, share in [(final, 1 - residual), (missed, residual)]:
        for option, log_probability in zip(logits, log_softmax(list(logits.values())), strict=True):
            result[option] = log_probability + log(share)
    return result
