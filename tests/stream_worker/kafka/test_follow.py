"""`send --follow` goes on where it stopped. Only the last test needs a broker."""

import asyncio
import contextlib
import gzip
import json
import os
import random
import socket
from types import SimpleNamespace

import pytest
from aiokafka.errors import KafkaError

from riparian import RiparianError
from riparian.schemas.task import Input
from riparian.stream_worker.apps.tools import send
from riparian.stream_worker.apps.tools.position_file import PositionFile
from riparian.stream_worker.apps.tools.resumed_log import ResumedLog
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.sources.files import growing
from riparian.stream_worker.sources.inputs import read_records
from support.commands import RIPARIAN, riparian, wait_until
from support.forking import ForkedPopen


class Stopped(Exception):
    """Ends a run that has read all that there is."""


class Log:
    """Writes and rotates a log as a program and logrotate do, by a clock of its own."""

    def __init__(self, folder, name="app.log"):
        self.path = folder / name
        self.position_path = folder / "position.json"
        self.rotated = []  # The newest comes first.
        self._seconds = 1_700_000_000
        self.append("")

    def append(self, data, path=None):
        with (path or self.path).open("ab") as file:
            file.write(data if isinstance(data, bytes) else data.encode())
        self._seconds += 1
        os.utime(path or self.path, (self._seconds, self._seconds))

    def rotate(self, how):
        for number, old in reversed(list(enumerate(self.rotated, 2))):
            self.rotated[number - 2] = old.rename(f"{self.path}.{number}{'.gz' * (old.suffix == '.gz')}")
        newest = self.path.with_name(f"{self.path.name}.1{'.gz' * ('gzip' in how)}")
        data = self.path.read_bytes()
        if how == "rename":
            self.path.rename(newest)
        else:
            self.append(gzip.compress(data) if "gzip" in how else data, newest)
            if "copytruncate" in how:
                os.truncate(self.path, 0)
            else:
                self.path.unlink()
        self.rotated.insert(0, newest)
        self.append("")

    def resume(self, mapping=None, **options):
        positions = PositionFile(str(self.path), ["broker:9092"], "topic", self.position_path)
        return ResumedLog(str(self.path), mapping or Input(), positions, **options)

    def send(self, mapping=None, acknowledged=None, **options):
        """Returns the id and text of all that one run reads, and saves the position after the acknowledged ones."""
        resumed = self.resume(mapping, **options)
        records = []
        with contextlib.suppress(Stopped):
            for record in resumed.records():
                records.append(record)
        for record in records[:acknowledged][-1:]:
            resumed.save_after(record)
        return [
            (int(record.id), record.failure.code if record.failure else record.value.decode()) for record in records
        ]


@pytest.fixture
def meanwhile(monkeypatch):
    """Lists what happens each time that the reader waits. When nothing is left, the run stops."""
    steps = []

    def wait():
        if not steps:
            raise Stopped
        steps.pop(0)()

    monkeypatch.setattr(growing, "wait_for_writer", wait)
    return steps


