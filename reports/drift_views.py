"""Shows a question's answers to some events beside those that its fit saw."""

from collections.abc import Iterator

from riparian.learning.evaluate.drift import FEWEST_EVENTS, Drift
from riparian.reports.tables import ReportTable, number
from riparian.schemas.questions import NONE

_MOST_OPTIONS = 8


def tables(question: str, drift: Drift) -> Iterator[ReportTable]:
    now, fitted = drift.now, drift.fitted
    then = {} if fitted is None else fitted.shares
    moves = {name: abs(now.shares.get(name, 0) - then.get(name, 0)) for name in then | now.shares}
    names = sorted(moves, key=lambda name: (name != NONE, -moves[name]))[:_MOST_OPTIONS]
    rows = [[name, f"{now.shares.get(name, 0):.0%}", f"{then.get(name, 0):.0%}"] for name in names]
    rows.append(["sureness", number(now.sureness, ".2f"), number(fitted.sureness if fitted else None, ".2f")])
    headings = ["answer", f"of {now.events:,} events"]
    if fitted is None:
        yield ReportTable(f"{question}: answers", headings, [row[:-1] for row in rows])
    else:
        title = f"{question}: {'drift' if drift.findings else 'no drift'} since the fit"
        if now.events < FEWEST_EVENTS:
            title = f"{question}: telling drift takes {FEWEST_EVENTS} events"
        yield ReportTable(title, [*headings, f"of {fitted.events:,} at the fit"], rows)
    if drift.misfits:
        rows = [[one.id, f"{one.probability:.2f} {one.answer}", one.event] for one in drift.misfits]
        kind = "fit no option" if drift.misfits[0].answer == NONE else "it is least sure of"
        yield ReportTable(f"{question}: events that {kind}", ["id", "answer", "event"], rows, lists_events=True)


def warning(question: str, drift: Drift) -> str:
    return f"{question}: the events have changed: {'; '.join(drift.findings)}. Label some of them, and fit again."
