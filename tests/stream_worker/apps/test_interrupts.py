"""Ctrl-C may come at any moment."""

import itertools
import subprocess
import sys
import threading

import pytest

from riparian import Judge, Settings
from support.tiny import make_task


def interrupted_at(call_number, action):
    """Runs `action`, and raises KeyboardInterrupt as its n-th function begins, where Python handles signals."""
    calls = itertools.count()

    def trace(frame, event, argument):
        if frame.f_code.co_name != "__del__" and next(calls) == call_number:
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.settrace(None)
    return None


@pytest.mark.slow
def test_the_call_after_an_interrupted_one_gives_the_right_answers(model):
    task = make_task(model, window={"size": 2})
    states = ["the card", "my pin"]
    expected = [decision.answers for decision in Judge(task).decide(states)]
    judge = Judge(task, Settings(threads=1, result_seconds=0))
    interrupts = []  # a notebook keeps the traceback too, and with it whatever its frames hold

    def decide(key, states, found):
        found += [decision.answers for decision in judge.decide({"key": key, "state": state} for state in states)]

    for number in range(1500):
        interrupts.append(interrupted_at(number, lambda n=number: decide(f"cut {n}", [f"{n} card", "my pin"], [])))
        found = []
        next_call = threading.Thread(target=decide, args=(number, states, found), daemon=True)
        next_call.start()
        next_call.join(60)
        assert found == expected, f"after an interrupt at call {number}"
        if interrupts[-20:] == [None] * 20:
            break
    assert interrupts[-1] is None
    assert len(list(filter(None, interrupts))) > 200


@pytest.mark.parametrize("module", ["msgspec", "typer", "numpy", "tokenizers"])
@pytest.mark.parametrize("becomes", ["KeyboardInterrupt", "ImportError"])
@pytest.mark.slow
def test_an_interrupt_during_an_import_ends_the_command_quietly(task_file, module, becomes):
    program = f"""
import runpy, signal, sys

class Interrupter:
    def find_spec(self, name, path, target=None):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise {becomes}

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
runpy.run_module("riparian", run_name="__main__")
"""
    command = [sys.executable, "-P", "-c", program, "run", task_file, "-"]
    done = subprocess.run(command, input="x", capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr.strip()) == (130, "")
