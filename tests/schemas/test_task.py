import json
import tomllib

import jsonschema
import pytest

from riparian import RiparianError, Task
from support.commands import ROOT, json_lines, riparian

HEAD = 'name = "t"\n[model]\npath = "some/model"\n'
CHOICE = '[questions.intent]\ntype = "choice"\ninstructions = "What?"\n'
GOOD = HEAD + CHOICE + 'criteria = ["a", "b"]\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + CHOICE + 'critera = ["a"]', 'questions.intent: unknown key "critera". Did you mean "criteria"?'),
        ('layot = "x"\n' + GOOD, 'unknown key "layot". Did you mean "layout"?'),
        ('prior = "content_free"\n' + GOOD, 'prior: unknown value "content_free". Did you mean "content-free"?'),
        (GOOD + "[window]\nsize = 2\nhops = 2", 'window: unknown key "hops". Did you mean "hop"?'),
        (GOOD.replace('"choice"', '"bool"'), 'questions.intent: unknown type "bool"'),
        (HEAD + CHOICE, 'questions.intent: missing key "criteria"'),
        (HEAD + CHOICE + 'criteria = ["a", "a"]', 'questions.intent: the option "a" is there twice'),
        (
            HEAD + CHOICE + f"criteria = {[str(n) for n in range(256)]}",
            "criteria: expected a list of length at most 255",
        ),
        (GOOD.replace("choice", "score").replace(', "b"', ""), "criteria: expected a list of length at least 2"),
        (HEAD + "".join(f'[questions.q{n}]\ntype="noul"\ninstructions="?"\n' for n in range(257)), "at most 256"),
        (GOOD + "[window]\nsize = 0", "window.size: expected a whole number >= 1"),
        (GOOD + '[window]\nsize = 2\nexpire = "soon"', 'window: expire is "soon"'),
        (GOOD + '[input]\nencoding = "klingon"', 'input: unknown encoding "klingon"'),
        (GOOD + '[input]\nencoding = "idna"', 'input: unknown encoding "idna"'),
        (GOOD + '[input]\nlabels = { intnet = "c" }', 'there is no question "intnet"'),
        ("schema = 2\n" + GOOD, "reads task files of schema 1, not 2"),
        (HEAD, 'missing key "questions"'),
        ("name = ", "not valid TOML"),
    ],
    ids=lambda value: value[-40:],
)
def test_a_wrong_task_is_explained(tmp_path, text, message):
    path = tmp_path / "task.toml"
    path.write_text(text)
    with pytest.raises(RiparianError) as raised:
        Task.load(path)
    assert str(raised.value).startswith(f"{path}: ")
    assert message in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_task_saved_on_windows_loads(tmp_path, encoding):
    (tmp_path / "task.toml").write_text(GOOD.replace("What?", "Quoi, é?"), encoding, newline="\r\n")
    assert Task.load(tmp_path / "task.toml").questions["intent"].instructions == "Quoi, é?"


def test_a_model_folder_is_relative_to_the_task(tmp_path):
    (tmp_path / "task.toml").write_text(GOOD)
    assert Task.load(tmp_path / "task.toml").model.path == "some/model"
    (tmp_path / "some/model").mkdir(parents=True)
    assert Task.load(tmp_path / "task.toml").model.path == str(tmp_path / "some/model")


def test_json_schemas_accept_the_real_things_and_refuse_wrong_ones(task_file):
    schemas = {kind: json.loads(riparian("schema", kind).stdout) for kind in ("task", "event", "decision")}
    for path in ROOT.glob("examples/*.toml"):
        jsonschema.validate(tomllib.loads(path.read_text()), schemas["task"])
    jsonschema.validate({"id": "1", "state": {"a": 1}, "time": 5}, schemas["event"])
    good, bad = json_lines(riparian("run", task_file, "-", input="hello\n{\n", status=1).stdout)
    jsonschema.validate(good, schemas["decision"])
    jsonschema.validate(bad, schemas["decision"])
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(good | {"status": "fine"}, schemas["decision"])
