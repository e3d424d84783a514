"""Which changes to files cause a reload, on the real file system."""

import asyncio
import contextlib
import os
import shutil
import sys
from unittest.mock import Mock

import pytest

from riparian.stream_worker.service import watched_files
from riparian.stream_worker.service.reloading import TaskReloader
from riparian.stream_worker.service.watched_files import WatchedFiles
from support.server import Server, call
from support.tiny import write_task

PAUSE = 0.4  # Long enough for the watcher to settle and go back to waiting.


@pytest.fixture(autouse=True)
def only_notifications(monkeypatch):
    monkeypatch.setattr(watched_files, "_SETTLE_SECONDS", 0.1)
    monkeypatch.setattr(watched_files, "_RECHECK_MS", 600_000)


@contextlib.asynccontextmanager
async def reloading(file, after_read=lambda: None):
    """Yields a queue of what each reload reads from the file, which is None if it is missing."""
    contents = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def load(watched):
        watched.remember([str(file)])
        loop.call_soon_threadsafe(contents.put_nowait, file.read_text() if file.exists() else None)
        after_read()
        return Mock(loaded_tasks={})

    watching = asyncio.create_task(TaskReloader(load, Mock(), asyncio.Event()).watch())
    async with asyncio.timeout(30):
        await contents.get()
        await asyncio.sleep(PAUSE)
        yield contents
        watching.cancel()
        await asyncio.wait([watching])
    assert watching.cancelled()


@pytest.fixture
def file(tmp_path):
    (tmp_path / "task.toml").write_text("old")
    return tmp_path / "task.toml"


def save_by_rename(file, text):
    file.with_suffix(".tmp").write_text(text)
    file.with_suffix(".tmp").replace(file)


def publish_config_map(folder, version, text):
    """Updates a volume as the kubelet does: the visible link stays, and the `..data` link behind it is swapped."""
    (folder / f"..{version}").mkdir()
    (folder / f"..{version}" / "task.toml").write_text(text)
    (folder / "..data_tmp").symlink_to(f"..{version}")
    (folder / "..data_tmp").replace(folder / "..data")
    if version == 1:
        (folder / "task.toml").symlink_to("..data/task.toml")
    else:
        shutil.rmtree(folder / f"..{version - 1}")


def test_saves_by_rename_and_a_file_that_comes_back_are_noticed(file):
    async def main():
        async with reloading(file) as contents:
            for text in ("one", "two", None, "back"):
                if text is None:
                    file.unlink()
                else:
                    save_by_rename(file, text)
                assert await contents.get() == text
                await asyncio.sleep(PAUSE)

    asyncio.run(main())


def test_each_swap_of_a_config_map_is_noticed(tmp_path):
    async def main():
        publish_config_map(tmp_path, 1, "v1")
        async with reloading(tmp_path / "task.toml") as contents:
            for version in (2, 3):
                publish_config_map(tmp_path, version, f"v{version}")
                assert await contents.get() == f"v{version}"
                await asyncio.sleep(PAUSE)

    asyncio.run(main())


def test_a_change_during_a_load_causes_another(file):
    async def main():
        async with reloading(file, after_read=lambda: file.write_text("new")) as contents:
            assert await contents.get() == "new"

    asyncio.run(main())


def test_a_task_is_never_served_with_the_fit_of_its_successor(file):
    fit = file.with_suffix(".safetensors")
    fit.write_text("old")

    def load(watched):
        watched.remember([str(file)])
        task = file.read_text()
        if task == "old":  # It is fitted again at this moment.
            file.write_text("new")
            fit.write_text("new")
        watched.remember([str(fit)])
        return Mock(loaded_tasks={}, read=(task, fit.read_text()))

    assert TaskReloader(load, Mock(), asyncio.Event()).served.read == ("new", "new")


def test_a_file_is_not_read_while_it_is_being_written(file, monkeypatch):
    async def main():
        async with reloading(file) as contents:
            monkeypatch.setattr(watched_files, "_SETTLE_SECONDS", 0.5)
            with file.open("w") as writer:
                for _ in range(60):
                    writer.write("x")
                    writer.flush()
                    await asyncio.sleep(0.02)
            assert await contents.get() == "x" * 60

    asyncio.run(main())


def test_only_new_content_counts_even_beside_a_busy_log(file):
    async def write_log():
        while True:
            file.with_name("worker.log").write_text("a line")
            await asyncio.sleep(0.01)

    async def main():
        logging = asyncio.create_task(write_log())
        async with reloading(file) as contents:
            save_by_rename(file, "old")
            await asyncio.sleep(3 * PAUSE)
            save_by_rename(file, "new")
            assert await contents.get() == "new"
        logging.cancel()

    asyncio.run(main())


def test_a_file_in_a_folder_that_does_not_exist_yet_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(watched_files, "_RECHECK_MS", 100)
    file = tmp_path / "later" / "task.toml"

    async def main():
        watched = WatchedFiles()
        watched.remember([str(file)])
        waiting = asyncio.create_task(watched.wait_for_change())
        await asyncio.sleep(PAUSE)
        assert not waiting.done()
        file.parent.mkdir()
        file.write_text("new")
        await asyncio.wait_for(waiting, 30)

    asyncio.run(main())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_neighbour_whose_name_is_not_utf_8_does_not_stop_reloading(file, monkeypatch):
    monkeypatch.setattr(watched_files, "_RECHECK_MS", 100)

    async def main():
        async with reloading(file) as contents:
            for text in ("one", "two"):
                file.with_name(os.fsdecode(b"caf\xe9.txt")).write_text(text)
                await asyncio.sleep(PAUSE)
                save_by_rename(file, text)
                assert await asyncio.wait_for(contents.get(), 10) == text
                await asyncio.sleep(PAUSE)

    asyncio.run(main())


@pytest.mark.slow
def test_a_server_follows_its_task_and_a_newly_named_fitted_file(tmp_path, model):
    task = write_task(tmp_path / "task.toml", model)
    with Server(task) as server:
        write_task(task, model, 'fitted = "heads.safetensors"')
        server.wait_for("heads.safetensors: No such file")
        (tmp_path / "heads.safetensors").write_text("not tensors")
        server.wait_for("its fitted file is damaged")
        write_task(task, model, "version = 2")
        server.wait_for('"cause": "file change".*"version": 2')
        assert call(server.url, path="/v1/models")[1]["models"][0]["description"].startswith("Version 2 ")
        server.terminate()
        assert server.wait(30) == 0
