"""One decision for each event, with the bytes of an unbroken run, whatever fails. `make chaos` is the long form."""

import os
import random
import signal
import time

from support.commands import wait_until, write_lines
from support.kafka import Topics, assert_as_run_gives, events
from support.tiny import write_task

FAULTS = int(os.environ.get("RIPARIAN_CHAOS_FAULTS", 4))
EVENTS_PER_FAULT = 250


def test_exactly_once_through_faults(kafka, tmp_path, model):
    pick = random.Random(os.environ.get("RIPARIAN_CHAOS_SEED", "0"))
    task = write_task(tmp_path / "task.toml", model, "window = { size = 3, hop = 2 }")
    everything = events(FAULTS * EVENTS_PER_FAULT, keys=37)

    def start():
        worker = topics.start_worker(task, "--max-batch-tokens", 1024, fault="slow=0.05")
        worker.wait_for("ready")
        return worker

    def kill(index):
        workers[index].kill()
        workers[index] = start()

    def freeze(index):
        workers[index].send_signal(signal.SIGSTOP)
        time.sleep(3 + pick.uniform(1, 3))  # past the group's time-out
        workers[index].send_signal(signal.SIGCONT)

    def join_and_leave(index):
        workers.append(start())
        workers.pop(index).stop()

    def restart_the_broker(_):
        kafka.kill()
        kafka.start()

    faults = [kill, freeze, join_and_leave, restart_the_broker] * (FAULTS // 4)
    pick.shuffle(faults)
    with Topics(kafka.brokers, tmp_path) as topics:
        topics.create(topics.input, 4)
        workers = [start(), start()]
        for number, fault in enumerate(faults):
            sent = (number + 1) * EVENTS_PER_FAULT
            part = write_lines(tmp_path / "part.jsonl", everything[sent - EVENTS_PER_FAULT : sent])
            before = sum(worker.decided() for worker in workers)
            topics.send(part)
            wait_until(lambda before=before: sum(worker.decided() for worker in workers) > before)
            time.sleep(pick.uniform(0, 0.2))
            print(f"{fault.__name__}, with {sent - sum(topics.committed().values())} events under way")
            fault(pick.randrange(2))
        wait_until(lambda: sum(topics.committed().values()) == len(everything))
        for worker in workers:
            worker.stop()
        decisions = topics.decisions(count=len(everything))
    assert_as_run_gives(decisions, task, write_lines(tmp_path / "all.jsonl", everything))