@pytest.fixture
def log(tmp_path, meanwhile):
    return Log(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("starts", [None, "^event"])
@pytest.mark.parametrize("seed", range(30))
def test_no_order_of_writes_rotations_and_restarts_loses_or_repeats_an_event(log, meanwhile, seed, starts):
    chance = random.Random(seed)
    written = []
    unwritten = ""

    def write():
        """Writes some events, and may stop within a line."""
        nonlocal unwritten
        for _ in range(chance.randint(1, 3)):
            tail = "\n  at é" * chance.randint(0, 2) if starts else ""
            written.append(f"event {len(written)} {'x' * chance.choice([0, 5, 900])}{tail}")
            unwritten += written[-1] + "\n"
        cut = chance.choice([len(unwritten), chance.randint(0, len(unwritten))])
        log.append(unwritten[:cut])
        unwritten = unwritten[cut:]

    def finish_writing():
        nonlocal unwritten
        log.append(unwritten)
        unwritten = ""

    def change():
        for _ in range(chance.randint(0, 4)):
            if chance.random() < 0.6:
                write()
            else:
                finish_writing()
                log.rotate(chance.choice(["rename", "copytruncate", "gzip", "copytruncate and gzip"]))

    mapping = Input(starts=starts)
    delivered = []
    for _ in range(8):
        meanwhile += [change] * chance.randint(0, 3)
        acknowledged = chance.choice([0, 1, 3, None])
        delivered += log.send(mapping, acknowledged)[:acknowledged]
        change()
    finish_writing()
    log.append("event end\n" if starts else "")
    delivered += log.send(mapping)

    first_lines = [1]
    for event in written:
        first_lines.append(first_lines[-1] + 1 + event.count("\n"))
    assert delivered == list(zip(first_lines, written, strict=False))


def test_a_half_written_line_waits_for_its_end(log):
    log.append("one\ntw")
    assert log.send() == [(1, "one")]
    log.append("o\n")
    assert log.send() == [(2, "two")]
    assert log.send() == []
    assert log.send(from_beginning=True) == [(1, "one"), (2, "two")]


def test_a_writer_may_go_on_in_the_renamed_file_until_it_opens_the_new_one(log, meanwhile):
    log.append("one\n")
    meanwhile += [lambda: log.rotate("rename"), lambda: log.append("two\n", log.rotated[0]), lambda: log.append("3\n")]
    assert log.send() == [(1, "one"), (2, "two"), (3, "3")]


@pytest.mark.parametrize("banner", ["", "the same words\n" * 200], ids=["other start", "same start"])
def test_a_file_replaced_under_its_inode_is_sent_whole_with_a_warning(log, caplog, banner):
    log.append(banner + "old\n")
    count = len(log.send())
    log.path.write_text(banner + "new\nlonger\n")
    assert log.send() == list(enumerate(log.path.read_text().splitlines(), count + 1))
    assert "truncated or replaced" in caplog.text


@pytest.mark.parametrize("is_running", [True, False])
def test_a_new_file_that_begins_as_the_old_one_did_is_told_from_it(log, meanwhile, is_running):
    def rotate():
        log.append("one\n")
        log.rotate("copytruncate")
        log.append("started\ntwo\n")

    log.append("started\n")
    meanwhile += [rotate] if is_running else []
    sent = log.send()
    if not is_running:
        rotate()
    assert sent + log.send() == [(1, "started"), (2, "one"), (3, "started"), (4, "two")]


def test_a_copy_that_lacks_lines_that_were_read_is_still_found(log):
    log.append("x" * 2000 + "\ntwo\nthree\n")
    log.send(acknowledged=1)
    log.rotate("copytruncate")
    os.truncate(log.rotated[0], 2005)
    log.append("four\n")
    assert [text for _, text in log.send()] == ["two", "four"]


def test_older_rotations_and_other_logs_are_left_alone(log):
    log.append("old\n")
    log.rotate("rename")
    assert log.send() == []
    log.append("one\n")
    log.rotate("rename")
    for name in ("app-2.log", "app.log.bak", "application.log.1"):
        log.append("other\n", log.path.with_name(name))
    log.append("two\n")
    assert log.send() == [(1, "one"), (2, "two")]


def test_rotations_may_put_a_date_before_the_suffix(log):
    assert log.send() == []
    log.append("one\n")
    log.send()
    for day in (1, 2):
        log.append(f"day {day}\n")
        log.path.rename(log.path.with_name(f"app-2026-01-0{day}.log"))
    log.append("today\n")
    assert log.send() == [(2, "day 1"), (3, "day 2"), (4, "today")]


def test_a_damaged_archive_is_an_error_and_the_log_goes_on(log):
    log.append("one\n")
    log.send()
    log.rotate("rename")
    log.append("".join(f"line {number}\n" for number in range(5000)))
    log.rotate("gzip")
    os.truncate(log.rotated[0], log.rotated[0].stat().st_size - 100)
    log.append("last\n")
    assert [text for _, text in log.send()][-2:] == ["invalid_text", "last"]


@pytest.mark.parametrize("header", ["", "id,state\n", "state,id\n"])
def test_a_table_keeps_its_header(tmp_path, meanwhile, header):
    log = Log(tmp_path, "rows.csv")
    log.append('id,state\n1,"a\nb"\n')
    assert len(log.send()) == 1
    log.append("2,c\n")
    log.rotate("copytruncate")
    log.append(header + ("d,3\n" if header.startswith("state") else "3,d\n"))
    assert [json.loads(text)["state"] for _, text in log.send()] == ["c", "d"]
    log.append("4,4\n")
    assert [json.loads(text) for _, text in log.send()] == [{"id": "4", "state": "4"}]


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("a.json", [b'[\n{"state":"a"},{"state":"b"},\n', b'{"state":"c"},\n']),
        ("a.log.gz", [gzip.compress(b"a\nb\n"), gzip.compress(b"c\n")]),
        ("a.log", ["a\nb\n".encode("utf-16"), "c\n".encode("utf-16-le")]),
    ],
    ids=["array", "gzip", "utf-16"],
)
def test_every_format_resumes(tmp_path, meanwhile, name, parts):
    log = Log(tmp_path, name)
    log.append(parts[0])
    log.send(acknowledged=1)
    log.append(parts[1])
    assert [number for number, _ in log.send()] == [2, 3]


