"""An escalating task on real Apache Kafka."""

from support.commands import riparian, wait_until, write_lines
from support.kafka import assert_as_run_gives, events
from support.tiny import save_task
from support.two_stages import half_escalating


def test_a_worker_that_is_killed_amid_escalations_loses_and_changes_no_answer(topics, tmp_path, encoder, model):
    given = events(60, keys=5)
    task = save_task(tmp_path / "task.toml", half_escalating(encoder, model, given, window={"size": 3}))
    topics.send(write_lines(tmp_path / "before.jsonl", given[:27]))
    killed = topics.start_worker(task, fault="slow=0.3")
    wait_until(lambda: killed.decided() == 27)
    topics.decisions(count=27)
    topics.send(write_lines(tmp_path / "after.jsonl", given[27:]))
    wait_until(lambda: killed.metrics()["riparian_escalated_queued_tokens"] > 0)
    killed.kill()
    successor = topics.start_worker(task)
    decisions = topics.decisions(count=60)
    metrics = successor.metrics()
    assert sum(count for name, count in metrics.items() if name.startswith("riparian_escalated_answers_total")) > 0
    successor.stop()
    assert len(topics.decisions()) == 60

    assert_as_run_gives(decisions, task, write_lines(tmp_path / "events.jsonl", given))
    on_restored_windows = [decision for decision in decisions if 27 <= int(decision["id"]) < 37]
    assert {"escalated" in decision["answers"]["intent"] for decision in on_restored_windows} == {True, False}

    route = ["--brokers", topics.brokers, "--input", topics.input, "--output", topics.output]
    riparian("record", task, *route, "-o", tmp_path / "stream.rec")
    assert (tmp_path / "stream.rec").stat().st_mode & 0o777 == 0o600
    assert riparian("replay", tmp_path / "stream.rec").stdout == "60 decisions agree byte for byte and 0 differ\n"
