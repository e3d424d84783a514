"""`riparian distil`, and the task that it writes, with a tiny teacher."""

import json
import shutil

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from riparian import Judge, RiparianError, Settings, Task, distil
from riparian.engine.student.margins import TriggerCut, effect
from riparian.learning.distil import distiller
from riparian.schemas.triggers import Output
from support import students, tiny
from support.commands import json_lines, riparian, write_lines
from support.fitting import command, evaluation
from support.invariance import all_settings, check_invariance
from support.server import Server, call

pytestmark = pytest.mark.slow

NEW = students.texts(400, seed=2)
FOREIGN = "quiz 77 jumps @ zebra"


def answers(task, events=NEW):
    return [decision.answers for decision in Judge(Task.load(task)).decide(events)]


def is_students(own):
    return all(answer.student for answer in own.values())


def test_the_student_answers_most_events_as_its_teacher_would_and_the_teacher_answers_the_rest(taught):
    pairs = list(zip(answers(taught / "fast.toml"), answers(taught / "teacher.toml"), strict=True))
    assert 0.4 < sum(is_students(own) for own, _ in pairs) / len(pairs) < 1
    assert all(own == teachers for own, teachers in pairs if not is_students(own))
    cuts = [TriggerCut("upset", "yes", 0.6)]
    assert sum(effect(own, cuts) == effect(teachers, cuts) for own, teachers in pairs) >= 0.97 * len(pairs)
    assert all(own["intent"].none_probability is not None for own, _ in pairs)


def test_it_hands_on_unfamiliar_text_however_sure_it_is(taught):
    judge = Judge(Task.load(taught / "fast.toml"))
    student = judge._loaded_task.cascade.student
    student.terms = replace(student.terms, least_margin=0)
    assert [is_students(one.answers) for one in judge.decide([NEW[0], FOREIGN])] == [True, False]


def test_a_student_alone_needs_no_model_and_refuses_what_its_teacher_would(taught, tmp_path):
    task = Task.load(taught / "alone.toml")
    judge = Judge(replace(task, model=replace(task.model, path="/nowhere")))
    assert judge.fingerprint == Judge(task).fingerprint
    short, foreign, long, *unknown = judge.decide([NEW[0], FOREIGN, "card " * 9000, "😀😀", "\u200b"])
    assert [one.error.code for one in unknown] == ["unreadable"] * 2
    assert foreign.answers["intent"].none_probability >= 0.99
    assert is_students(short.answers) and is_students(foreign.answers)
    assert long.truncated


@settings(max_examples=10)
@given(st.lists(st.sampled_from([*NEW[:30], FOREIGN]), min_size=1), all_settings, st.randoms(use_true_random=False))
def test_its_bits_are_the_same_in_any_batch_with_any_threads_and_instruction_set(taught, some, chosen, random):
    events = [{"id": str(number), "key": "abc"[number % 3], "state": text} for number, text in enumerate(some)]
    for name in ("fast.toml", "alone.toml"):
        check_invariance(Task.load(taught / name), events, chosen, random)


def test_a_file_http_and_python_agree_and_a_recording_replays_without_the_students_file(taught, tmp_path):
    texts = [*NEW[:40], FOREIGN]
    events = write_lines(tmp_path / "events.jsonl", [{"state": text} for text in texts])
    for name in ("fast", "alone"):
        Task.load(taught / f"{name}.toml").save(task := tmp_path / f"{name}.toml")
        expected = msgspec.to_builtins(answers(task, texts))
        done = riparian("run", task, events, "--record", tmp_path / f"{name}.rec")
        assert [one["answers"] for one in json_lines(done.stdout)] == expected
        assert f"the student answered {sum('student' in one['upset'] for one in expected)}" in done.stderr
        assert [one["answers"] for one in json_lines(riparian("explain", task, events).stdout)] == expected
        with Server(task) as server:
            assert [call(server.url, {"state": text})[1]["answers"] for text in texts] == expected
            one = call(server.url, {"state": texts[0], "questions": {"upset": students.QUESTIONS["upset"]}})
            assert one[1]["answers"] == {"upset": expected[0]["upset"]}
            other = call(server.url, {"state": "x", "questions": {"q": {"type": "choice", "criteria": ["a", "b"]}}})
            assert other[0] == (422 if name == "alone" else 200)
        (tmp_path / f"{name}.student.safetensors").unlink()
        assert riparian("replay", tmp_path / f"{name}.rec").stdout.startswith("41 decisions agree")


