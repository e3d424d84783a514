"""The C that holds histories and applies trees, held to plain Python. tests/stream_worker/state has the facts."""

import math
import random
import struct
from statistics import median

import numpy as np
import pytest

from riparian.engine.fitted.trees import Trees, fact_columns, tree_logits
from riparian.kernels.tabular._native import CellTable, FactProgram


def fact_of(op, numbers):
    """Returns a fact of the last of these numbers."""
    table = CellTable([np.zeros(len(numbers)).tobytes(), np.array(numbers, np.float64).tobytes()])
    program = FactProgram((("fact", op, "n", None, False),), "t", len(numbers))
    return program.run({"n": numbers[-1]}, table, {"t": 0, "n": 1})[0]["fact"]


def awkward_numbers(pick):
    """Returns numbers that cancel, repeat, and add up to halfway between two floats."""
    kinds = [
        lambda: pick.choice([-1, 1]) * 2.0 ** pick.choice([-107, -106, -54, -53, -52, 0, 1, 53]),
        lambda: pick.uniform(-1, 1) * 10.0 ** pick.randrange(-320, 100),
        lambda: pick.randrange(10**6) / 100,
        lambda: pick.choice([0.0, -0.0, 1.0]),
    ]
    some = pick.sample(kinds, pick.randint(1, 2))
    return [pick.choice(some)() for _ in range(pick.choice([1, 2, 3, 4, 5, 8, 101, 200]))]


def test_sums_and_medians_have_the_bits_of_pythons():
    pick = random.Random(0)
    for _ in range(4000):
        numbers = awkward_numbers(pick)
        usual = median(numbers)
        assert repr(fact_of("sum", numbers)) == repr(math.fsum(numbers)), numbers
        assert fact_of("ratio_to_median", [*numbers, 1.0]) == (1 / usual if abs(usual) >= 1e-100 else None), numbers


def test_a_table_never_changes_whatever_is_made_from_it():
    pick = random.Random(0)
    tables = [(CellTable([b"", b""]), [])]
    for number in range(2000):
        table, rows = pick.choice(tables[-3:])
        start, end = min(pick.randrange(2), len(rows)), len(rows)
        if pick.random() < 0.8:
            tables.append((table.appended((number, number / 2)), [*rows, number]))
        else:
            end = max(start, end - pick.randrange(2))
            tables.append((table.between(start, end), rows[start:end]))
    for table, rows in tables:
        assert table.column(0) == struct.pack(f"={len(rows)}q", *rows)
        assert table.column(1) == struct.pack(f"={len(rows)}d", *(row / 2 for row in rows))


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda table: CellTable([]), ValueError),
        (lambda table: CellTable([bytes(7)]), ValueError),
        (lambda table: CellTable([bytes(16), bytes(8)]), ValueError),
        (lambda table: table.appended((1, 2)), ValueError),
        (lambda table: table.appended((None,)), TypeError),
        (lambda table: table.cell(2, 0), IndexError),
        (lambda table: table.column(-1), IndexError),
        (lambda table: table.between(1, 3), IndexError),
        (lambda table: table.largest(0, 3), IndexError),
    ],
)
def test_a_table_refuses_what_lies_outside_it(misuse, error):
    with pytest.raises(error):
        misuse(CellTable([bytes(16)]))


def random_trees(random, count, width):
    return Trees(
        reads_model=False,
        start=random.normal(size=4),
        options=random.choice([0, 1, 3], count),
        features=random.integers(width, size=(count, 7)),
        thresholds=random.integers(-2, 3, (count, 7)).astype(np.float64),
        missing_left=random.random((count, 7)) < 0.5,
        leaves=random.normal(size=(count, 8)),
    )


def walked_logits(trees, facts):
    sums = [0.0] * len(trees.start)
    for tree, option in enumerate(trees.options):
        node = 0
        while node < 7:
            value = facts[trees.features[tree, node]]
            goes_left = trees.missing_left[tree, node] if value is None else value <= trees.thresholds[tree, node]
            node = 2 * node + (1 if goes_left else 2)
        sums[option] += trees.leaves[tree, node - 7]
    return (trees.start + sums).tolist()


def test_trees_give_the_bits_of_a_plain_walk():
    pick, names = random.Random(0), ["a", "b", "c"]
    trees = random_trees(np.random.default_rng(0), 60, len(names))
    facts = [{name: pick.choice([None, True, False, -2, 2, 0.5, -1.0]) for name in names} for _ in range(100)]
    expected = [walked_logits(trees, list(own.values())) for own in facts]
    assert tree_logits(trees, fact_columns(facts, names)).tolist() == expected
    assert tree_logits(trees, fact_columns([], names)).shape == (0, 4)


def test_trees_refuse_rows_that_lack_one_of_their_features():
    with pytest.raises(ValueError, match="feature"):
        tree_logits(random_trees(np.random.default_rng(0), 60, 3), np.zeros((5, 2)))
