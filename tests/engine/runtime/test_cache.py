import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian import Settings
from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.models.decoder import load_decoder
from riparian.engine.runtime.batch import ForestRequest
from riparian.engine.runtime.cache import Cache
from riparian.engine.runtime.engine import Engine
from riparian.engine.runtime.forest import Branches
from riparian.kernels.cpu.backend import CpuOps
from riparian.kernels.reference import ReferenceOps
from support.tiny import make_task

sequences = st.lists(st.integers(0, 2), min_size=1, max_size=50).map(tuple)


def run(engine, requests):
    hidden, results = engine.hidden_states(requests)
    return hidden[0], results


@pytest.fixture(scope="module")
def llama(model):
    return load_decoder(Checkpoint(make_task(model).model), CpuOps())


@given(st.lists(st.tuples(sequences, st.integers(0, 12)), max_size=30))
def test_a_slot_always_holds_the_prefix_that_it_is_found_by(operations):
    cache, contents = Cache(100), {}
    for tokens, budget in operations:
        node = cache.match(tokens)
        known = len(node.path)
        assert [contents[slot] for slot in node.path] == [tokens[: end + 1] for end in range(known)]
        if known < len(tokens):
            path = cache.extend(node, tokens[known:]).path
            contents |= {path[end]: tokens[: end + 1] for end in range(known, len(tokens))}
        cache.trim(budget)
        cache.check()
        assert cache.used <= budget


def test_the_least_recently_used_goes_first():
    cache = Cache(10)
    first, _ = (cache.extend(cache.root, (token,) * 16) for token in (1, 2))
    cache.touch(first)
    cache.trim(1)
    assert list(cache.root.children) == [1]


def test_the_check_notices_a_lost_page():
    cache = Cache(10)
    cache.allocate(1)
    with pytest.raises(AssertionError, match="a page is lost"):
        cache.check()


@given(st.lists(sequences, min_size=1, max_size=6), st.lists(sequences, min_size=1, max_size=4), st.integers(1, 100))
def test_each_distinct_prefix_is_computed_once(llama, trunks, ends, budget):
    engine = Engine(llama, Settings(max_batch_tokens=budget, cache_mb=0))
    branches = Branches(ends)
    _, results = engine.hidden_states([ForestRequest(trunk, branches) for trunk in trunks])

    def prefixes(some):
        return len({tokens[: end + 1] for tokens in some for end in range(len(tokens))})

    assert sum(result.computed_tokens for result in results) == prefixes(trunks) + len(set(trunks)) * prefixes(ends)
    assert engine.cache.used == 0


def test_a_forest_equals_the_reference_on_each_sequence_alone(model, llama):
    reference = Engine(load_decoder(Checkpoint(make_task(model).model), ReferenceOps()), Settings(cache_mb=0))
    trunks, ends = [(1, 2, 3) * 9, (1, 2, 3) * 4 + (7,), (5,)], [(8, 9), (8, 9, 10, 11), (8, 12)]
    branches = Branches(ends)
    hidden, results = run(
        Engine(llama, Settings(max_batch_tokens=10)), [ForestRequest(trunk, branches) for trunk in trunks]
    )
    for trunk, result in zip(trunks, results, strict=True):
        for end in ends:
            alone, _ = run(reference, [ForestRequest(trunk, Branches([end]))])
            np.testing.assert_allclose(hidden[result.first_read + branches.read_of[end]], alone[0], atol=1e-4)


def test_a_batch_far_larger_than_the_cache_stays_within_its_pages(llama):
    engine, branches = Engine(llama, Settings(cache_mb=0, max_batch_tokens=64)), Branches([(1,)])
    requests = [ForestRequest((token,) * 400, branches) for token in range(40)]
    assert engine.cache.capacity < 40 * 25
    hidden, _ = run(engine, requests)
    assert hidden[-1].tobytes() == run(engine, requests[-1:])[0].tobytes()
    engine.cache.check()


def test_the_most_wasteful_path_still_fits(llama):
    engine, branches = Engine(llama, Settings(cache_mb=0)), Branches([(1,)])
    # Each side branch takes the rest of the page on which the main path would have gone on.
    requests = [ForestRequest((1,) * length + end, branches) for length in range(1, 510) for end in ((), (2,))]
    hidden, results = run(engine, requests)
    assert max(result.computed_tokens for result in results) == 2
    assert hidden[-1].tobytes() == run(engine, requests[-1:])[0].tobytes()
    engine.cache.check()


def test_a_failed_step_leaves_nothing_uncomputed_in_the_cache(llama, monkeypatch):
    engine, requests = Engine(llama, Settings()), [ForestRequest((1, 2, 3), Branches([(4,)]))]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(llama, "forward", lambda *_: 1 / 0)
        engine.hidden_states(requests)
    engine.cache.check()
    assert engine.hidden_states(requests)[1][0].computed_tokens == 4


def test_running_out_of_memory_splits_the_batch(llama, monkeypatch):
    requests = [ForestRequest((token,) * 90, Branches([(4,), (5, 6)])) for token in range(3)]
    expected, _ = run(Engine(llama, Settings()), requests)
    engine, forward, sizes = Engine(llama, Settings()), llama.forward, []

    def cramped(step, *rest):
        sizes.append(len(step.tokens))
        if sizes[-1] > 50:
            raise MemoryError
        return forward(step, *rest)

    monkeypatch.setattr(llama, "forward", cramped)
    assert run(engine, requests)[0].tobytes() == expected.tobytes()
    assert sizes[:4] == [279, 139, 69, 34]
    engine.cache.check()


def test_a_cache_of_a_given_size_leaves_a_device_its_memory_whatever_the_context(llama, monkeypatch):
    monkeypatch.setattr(llama.ops, "cache_room", lambda: 1 << 40)
    monkeypatch.setattr(llama, "config", msgspec.structs.replace(llama.config, max_position_embeddings=262_144))
    assert 65_536 < 16 * Engine(llama, Settings(cache_mb=1)).cache.capacity < 70_000


def test_a_cache_sized_from_free_memory_never_outgrows_it(llama, monkeypatch):
    requests = [ForestRequest((token,) * 100, Branches([(4,) * 20])) for token in range(9)]
    expected, _ = run(Engine(llama, Settings()), requests)
    monkeypatch.setattr(llama.ops, "cache_room", lambda: 10 * llama.stack.page_bytes)
    engine = Engine(llama, Settings())
    assert engine.cache.capacity == 10
    assert run(engine, requests)[0].tobytes() == expected.tobytes()
    with pytest.raises(MemoryError, match="no room for a prompt of 170 tokens"):
        engine.hidden_states([ForestRequest((1,) * 150, Branches([(4,) * 20]))])
    engine.cache.check()
