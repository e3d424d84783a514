"""The answers that `eval` measures are those that a run publishes."""

import shutil

from riparian import Judge
from riparian.learning.inference import judge
from riparian.learning.labels.example_reader import LabelledInputs, NamedInput, read_examples
from riparian.stream_worker.events.record import record_of_value
from support import qwen
from support.tiny import make_task


def examples_of(loaded_task, states):
    events = [{"state": state, "labels": {"upset": True}} for state in states]
    records = [record_of_value(event, number) for number, event in enumerate(events, start=1)]
    return read_examples([loaded_task.stages[0].prompt], LabelledInputs([NamedInput("in", records)])).labelled


def test_a_judged_example_keeps_its_none_probability(hybrid_model, tmp_path):
    served = Judge(make_task(qwen.write_decision_config(shutil.copytree(hybrid_model, tmp_path / "model"))))
    (judgement,) = judge(served._loaded_task.cascade, examples_of(served._loaded_task, ["hi"])).judgements
    assert judgement.final["intent"].none_probability is not None
    assert judgement.final == served.decide(["hi"])[0].answers


def test_examples_with_equal_states_share_one_segment(model):
    examples = examples_of(Judge(make_task(model))._loaded_task, ["the card", "my pin"] * 200)
    assert (len(examples), len({id(example.events[-1]) for example in examples})) == (400, 2)
