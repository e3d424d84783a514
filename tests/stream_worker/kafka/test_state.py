"""Windows that went through the state topic's format go on as if nothing had happened."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian import RiparianError, Settings
from riparian.engine.runtime.pool import EnginePool
from riparian.schemas.decision import Source
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.kafka.worker import state_topic, window_state
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.service.routing import WindowOwner
from riparian.stream_worker.state.stream_state import StreamState
from support.jobs import job_of
from support.pictures import frame_event
from support.tiny import make_task

ENGINES, OWNER = EnginePool(Settings(threads=1)), WindowOwner("tiny", False)
contents = st.builds(dict, state=st.sampled_from(["a", {"n": 1.5}, "x" * 400])) | st.builds(
    frame_event, st.integers(0, 1), st.integers(0, 9)
)
steps = st.tuples(st.sampled_from(["a", "b", None]), contents, st.integers(0, 30), st.sampled_from([0] * 9 + [1, 2]))


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 3), st.lists(steps, max_size=25))
def test_a_restore_before_every_event_changes_no_window(vision_model, size, hop, max_keys, steps):
    window = {"size": size, "hop": hop, "max_keys": max_keys, "expire": "20s", "still": 6}
    tasks = [make_task(vision_model, window=window, version=1), make_task(vision_model, window=window, version=2)]
    loaded_tasks = [LoadedTask(task, ENGINES) for task in (*tasks, make_task(vision_model))]
    unbroken, topic = StreamState(), {}
    for offset, (key, content, time, version) in enumerate(steps):
        loaded_task = loaded_tasks[version]
        record = Record(
            value=msgspec.json.encode(content | {"key": key, "time": time}), source=Source(offset=offset), id=""
        )
        windows, orphans = state_topic.StoredState(topic, "").state({})
        assert orphans == []
        job = job_of(loaded_task, record, windows[OWNER])
        assert job.batch.windows[0] == job_of(loaded_task, record, unbroken).batch.windows[0]
        topic = {k: v for k, v in (topic | dict(window_state.changes(OWNER, job, 0, 2**20))).items() if v}


def test_version_1_of_the_format_opens():
    value = b"\x01" + msgspec.msgpack.encode(
        {"fingerprint": "f", "offset": 41, "start": 8, "time_ms": 5, "state": b'"text"', "image": None}
    )
    stored = state_topic.StoredState({b'["tiny",false,"k",8]': value, b'["tiny",false,"broken",9]': value}, "")
    windows, orphans = stored.state({})
    assert (stored.end, windows[OWNER].windows.clear(), orphans) == (
        42,
        (("k", range(8, 9)),),
        [b'["tiny",false,"broken",9]'],
    )
    with pytest.raises(RiparianError, match="unknown version"):
        state_topic.StoredState({b"[]": b"\x02"}, "")


@pytest.mark.parametrize(("is_known", "last"), [(True, 9), (False, 0)])
def test_an_older_workers_window_goes_to_another_task_only_if_its_digest_is_known(model, is_known, last):
    loaded_task = LoadedTask(make_task(model, window={"size": 2}), ENGINES)
    entry = {"fingerprint": "f", "offset": 41, "start": 8, "time_ms": 5, "state": b'"text"', "image": None}
    topic = {b'["tiny",false,"k",8]': b"\x01" + msgspec.msgpack.encode(entry)}
    digests = {"f": loaded_task.intake.window_digest} if is_known else {}
    for number in (last, last + 1):  # The second restore finds records of both workers in one window.
        streams, orphans = state_topic.StoredState(topic, "").state(digests)
        record = Record(value=b"more", source=Source(offset=50 + number), id="", key="k")
        job = job_of(loaded_task, record, streams[OWNER])
        assert (job.batch.windows[0].range.last, orphans) == (number, [])
        topic = {k: v for k, v in (topic | dict(window_state.changes(OWNER, job, 0, 2**20))).items() if v}


def test_a_window_that_was_removed_as_idle_is_stored_whole_when_it_goes_on(model):
    loaded_task = LoadedTask(make_task(model, window={"size": 4, "expire": "10s"}), ENGINES)
    steps = [("a", 0), ("a", 1), ("b", 100), ("b", 101), ("a", 2), ("a", 3)]
    stream, topic, stored_keys = StreamState(), {}, []
    for offset, (key, time) in enumerate(steps):
        value = msgspec.json.encode({"key": key, "time": time, "state": f"the card {offset}"})
        record = Record(value=value, source=Source(offset=offset), id="")
        restored = job_of(loaded_task, record, state_topic.StoredState(topic, "").state({})[0][OWNER])
        job = job_of(loaded_task, record, stream)
        topic = {k: v for k, v in (topic | dict(window_state.changes(OWNER, job, 0, 2**20))).items() if v}
        stored_keys.append("".join(sorted(msgspec.json.decode(k)[2] for k in topic)))
    assert stored_keys == ["a", "aa", "aab", "bb", "aaabb", "aaaabb"]
    assert (len(job.batch.windows[0].events), job.batch.windows[0]) == (4, restored.batch.windows[0])
