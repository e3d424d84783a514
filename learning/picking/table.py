"""Writes picked events as a table for a spreadsheet, with an empty column for each question's labels."""

import csv
import io
from collections.abc import Mapping, Sequence

from riparian.learning.labels.picked_files import STATE_COLUMN, cell_of, id_cell
from riparian.learning.picking.choice import Pick
from riparian.learning.picking.pool import Candidate, Pool
from riparian.schemas.event import PICKED
from riparian.schemas.task import Task


def table_of(task: Task, pool: Pool, picks: Sequence[Pick], thumbnails: Mapping[int, str], delimiter: str) -> bytes:
    """`thumbnails` has the path of each frame's picture, by its row in the pool."""
    shown = [_shown(pool.candidates[pick.row], thumbnails.get(pick.row)) for pick in picks]
    labels = [f"labels.{question}" for question in task.questions]
    columns = ["id", *labels, *dict.fromkeys(column for cells in shown for column in cells), PICKED]
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, delimiter=delimiter)
    writer.writeheader()
    for pick, cells in zip(picks, shown, strict=True):
        writer.writerow({"id": id_cell(pool.candidates[pick.row].event.id or ""), **cells, PICKED: pick.reason})
    # Without a byte order mark, Excel would read what isn't ASCII in the machine's code page.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")


def _shown(candidate: Candidate, thumbnail: str | None) -> dict[str, str]:
    example, event, _, earlier = candidate
    values: dict[str, object] = {} if thumbnail is None else {"thumbnail": thumbnail}
    if isinstance(event.state, dict):
        values |= {f"{STATE_COLUMN}.{name}": value for name, value in event.state.items()}
    elif event.state is not None:
        values[STATE_COLUMN] = event.state
    values |= {f"facts.{name}": value for name, value in (example.facts or {}).items()}
    if earlier:
        values["earlier"] = "\n".join(earlier)
    return {column: cell_of(value) for column, value in values.items()}
