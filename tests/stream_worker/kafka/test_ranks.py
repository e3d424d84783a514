import os
import signal

from support.commands import followers_of, is_running, wait_until, write_lines
from support.kafka import assert_as_run_gives, events
from support.tiny import make_task, save_task


def test_a_dead_rank_stops_the_worker_with_nothing_lost(topics, tmp_path, hybrid_model):
    task = save_task(tmp_path / "task.toml", make_task(hybrid_model, window={"size": 3}))
    topics.send(path := write_lines(tmp_path / "events.jsonl", events(400)))

    def kill_a_rank(worker):
        (follower,) = followers_of(worker.pid)
        os.kill(follower, signal.SIGKILL)
        assert worker.wait(30) == 1
        assert "tensor-parallel rank 1 failed" in worker.log.read_text()
        assert not is_running(follower)

    busy = topics.start_worker(task, "--tensor-parallel", 2)
    wait_until(busy.decided)
    kill_a_rank(busy)
    assert len(topics.decisions()) < 400
    idle = topics.start_worker(task, "--tensor-parallel", 2)
    decisions = topics.decisions(count=400)
    kill_a_rank(idle)
    assert_as_run_gives(decisions, task, path)
