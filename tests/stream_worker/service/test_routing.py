"""Which route and which task take a record. No broker is needed for that."""

import codecs
import json
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riparian import Settings
from riparian.engine.runtime.pool import EnginePool
from riparian.schemas.decision import Source
from riparian.schemas.routes import Canary, Route, Routes, Shadow, When
from riparian.stream_worker.events import plugins
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.pipeline import Pipeline
from riparian.stream_worker.service.routing import Routing
from riparian.stream_worker.state.stream_state import StreamState
from support.tiny import make_task

SEVEN = When(field="kind", equals=7)


def admitted(routing, *records, state=None, step_tokens=100_000):
    pipeline = Pipeline(Settings(threads=1, max_batch_tokens=step_tokens))
    return routing.admit(pipeline, list(records), defaultdict(StreamState) if state is None else state)


def routed(task, value, *routes):
    routing = Routing(Routes(routes=list(routes)), {"task": task}, EnginePool(Settings(threads=1)))
    return admitted(routing, Record(value=value, source=Source(topic="in"), id="1"))


def failure_of(batch):
    return batch.jobs[0].job.batch.unjudged.get(0)


@pytest.mark.parametrize(
    "value",
    [
        b'{"kind": 7.0}',
        b'{"kind": "7"}',
        codecs.BOM_UTF8 + b'{"kind": 7}',
        b'\0\0\0\0\xc8{"kind": 7}',
        b'{"kind": 7, "score": NaN}',
        json.dumps('{"kind": 7}').encode(),
    ],
)
@pytest.mark.parametrize("form", ["auto", "text"])
def test_a_route_reads_whatever_a_task_reads(model, value, form):
    routes = Route(input="in", output="sevens", task="task", when=SEVEN), Route(input="in", output="rest", task="task")
    task = make_task(model, input={"format": form})
    assert routed(task, value, *routes).routes[0].output == "sevens"
    assert routed(task, value.replace(b"7", b"8"), *routes).routes[0].output == "rest"


@pytest.mark.parametrize("field", ["kind", "payload.kind", "schema.version"])
def test_a_route_reads_the_payload_of_connects_envelope_or_the_envelope(model, field):
    routes = [Route(input="in", output="sevens", task="task", when=When(field=field, equals=7))]
    value = b'{"schema": {"type": "struct", "version": 7}, "payload": {"kind": 7}}'
    assert failure_of(routed(make_task(model), value, *routes)) is None
    assert failure_of(routed(make_task(model), value.replace(b"7", b"8"), *routes)).code == "no_route"


def test_a_record_that_no_route_can_read_says_why(model):
    failure = failure_of(routed(make_task(model), b"{cut", Route(input="in", output="a", task="task", when=SEVEN)))
    assert (failure.code, "not valid JSON" in failure.message) == ("no_route", True)


def test_a_record_is_decoded_once_and_no_reader_changes_it_for_the_next(model, monkeypatch):
    calls = []

    def decoder(value):
        calls.append(value)
        return {"id": "t-1", "kind": 7, "labels": {"intent": "pin"}}

    monkeypatch.setattr(plugins, "_decoder", lambda name, options: decoder)
    others = {"canary": Canary(task="task", share=0.5), "shadow": Shadow(task="task", output="shadow")}
    route = Route(input="in", output="out", task="task", when=SEVEN, **others)
    batch = routed(make_task(model, input={"decoder": "counted"}), b"bytes", route)
    [main], [shadow] = (one.job.batch.events for one in batch.jobs)
    assert calls == [b"bytes"]
    assert main == shadow
    assert (main.id, main.state) == ("t-1", {"kind": 7})


def test_a_batch_ends_with_the_record_that_fills_it_with_items(model):
    tasks = {"task": make_task(model, input={"each": "items", "state": "state"})}
    routing = Routing(
        Routes(routes=[Route(input="in", output="out", task="task")]), tasks, EnginePool(Settings(threads=1))
    )
    batch = admitted(routing, *(record_of(items=[{"state": "a"}] * 200) for _ in range(5)))
    assert (len(batch.routes), list(batch.jobs[0].origins)) == (2, [0] * 200 + [1] * 200)


KEYS = st.text("abcé0 ", min_size=1, max_size=6).filter(str.strip)
SHARES = st.floats(0.01, 1)
COLORS = st.sampled_from(["red", "green", "blue"])
CONDITIONS = st.tuples(st.sampled_from(["field", "header"]), st.lists(COLORS, min_size=1, max_size=2))


@pytest.fixture(scope="module")
def new_routing(model):
    """Makes routings on one engine. Their two tasks are versions of one name, and have windows."""
    engines = EnginePool(Settings(threads=1))
    keys = {"window": {"size": 3}, "input": {"state": "state"}}
    tasks = {"old": make_task(model, **keys), "new": make_task(model, **keys, version=2, system="v2")}
    kept = []  # an engine goes with its last task

    def make(*routes):
        files = {route.task for route in routes}
        files |= {extra.task for route in routes for extra in (route.canary, route.shadow) if extra}
        kept[:] = [Routing(Routes(routes=list(routes)), {file: tasks[file] for file in files}, engines)]
        return kept[0]

    return make