@pytest.mark.parametrize(
    "edit",
    [
        ('instructions = "Upset?"', 'instructions = "Cross?"'),
        ('fitted = "fast.safetensors"', ""),
        ("[input]\n", '[input]\nmask = "log"\n'),
    ],
)
@pytest.mark.parametrize("name", ["fast", "alone"])
def test_a_student_is_refused_once_its_teacher_has_changed(taught, tmp_path, name, edit):
    Task.load(taught / f"{name}.toml").save(path := tmp_path / "fast.toml")
    text = path.read_text() + ("" if "[input]" in path.read_text() else "\n[input]\n")
    assert edit[0] in text
    path.write_text(text.replace(*edit))
    with pytest.raises(RiparianError, match="Run `riparian distil` again"):
        Judge(Task.load(path))


def test_an_edit_that_its_student_knows_nothing_of_gets_a_warning(taught, caplog):
    fast, alone = (Task.load(taught / f"{name}.toml") for name in ("fast", "alone"))
    Judge(fast), Judge(alone)
    assert not caplog.text
    Judge(replace(fast, triggers={"upset": replace(fast.triggers["upset"], above=0.1)}))
    assert "its promise doesn't cover these" in caplog.text
    Judge(replace(alone, model=replace(alone.model, path="other/model")))
    assert "answers alone, so it goes on as" in caplog.text


