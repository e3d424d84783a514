"""A real worker's metrics raise the alert on drift when its stream changes, and only then."""

from support import bank, tiny
from support.alerts import assert_alerts
from support.commands import wait_until, write_lines
from support.fitting import command


def test_a_stream_that_turns_to_other_things_raises_the_alert_and_an_unchanged_one_does_not(topics, tmp_path):
    task, fitted = tiny.save_task(tmp_path / "task.toml", bank.task()), tmp_path / "fitted.toml"
    command("fit", task, write_lines(tmp_path / "train.jsonl", bank.labelled()), "-o", fitted)
    topics.create(topics.input)
    worker = topics.start_worker(fitted)

    def metrics_after(texts, total):
        topics.send(write_lines(tmp_path / "events.jsonl", [{"state": text} for text in texts]))
        wait_until(lambda: worker.decided() == total)
        return worker.metrics()

    unchanged = metrics_after(bank.tickets(500), 500)
    assert unchanged['riparian_recent_sureness{question="intent",task="tiny",version="2"}'] > 0.9
    assert_alerts(unchanged, "RiparianDrift", [], tmp_path)
    changed = metrics_after(bank.home_requests(500), 1000)
    assert_alerts(changed, "RiparianDrift", [{"task": "tiny", "version": "2", "question": "intent"}], tmp_path)