def record_of(headers=(), **fields):
    value = json.dumps({"state": "the card"} | fields).encode()
    return Record(value=value, source=Source(topic="in"), id="1", headers=headers)


def with_canary(share):
    return Route(input="in", output="out", task="old", canary=Canary(task="new", share=share))


def version_for(routing, **fields):
    return admitted(routing, record_of(**fields)).jobs[0].job.loaded_task.task.version


@settings(max_examples=20)
@given(st.lists(CONDITIONS, min_size=1, max_size=4), st.booleans())
def test_the_first_matching_route_wins(new_routing, conditions, has_default):
    routes = []
    for number, (place, colors) in enumerate(conditions):
        when = When(**{place: "color"}, equals=colors)
        routes.append(Route(input="in", output=f"out{number}", task="old", when=when))
    if has_default:
        routes.append(Route(input="in", output="rest", task="old"))
    routing = new_routing(*routes)

    for field in ("red", "green", "blue", None):
        for header in ("red", "green", "blue", None):
            carried = {"field": field, "header": header}
            outputs = [f"out{number}" for number, (place, colors) in enumerate(conditions) if carried[place] in colors]
            if has_default:
                outputs.append("rest")
            headers = [] if header is None else [("color", header.encode())]
            batch = admitted(routing, record_of(headers, color=field))
            if outputs:
                assert (batch.routes[0].output, failure_of(batch)) == (outputs[0], None)
            else:
                assert (batch.routes[0].output, failure_of(batch).code) == ("out0", "no_route")


@settings(max_examples=8)
@given(SHARES, SHARES)
def test_a_growing_canary_keeps_its_keys_and_gets_about_its_share(new_routing, first_share, second_share):
    keys = [f"key{number}" for number in range(300)]
    taken_before = set()
    for share in sorted([first_share, second_share]):
        routing = new_routing(with_canary(share))
        taken = {key for key in keys if version_for(routing, key=key) == 2}
        assert taken >= taken_before
        assert abs(len(taken) / len(keys) - share) < 0.1
        taken_before = taken


@settings(max_examples=8)
@given(st.lists(KEYS | st.none(), min_size=1, max_size=10), st.floats(0.2, 0.8))
def test_a_key_gets_the_same_task_for_every_event_and_on_every_worker(new_routing, keys, share):
    workers = [new_routing(with_canary(share)), new_routing(with_canary(share))]
    for key in keys:
        versions = {version_for(worker, key=key, id=n, state=f"card {n}") for worker in workers for n in range(5)}
        assert len(versions) == 1


@settings(max_examples=8)
@given(st.lists(st.sampled_from("abcd"), min_size=5, max_size=20), st.sampled_from(["old", "new"]))
def test_a_shadow_has_windows_of_its_own(new_routing, keys, shadow_task):
    routing = new_routing(Route(input="in", output="out", task="old", shadow=Shadow(task=shadow_task, output="shadow")))
    windows = defaultdict(StreamState)
    seen = Counter()
    for key in keys:
        main, shadow = (one.job.batch for one in admitted(routing, record_of(key=key), state=windows).jobs)
        # In a shared window each event would be counted twice, or the two tasks would keep restarting it.
        assert main.windows[0].range.last == shadow.windows[0].range.last == seen[key]
        seen[key] += 1


@settings(max_examples=8)
@given(st.lists(st.sampled_from("abcdefgh"), min_size=5, max_size=20))
def test_the_rows_of_a_canary_and_a_shadow_come_back_in_the_order_of_the_input(new_routing, keys):
    others = {"canary": Canary(task="new", share=0.5), "shadow": Shadow(task="new", output="shadow")}
    routing = new_routing(Route(input="in", output="out", task="old", **others))
    batch = admitted(routing, *(record_of(key=key, id=f"e{number}") for number, key in enumerate(keys)))
    order = [(one.job.batch.events[row].id, one.owner.is_shadow) for one, rows in batch.in_order() for row in rows]
    assert order == [(f"e{number}", is_shadow) for number in range(len(keys)) for is_shadow in (False, True)]


def test_a_batch_that_gives_the_model_enough_ends_at_the_same_record_for_every_task(new_routing):
    others = {"canary": Canary(task="new", share=0.5), "shadow": Shadow(task="new", output="shadow")}
    routing = new_routing(Route(input="in", output="out", task="old", **others))
    batch = admitted(routing, *(record_of(key=f"k{n}", id=f"e{n}") for n in range(50)), step_tokens=512)
    order = [(one.job.batch.events[row].id, one.owner.is_shadow) for one, rows in batch.in_order() for row in rows]
    assert 1 < len(batch.routes) < 50
    assert order == [(f"e{number}", is_shadow) for number in range(len(batch.routes)) for is_shadow in (False, True)]
