import pytest

from support.server import KEY, PLAIN_KEY, Server
from support.tiny import write_task


@pytest.fixture(scope="module")
def served_task(tmp_path_factory, vision_model):
    more = 'prior = "content-free"\ntriggers.any = { question = "upset", above = 0.0 }\noutput.carry = ["note"]'
    return write_task(tmp_path_factory.mktemp("served") / "task.toml", vision_model, more)


@pytest.fixture(scope="module")
def server(served_task):
    keys = served_task.with_name("keys")
    keys.write_text(f"tester {KEY} admin\nplain {PLAIN_KEY}\n")
    with Server(served_task, "--keys-file", keys, "--max-body-mb", 1) as server:
        yield server
        server.stop()
