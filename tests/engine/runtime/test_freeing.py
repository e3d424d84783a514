"""A task that a reload replaces is freed at once. The cycle collector runs too seldom to be waited for."""

import gc

import pytest

from riparian.engine.devices.settings import Settings
from riparian.engine.runtime.pool import EnginePool
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from support import release
from support.tiny import DESCRIBED, make_task


@pytest.fixture
def cycles():
    """Returns a function that names the project's objects which only the cycle collector could free."""

    def found():
        gc.collect()
        kinds = {type(one) for one in gc.garbage}
        return sorted(kind.__name__ for kind in kinds if kind.__module__.startswith("riparian"))

    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    yield found
    gc.set_debug(0)
    gc.garbage.clear()


def load_and_drop(task):
    loaded_task = LoadedTask(task, EnginePool(Settings(threads=1)))
    loaded_task.warm_up()
    loaded_task.asking({"upset": task.questions["upset"]}, None).warm_up()


@pytest.mark.parametrize("family", release.pinned_models())
def test_a_task_of_any_family_leaves_no_cycle(tmp_path, family, cycles):
    load_and_drop(make_task(release.write_model(family, tmp_path / "model"), questions=DESCRIBED, prior=None))
    assert cycles() == []


def test_a_task_of_frames_leaves_no_cycle(frame_encoder, cycles):
    load_and_drop(make_task(frame_encoder, questions=DESCRIBED))
    assert cycles() == []


def test_a_task_with_a_second_model_and_state_leaves_no_cycle(encoder, model, cycles):
    keys = {"window": {"size": 3}, "facts": {"all": {"op": "count"}}, "input": {"mask": "log"}}
    load_and_drop(make_task(encoder, questions=DESCRIBED, escalate={"below": 1, "model": {"path": str(model)}}, **keys))
    assert cycles() == []
