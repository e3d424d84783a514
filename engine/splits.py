"""Sharing things out evenly."""

from itertools import accumulate, pairwise


def even_ranges(count: int, parts: int) -> list[range]:
    """As even as can be, the larger ones first."""
    sizes = (count // parts + (index < count % parts) for index in range(parts))
    return [range(start, end) for start, end in pairwise(accumulate(sizes, initial=0))]