def test_a_restart_never_begins_inside_an_event_that_was_too_large(log):
    log.append("1\n" + " at a\n" * 1500)
    assert log.send(Input(starts=r"^\d")) == [(1, "too_large")]
    log.append("2\n3\n")
    assert log.send(Input(starts=r"^\d")) == [(1, "too_large"), (1502, "2")]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: "", "damaged.*--from-beginning"),
        (lambda text: text[:-20], "damaged.*--from-beginning"),
        (lambda text: text.replace('"line":1', '"line":-1'), "damaged.*--from-beginning"),
        (lambda text: text.replace('"version":1', '"version":2'), "version 2"),
        (lambda text: text.replace('"topic":"topic"', '"topic":"other"'), "in the topic other"),
    ],
)
def test_a_position_file_that_cannot_be_used_says_why(log, damage, words):
    log.append("one\n")
    log.send()
    log.position_path.write_text(damage(log.position_path.read_text()))
    with pytest.raises(RiparianError, match=f"position.json: .*{words}"):
        log.send()
    assert log.send(from_beginning=True) == [(1, "one")]


def test_only_a_named_position_file_must_be_writable(log, monkeypatch, caplog):
    monkeypatch.setenv("XDG_STATE_HOME", str(log.path))
    log.append("one\n")
    log.position_path = None
    assert log.send() == [(1, "one")]
    assert caplog.text.count("can't be saved") == 1
    log.position_path = log.path / "position.json"
    with pytest.raises(RiparianError, match="can't be saved"):
        log.send()


def test_a_pipe_has_no_position():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        flags = ["--brokers", f"127.0.0.1:{unused.getsockname()[1]}", "--topic", "t", "--follow", "--from-beginning"]
        assert "not a pipe" in riparian("send", "-", *flags, input="", status=2).stderr


def test_progress_stops_before_a_record_that_the_broker_refused(tmp_path, monkeypatch):
    async def publish(topic, value, **_):
        acknowledgement = asyncio.get_running_loop().create_future()
        if value == b"3":
            acknowledgement.set_exception(KafkaError())
        else:
            acknowledgement.set_result(None)
        return acknowledgement

    monkeypatch.setattr(send.clients, "admin", lambda _: contextlib.nullcontext())
    producer = SimpleNamespace(send=publish)
    monkeypatch.setattr(send.clients, "producer", lambda *_, **__: contextlib.nullcontext(producer))
    monkeypatch.setattr(send.topics, "topic_config", lambda *_: asyncio.sleep(0))
    monkeypatch.setattr(send.topics, "ensure_topic", lambda *_: asyncio.sleep(0))
    monkeypatch.setattr(send.topics, "partition_count", lambda *_: asyncio.sleep(0, 1))
    (tmp_path / "a.log").write_text("1\n2\n3\n4\n")
    progress = []
    sender = send.Sender(Cluster("broker:9092"), "topic", Input(), True, progress.append)
    with pytest.raises(KafkaError):
        asyncio.run(sender.send(read_records(str(tmp_path / "a.log"), Input()), 1))
    assert progress[-1].id == "2"


def test_send_resumes_after_a_stop_a_kill_and_rotations(topics, tmp_path, task_file):
    log = Log(tmp_path)
    task_file.write_text(task_file.read_text() + "\n[input]\nstarts = '^event'\n")
    topics.create(topics.input)
    flags = ["--brokers", topics.brokers, "--topic", topics.input, "--task", task_file, "--follow"]

    def sent():
        return [(int(dict(m.headers)["riparian-id"]), m.value.decode()) for m in topics.messages(topics.input)]

    def send_until(text):
        environment = os.environ | {"XDG_STATE_HOME": str(tmp_path / "state")}
        process = ForkedPopen([*RIPARIAN, "send", log.path, *flags], env=environment)
        topics.workers.append(process)
        wait_until(lambda: text in dict(sent()).values())
        return process

    log.append("event a\n  at x\nevent b\n")
    process = send_until("event b")
    process.terminate()
    assert process.wait(30) == 0
    log.append("event c\n")
    log.rotate("rename")
    log.append("event d\n  at y\n")
    process = send_until("event d\n  at y")
    (position,) = (tmp_path / "state").rglob("[!.]*.json")
    wait_until(lambda: json.loads(position.read_text())["position"]["lines_before"] == 4)
    process.kill()
    process.wait()
    log.append("event e\n")
    log.rotate("copytruncate")
    log.append("event f\n")
    send_until("event f")
    assert sent() == [
        (1, "event a\n  at x"),
        (3, "event b"),
        (4, "event c"),
        (5, "event d\n  at y"),
        (7, "event e"),
        (8, "event f"),
    ]
