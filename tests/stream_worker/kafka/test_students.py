"""A real worker takes up a student without a restart, and has its teacher check it."""

from riparian import Task
from support import students
from support.alerts import assert_alerts
from support.commands import json_lines, riparian, wait_until, write_lines


def test_a_running_worker_takes_up_a_student_gives_the_bits_of_a_run_and_checks_it(topics, taught, tmp_path):
    Task.load(taught / "teacher.toml").save(task := tmp_path / "task.toml")
    events = [{"id": number, "state": text} for number, text in enumerate(students.texts(1010, seed=5))]
    topics.create(topics.input)
    worker = topics.start_worker(task)
    topics.send(write_lines(tmp_path / "first.jsonl", events[:10]))
    wait_until(lambda: worker.decided() == 10)
    Task.load(taught / "fast.toml").save(task)
    worker.wait_for("version 3")
    topics.send(later := write_lines(tmp_path / "later.jsonl", events[10:]))

    def counted(name, outcome):
        return worker.metrics()[f'riparian_student_{name}_total{{outcome="{outcome}",task="tiny",version="3"}}']

    wait_until(lambda: counted("events", "answered") + counted("events", "handed_on") == 1000)
    wait_until(lambda: counted("checks", "agreed"))
    answered = counted("events", "answered")
    decisions = topics.finish(worker, 1010)[10:]
    expected = json_lines(riparian("run", task, later).stdout)
    assert [(one["answers"], one["fingerprint"]) for one in decisions] == [
        (one["answers"], one["fingerprint"]) for one in expected
    ]
    assert answered == sum("student" in one["answers"]["upset"] for one in decisions) > 0

    route = ["--brokers", topics.brokers, "--input", topics.input, "--output", topics.output]
    riparian("record", *route, "-o", tmp_path / "all.rec")
    assert riparian("replay", tmp_path / "all.rec").stdout.startswith("1,010 decisions agree")


def test_the_alert_goes_by_the_share_of_all_events_that_differ(tmp_path):
    def metrics(answered, differed, checks=100):
        growth = {
            'events_total{outcome="answered",': answered,
            'events_total{outcome="handed_on",': 100 - answered,
            'checks_total{outcome="differed",': differed,
            'checks_total{outcome="agreed",': checks - differed,
        }
        series = {f'riparian_student_{name}task="t",version="1"}}': f"0+{step}" for name, step in growth.items()}
        return series | {'riparian_student_promised_agreement{task="t",version="1"}': 0.98}

    assert_alerts(
        metrics(answered=90, differed=4), "RiparianStudentDisagrees", [{"task": "t", "version": "1"}], tmp_path
    )
    assert_alerts(metrics(answered=50, differed=4), "RiparianStudentDisagrees", [], tmp_path)
    assert_alerts(metrics(answered=90, differed=0.1, checks=1), "RiparianStudentDisagrees", [], tmp_path)