def test_its_file_is_in_the_fingerprint_has_a_checksum_and_holds_no_text(taught, tmp_path):
    fingerprints = {Judge(Task.load(taught / f"{name}.toml")).fingerprint for name in ("teacher", "fast", "alone")}
    assert len(fingerprints) == 3
    data = bytearray((taught / "fast.student.safetensors").read_bytes())
    assert not any(text.encode() in data for text in students.texts(900, seed=1))
    data[len(data) // 2] ^= 1
    (tmp_path / "damaged").write_bytes(data)
    with pytest.raises(RiparianError, match="its student is damaged"):
        Judge(replace(Task.load(taught / "fast.toml"), student=str(tmp_path / "damaged")))


def test_a_recording_teaches_the_same_student_without_asking_the_teacher_again(taught, tmp_path, monkeypatch):
    riparian("run", taught / "teacher.toml", taught / "stream.jsonl", "--record", tmp_path / "stream.rec")
    monkeypatch.setattr(distiller, "load_cascade", None)
    command(
        "distil", taught / "teacher.toml", tmp_path / "stream.rec", "-o", tmp_path / "fast.toml", "--agreement", 0.97
    )
    assert (tmp_path / "fast.student.safetensors").read_bytes() == (taught / "fast.student.safetensors").read_bytes()


def test_a_language_models_student_refuses_a_text_that_is_too_long_as_its_teacher_does(model):
    student = distil(tiny.make_task(model), [f"card {number}" for number in range(500)], agreement=0)
    assert Judge(student).decide(["card " * 9000])[0].error.code == "overflow"


def test_a_language_model_teaches_too_and_so_does_a_task_that_escalates(encoder, model, taught, tmp_path):
    escalating = tiny.make_task(encoder, questions=tiny.DESCRIBED, escalate={"model": {"path": str(model)}})
    for task in (tiny.make_task(model), escalating):
        path = tiny.save_task(tmp_path / "task.toml", task)
        said = command(
            "distil", path, taught / "stream.jsonl", "-o", tmp_path / "fast.toml", "--agreement", 0.5, "--force"
        )
        assert "at least 0.5 of different events" in said
        pairs = list(zip(answers(tmp_path / "fast.toml", NEW[:100]), answers(path, NEW[:100]), strict=True))
        assert sum(is_students(own) for own, _ in pairs) > 30
        assert sum(effect(own, []) == effect(teachers, []) for own, teachers in pairs) >= 50


def test_what_cannot_teach_is_told_what_to_do(encoder, frame_encoder, taught, tmp_path):
    def refusal(task, events=taught / "stream.jsonl", *flags):
        with pytest.raises(RiparianError) as error:
            command(
                "distil", tiny.save_task(tmp_path / "task.toml", task), events, "-o", tmp_path / "fast.toml", *flags
            )
        return str(error.value)

    task = tiny.make_task(encoder, questions=tiny.DESCRIBED)
    repeats = write_lines(tmp_path / "few.jsonl", [{"state": text} for text in NEW[:50] * 20])
    assert "50 of 1,000 readable events are different" in refusal(task, repeats)
    assert "A lower --agreement needs fewer" in refusal(task, taught / "stream.jsonl", "--agreement", 0.999)
    assert "Distil a copy without one" in refusal(tiny.make_task(encoder, questions=tiny.DESCRIBED, window={"size": 2}))
    assert "its model sees frames" in refusal(tiny.make_task(frame_encoder, questions=tiny.DESCRIBED))
    assert not list(tmp_path.glob("fast*"))


def test_eval_shows_each_stages_share_and_accuracy_and_a_new_fit_drops_the_student(taught, tmp_path):
    events = students.labelled(200, seed=3)
    figures = evaluation(taught / "fast.toml", write_lines(tmp_path / "test.jsonl", events))["questions"]["upset"]
    pairs = zip(answers(taught / "fast.toml", events), events, strict=True)
    rights = [(own["upset"].noul > 0.5) == event["labels"]["upset"] for own, event in pairs if is_students(own)]
    assert (figures["student"]["share"], figures["student"]["accuracy"]) == (
        len(rights) / 200,
        sum(rights) / len(rights),
    )
    assert "the student" in command("eval", taught / "alone.toml", tmp_path / "test.jsonl")
    assert "answers every event" in riparian("doctor", taught / "alone.toml", tmp_path / "test.jsonl").stdout

    command("fit", taught / "fast.toml", taught / "labelled.jsonl", "-o", tmp_path / "next.toml")
    assert Task.load(tmp_path / "next.toml").student is None


def test_a_task_is_distilled_in_place(taught, tmp_path):
    for name in ("teacher.toml", "teacher.safetensors"):
        shutil.copy(taught / name, tmp_path)
    task = tmp_path / "teacher.toml"
    task.write_text(f"# mine\n{task.read_text()}")
    command("distil", task, taught / "stream.jsonl", "-o", task, "--force", "--agreement", 0)
    assert task.read_text().startswith("# mine\n")
    assert answers(task) == answers(taught / "alone.toml")
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("name", ["teacher", "fast"])
def test_decisions_may_leave_the_probabilities_out_and_their_triggers_still_fire_and_replay(taught, tmp_path, name):
    task = Task.load(taught / f"{name}.toml")
    triggers = {"card": replace(task.triggers["upset"], question="intent", option="card", after=2)}
    whole = Judge(replace(task, triggers=triggers), Settings()).decide(NEW[:60] * 2)
    replace(task, triggers=triggers, output=Output(probabilities=False)).save(tmp_path / "task.toml")
    events = write_lines(tmp_path / "events.jsonl", [{"state": text} for text in NEW[:60] * 2])
    short = json_lines(riparian("run", tmp_path / "task.toml", events, "--record", tmp_path / "run.rec").stdout)
    expected = json.loads(msgspec.json.encode(whole))
    for one in expected:
        del one["answers"]["intent"]["probabilities"]
    assert [(one["answers"], one.get("triggers")) for one in short] == [
        (one["answers"], one.get("triggers")) for one in expected
    ]
    fired = next(one["id"] for one in short if "triggers" in one)
    assert "1 decision agrees" in riparian("replay", tmp_path / "run.rec", "--id", fired).stdout
