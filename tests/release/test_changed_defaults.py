"""What 2ab6674 stored keeps the defaults that it was made with, and a task without a fit gets today's."""

import json

import msgspec
import pytest
from msgspec import inspect

from riparian import Judge, Task
from riparian.engine.fitted import fitted_file
from riparian.engine.scoring.fingerprint import first_fingerprint
from riparian.engine.scoring.kinds import open_models
from riparian.schemas.defaults import FIRST_DEFAULTS
from riparian.stream_worker.apps.tools.position_file import PositionFile
from riparian.stream_worker.apps.tools.resumed_log import ResumedLog
from support import release
from support.commands import json_lines, riparian
from support.tiny import DESCRIBED, answer_bytes, make_task


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return release.users_folder(tmp_path_factory.mktemp("release") / "user", release.SECOND)


def lines(path):
    return path.read_text().splitlines()


def tables_in(kind):
    """Yields the type of each table that a task file can have."""
    if isinstance(kind, inspect.StructType):
        yield kind
    inner = [field.type for field in getattr(kind, "fields", ())]
    inner += [*getattr(kind, "types", ()), getattr(kind, "item_type", None), getattr(kind, "value_type", None)]
    for one in filter(None, inner):
        yield from tables_in(one)


def test_a_fingerprint_leaves_out_only_the_values_that_were_the_releases_defaults():
    """If this fails, a default has changed: `schemas/defaults.py` says what else must."""
    left_out = {
        table.cls.__name__: {
            field.encode_name: msgspec.to_builtins(FIRST_DEFAULTS.get(table.cls, {}).get(field.name, field.default))
            for field in table.fields
            if field.default is not msgspec.NODEFAULT
        }
        for table in tables_in(inspect.type_info(Task))
    }
    for name, released in release.pinned("defaults.json", release.SECOND).items():
        if name == "Task":  # That release's unset check is called "learnt" today.
            released = released | {"none_check": "learnt"}
        assert {key: left_out[name][key] for key in released} == released


@pytest.mark.parametrize(
    ("name", "events"),
    [
        ("encoder", "tickets"),
        ("escalating", "tickets"),
        ("language-model", "tickets"),
        ("trees", "payments"),
        ("value-trees", "amounts"),
    ],
)
def test_a_fit_gives_the_decisions_that_it_gave(folder, name, events):
    judge = Judge(Task.load(folder / f"{name}.toml"))
    today = judge.decide(lines(folder / f"{events}.jsonl"))
    # A text encoder's fingerprint has gained a part, and the others are as they were.
    parts = judge._loaded_task.fingerprint_parts
    assert ("reading" in parts) == (name != "language-model")
    as_released = {"fingerprint": first_fingerprint(judge._loaded_task.task, parts)}
    assert (as_released["fingerprint"] == judge.fingerprint) == (name == "language-model")
    for then, now in zip(map(json.loads, lines(folder / f"{name}.decisions.jsonl")), today, strict=True):
        now = msgspec.to_builtins(now) | as_released
        for field in (then.keys() | now.keys()) - {"latency", "usage", "source"}:
            assert msgspec.json.encode(now[field]) == msgspec.json.encode(then[field]), field


def test_facts_and_a_second_model_that_came_after_a_fit_get_todays_defaults(folder):
    added = '[facts]\nall = { op = "count" }\n[escalate]\nbelow = 1\nmodel = { path = "model" }\n'
    (folder / "grown.toml").write_text((folder / "encoder.toml").read_text() + added)
    events = [{"key": "k", "state": f"the card {n}"} for n in range(101)]
    grown, alone = (Judge(Task.load(folder / f"{name}.toml")).decide(events) for name in ("grown", "encoder"))
    assert grown[-1].facts == {"all": 101}
    assert [d.answers["intent"].choice for d in grown] == [d.answers["intent"].choice for d in alone]


@pytest.mark.parametrize(
    ("name", "count"), [("facts-and-triggers", 150), ("unfitted-escalation", 8), ("unfitted-score", 8)]
)
def test_a_recording_replays(folder, name, count):
    report = riparian("replay", f"{name}.rec", "--model", "encoder", "--escalate-model", "model", cwd=folder).stdout
    assert report == f"{count} decisions agree byte for byte and 0 differ\n"


def test_a_replay_that_a_correction_changes_names_the_release(folder):
    report = riparian("replay", "wrong-mask.rec", "--model", "encoder", cwd=folder, status=1).stdout
    assert report.startswith("1 decision agrees byte for byte and 2 differ")
    assert "the mask's rules were corrected" in report
    assert "The release 0.1.0 (2ab6674) made this decision" in report


def test_a_position_file_goes_on_after_its_line(folder):
    log, position = folder / "app.log", folder / "position.json"
    position.write_text(json.dumps(json.loads(position.read_text()) | {"file": str(log)}))
    log.write_text(log.read_text() + "a new line\n")
    resumed = ResumedLog(
        str(log), Task.load(folder / "encoder.toml").input, PositionFile(str(log), [], "app-log", position), False
    )
    record = next(resumed.records())
    assert (record.id, record.value) == ("4", b"a new line")


@pytest.mark.parametrize(
    ("family", "prior"),
    [
        ("llama", "content-free"),
        ("qwen3_5", "content-free"),
        ("startlux", "none"),
        ("idefics3", "none"),
        ("bert", "none"),
    ],
)
def test_the_prior_goes_by_the_kind_of_model_and_the_fingerprint_by_the_prior(tmp_path, family, prior):
    model = release.write_model(family, tmp_path / "model")
    results = {}
    for own in (None, "none", "content-free"):
        judge = Judge(make_task(model, questions=DESCRIBED, prior=own))
        results[own] = (judge.fingerprint, answer_bytes(judge.decide(["the card"])))
    assert results[None] == results[prior]
    assert results["none"][0] != results["content-free"][0]


def test_a_fit_without_a_none_check_says_that_fitting_again_adds_one(encoder, tmp_path, caplog):
    task = make_task(encoder, questions=DESCRIBED)
    (tmp_path / "fit").write_bytes(fitted_file.encode(fitted_file.Fitted(defaults=1), open_models(task)))
    (decision,) = Judge(msgspec.structs.replace(task, fitted=str(tmp_path / "fit"))).decide(["my card"])
    assert decision.answers["intent"].none_probability is None
    assert 'the fit of "intent" has no none check. Fitting again adds one' in caplog.text


def test_a_second_model_gets_its_own_kinds_prior(encoder, model):
    def result(**keys):
        escalate = {"below": 1, "model": {"path": str(model)}} | keys
        judge = Judge(make_task(encoder, questions=DESCRIBED, prior=None, escalate=escalate))
        return judge.fingerprint, answer_bytes(judge.decide(["the card"]))

    assert result() == result(prior="content-free")
    assert all(usual != other for usual, other in zip(result(), result(prior="none"), strict=True))


def test_a_task_whose_defaults_have_changed_has_another_fingerprint(folder):
    (then, *_) = release.pinned("kafka.json", release.SECOND)["decisions"]
    released = json_lines(release.message_of(then)["value"].decode())[0]["fingerprint"]
    text = (folder / "stream.toml").read_text()
    history = "[history]\nsize = 100\ndedupe = false\none_key = true\n"
    fingerprints = []
    for written_out in (f'prior = "none"\n{text}{history}', f'prior = "none"\n{text}', f"{text}{history}"):
        (folder / "edited.toml").write_text(written_out)
        fingerprints.append(Judge(Task.load(folder / "edited.toml")).fingerprint)
    assert fingerprints[0] == released
    assert len(set(fingerprints)) == 3
