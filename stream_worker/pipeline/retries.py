"""Gets a result for every case of a step, whatever the engine does with it."""

import logging
import time
from collections.abc import Sequence

from riparian.engine.cascade.cascade import Case, Outcome, advance
from riparian.schemas.decision import Failure
from riparian.schemas.errors import EngineBroken

log = logging.getLogger(__name__)

_PAUSES = (0.05, 0.5)  # seconds, before a case that failed alone is tried again


def advance_with_retries(cases: Sequence[Case]) -> list[Case | Outcome]:
    """Halves a step that fails until one case is left, and tries that one three times.

    If the engine then can't run an empty prompt either, no event is to blame, and this raises EngineBroken.
    """
    for pause in (*_PAUSES, None):
        try:
            return advance(cases)
        except EngineBroken:
            raise
        except Exception as error:
            cause = _cause(error)
        log.warning("the engine failed on %d events: %s", len(cases), cause)
        if len(cases) > 1:
            middle = len(cases) // 2
            return advance_with_retries(cases[:middle]) + advance_with_retries(cases[middle:])
        if pause is not None:
            time.sleep(pause)
    try:
        cases[0].cascade.stages[cases[0].stage].engine.probe()
    except Exception as error:
        raise EngineBroken(f"the engine fails whatever it is given: {_cause(error)}") from None
    return [Failure("engine_failure", f"the engine fails on this event, and not on others: {cause}")]


def _cause(error: Exception) -> str:
    message = str(error).strip()[:200]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
