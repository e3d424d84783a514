"""Draws a fair sample of an input's events, each with its window and facts as a run of the task would see them."""

from collections.abc import Iterable, Sequence
from functools import partial

from riparian.engine.scoring.prompt import EventPrompt
from riparian.learning import progress
from riparian.learning.labels.batches import record_batches
from riparian.learning.labels.examples import Example, Examples, example_of
from riparian.learning.labels.reservoir import Reservoir
from riparian.stream_worker.events.items import each_item
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.intake import Intake
from riparian.stream_worker.state.stream_state import StreamState


def sample_events(prompts: Sequence[EventPrompt], name: str, records: Iterable[Record], size: int) -> Examples:
    """Returns the events as unlabelled, whatever labels they have. Those that can't be judged are passed over."""
    intake, state = Intake(prompts, shares_segments=True), StreamState()
    reservoir: Reservoir[Example] = Reservoir(size)
    with progress.step(f"reading {name}") as reading:
        for some_records in record_batches(each_item(records, intake.reader.mapping)):
            batch = intake.admit(some_records, state)
            for row in batch.judged_rows():
                if not batch.records[row].is_context:
                    facts = batch.facts[row].values if row in batch.facts else None
                    reservoir.offer(partial(example_of, batch.events[row], batch.windows[row], facts))
                    reading.done += 1
    return Examples(name, [], reading.done, [], sample=reservoir.items())
