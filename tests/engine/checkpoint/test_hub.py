"""Downloads by the real client from a mock hub. Each start is a process, as the client reads its settings once."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading

import pytest

from support.commands import riparian, write_lines
from support.hub import NAME, TOKEN, MockHub
from support.tiny import CHATML, write_task, write_tokenizer

pytestmark = pytest.mark.slow

OFFLINE = {"HF_HUB_OFFLINE": "1"}
TEMPLATE = "chat_template.jinja"
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
OPEN = """
import sys
from riparian import RiparianError
from riparian.engine.checkpoint.files import Checkpoint
from riparian.schemas.task import ModelSpec
try:
    checkpoint = Checkpoint(ModelSpec(path=sys.argv[1], revision=sys.argv[2] or None))
    print(eval(sys.argv[3]))
except RiparianError as error:
    print(error)
"""
READ_WEIGHTS = "[path.read_text() for path in checkpoint.weight_files]"


class Machine:
    """A user's machine, with a cache of its own."""

    def __init__(self, folder, hub):
        self.folder = folder
        self.hub = hub
        self.cache = folder / "home/hub/models--acme--tiny"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        self.env |= {"HF_HOME": str(folder / "home"), "HF_ENDPOINT": hub.url, "NO_PROXY": "127.0.0.1"}

    def python(self, *arguments, **env):
        command = [sys.executable, "-c", *arguments]
        done = subprocess.run(command, env=self.env | env, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout.removesuffix("\n")

    def evaluate(self, expression, name=NAME, revision="", **env):
        """Returns the printed value of an expression about `checkpoint`, or the error's message."""
        return self.python(OPEN, name, revision, expression, **env)

    def download(self, *patterns):
        self.python(f"import huggingface_hub as hub; hub.snapshot_download({NAME!r}, allow_patterns={[*patterns]})")

    def forget_listings(self):
        """Leaves the cache as version 1.0 of the client writes it."""
        shutil.rmtree(self.cache / "trees", ignore_errors=True)

    def prompt(self, model=NAME, status=0, **env):
        task = write_task(self.folder / "task.toml", model)
        events = write_lines(self.folder / "in.jsonl", [{"state": "my card"}])
        done = riparian("prompt", task, events, status=status, env=self.env | env)
        return done.stderr if status else done.stdout


@pytest.fixture
def original(model, tmp_path):
    """A model whose template file overrides the template in its tokenizer's settings."""
    folder = shutil.copytree(model, tmp_path / "original")
    (folder / TEMPLATE).write_text(CHATML.replace("assistant", "oracle"))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/modules.json").write_text('{"mean": true}')
    return folder


@pytest.fixture
def machine(original, tmp_path):
    with MockHub() as hub:
        hub.push(original)
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        yield Machine(tmp_path, hub)
        hub.shutdown()


@pytest.fixture
def unreachable():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{unheard.getsockname()[1]}"}


@pytest.mark.parametrize("has_listing", [True, False])
def test_an_interrupted_download_is_finished_from_its_own_commit(machine, original, has_listing):
    expected = machine.prompt(original)
    assert "oracle" in expected
    machine.download("config.json", "tokenizer.json")
    if not has_listing:
        machine.forget_listings()
    (original / TEMPLATE).unlink()
    write_tokenizer(original, CHATML.replace("assistant", "newer"))
    machine.hub.push(original)
    assert machine.prompt() == expected
    assert not list(machine.cache.rglob("*.safetensors"))
    machine.hub.requests.clear()
    assert machine.prompt() == expected
    assert machine.hub.requests == []


def test_an_interrupted_download_is_refused_offline(machine, unreachable):
    machine.download("*config.json", "tokenizer.json")
    for env, reason in [(OFFLINE, "HF_HUB_OFFLINE is set"), (unreachable, "can't be reached")]:
        [message] = machine.prompt(status=2, **env).splitlines()
        assert reason in message
        assert "Start once" in message


def test_any_file_is_fetched_when_it_is_read_and_absence_is_remembered(machine):
    both = "checkpoint.json('1_Pooling/modules.json'), checkpoint.read('absent.json')"
    assert machine.evaluate(both) == "({'mean': True}, None)"
    machine.forget_listings()
    assert machine.evaluate(f"{both}, checkpoint.read('other.json')", **OFFLINE) == "({'mean': True}, None, None)"


def test_a_complete_cache_with_the_clients_listing_needs_no_network(machine, original):
    machine.download("*config.json", "tokenizer.json", "chat_template.*")
    if not (machine.cache / "trees").exists():
        pytest.skip("this version of the client keeps no listings")
    machine.hub.requests.clear()
    before = set(machine.cache.rglob("*"))
    assert machine.prompt() == machine.prompt(**OFFLINE) == machine.prompt(original)
    assert machine.hub.requests == []
    assert set(machine.cache.rglob("*")) == before


def test_a_cache_without_a_listing_says_what_to_do_and_each_remedy_works(machine, original):
    expected = machine.prompt(original)
    machine.download("*")
    machine.forget_listings()
    [message] = machine.prompt(status=2, **OFFLINE).splitlines()
    assert "Start once without it" in message
    assert machine.prompt(message.partition("set model.path to ")[2], **OFFLINE) == expected
    assert machine.prompt() == machine.prompt(**OFFLINE) == expected


def test_the_clients_own_mark_shows_that_a_file_is_absent(machine):
    machine.download("config.json", "tokenizer.json")
    machine.forget_listings()
    marks = machine.cache / ".no_exist" / machine.hub.main
    marks.mkdir(parents=True)
    (marks / "marked.json").touch()
    assert machine.evaluate("checkpoint.read('marked.json')", **OFFLINE) == "None"
    assert "whether the model has a other.json" in machine.evaluate("checkpoint.read('other.json')", **OFFLINE)


def test_a_cache_that_cannot_be_written_serves_what_it_has(machine):
    machine.download("config.json", "tokenizer.json")
    machine.forget_listings()
    # Files in the place of folders stop even root from writing.
    (machine.cache / "riparian-trees").touch()
    (machine.cache / "snapshots" / machine.hub.main / "1_Pooling").touch()
    assert machine.evaluate("checkpoint.read('absent.json')") == "None"
    assert "can't be saved in the cache" in machine.evaluate("checkpoint.read('1_Pooling/modules.json')")


def test_every_shard_comes_from_the_cached_commit(machine, original):
    (original / "model.safetensors").unlink()
    index = {"weight_map": {"a": SHARDS[0], "b": SHARDS[1]}}
    (original / "model.safetensors.index.json").write_text(json.dumps(index))
    for number, shard in enumerate(SHARDS):
        (original / shard).write_text(f"old {number}")
    machine.hub.push(original)
    machine.download("config.json", "tokenizer.json", "*.index.json", SHARDS[0])
    (original / SHARDS[1]).write_text("new 1")
    machine.hub.push(original)
    assert SHARDS[1] in machine.evaluate(READ_WEIGHTS, **OFFLINE)
    assert machine.evaluate(READ_WEIGHTS) == machine.evaluate(READ_WEIGHTS, **OFFLINE) == "['old 0', 'old 1']"


def test_a_cached_commit_that_the_hub_has_lost_is_not_mixed_with_another(machine, original):
    machine.download("config.json", "tokenizer.json")
    lost = machine.hub.main
    machine.hub.push(original)
    del machine.hub.commits[lost]
    assert f"Delete {machine.cache} " in machine.evaluate(f"checkpoint.read({TEMPLATE!r})")


def test_a_mirror_whose_index_names_a_commit_that_it_lacks_still_serves(machine, original):
    machine.hub.indexed_main = "f" * 40
    assert machine.prompt() == machine.prompt(**OFFLINE) == machine.prompt(original)


def test_a_repository_without_a_config_is_named_as_that(machine, original):
    (original / "config.json").unlink()
    machine.hub.push(original)
    assert "it has no config.json" in machine.evaluate("'opened'")


def test_each_reason_for_a_failed_download_has_its_own_line(machine, unreachable):
    machine.hub.is_gated = True
    for options, cause, helps_with_a_token in [
        ({"name": "acme/tinny"}, "no model of that name", True),
        ({"revision": "mian"}, 'no revision "mian"', False),
        ({"HF_TOKEN": "hf_wrong"}, "refused access", True),
        (OFFLINE, "HF_HUB_OFFLINE is set", False),
        (unreachable, "can't be reached", False),
        ({}, "it is gated", True),
    ]:
        [message] = machine.evaluate("'opened'", **options).splitlines()
        assert cause in message
        assert ("HF_TOKEN" in message) == helps_with_a_token
        assert "hf_wrong" not in message
    assert machine.evaluate("'opened'", HF_TOKEN=TOKEN) == "opened"


@pytest.mark.parametrize("silent_at", ["/api/", "/api/.*/[0-9a-f]{40}", "/config.json", "/model.safetensors"])
def test_a_silent_hub_ends_the_start_with_a_message(machine, silent_at):
    machine.hub.silent_at = silent_at
    [message] = machine.evaluate("checkpoint.weight_files", HF_HUB_ETAG_TIMEOUT="1").splitlines()
    assert "the Hugging Face hub can't be reached (timed out)" in message


@pytest.mark.parametrize("silent_at", ["/api/", "GET .*/model.safetensors"])
def test_sigterm_ends_a_start_that_waits_for_the_hub(machine, silent_at):
    machine.hub.silent_at = silent_at
    task = write_task(machine.folder / "task.toml", NAME)
    command = [sys.executable, "-P", "-m", "riparian", "serve", task, "--port", "0", "--metrics-port", "0"]
    patient = {"HF_HUB_ETAG_TIMEOUT": "600", "HF_HUB_DOWNLOAD_TIMEOUT": "600"}
    with subprocess.Popen(command, env=machine.env | patient, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert machine.hub.has_kept_silent.wait(60)
            server.terminate()
            _, errors = server.communicate(timeout=20)
        finally:
            server.kill()
    assert server.returncode == 0, errors
    assert "Traceback" not in errors
