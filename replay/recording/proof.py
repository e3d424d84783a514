"""Holds replayed decisions against the recorded ones, byte for byte, and explains the first that differs."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from riparian.engine.scoring.fingerprint import LATER_RULES
from riparian.replay.recording import corrections
from riparian.replay.recording.file import Recording
from riparian.replay.recording.player import Played, Player
from riparian.schemas.decision import Decision

_CORRECTED = "if an earlier release made this decision, a correction since then"
_RULE_PARTS = {"task", "mask", *LATER_RULES}  # of the fingerprint, which another release may have given other values


def essence(decision: Decision) -> dict[str, Any]:
    """Returns the parts of a decision that the same fingerprint and the same events must give again."""
    parts: dict[str, Any] = {
        "id": decision.id,
        "key": decision.key,
        "status": decision.status,
        "error": decision.error and decision.error.code,
        "answers": decision.answers,
        "window": decision.window,
        "input_tokens": decision.usage.input_tokens,
        "fingerprint": decision.fingerprint,
    }
    if decision.triggers or decision.fields:
        parts |= {"triggers": decision.triggers, "fields": decision.fields}
    if decision.facts:
        parts |= {"facts": decision.facts, "facts_cut_short": decision.facts_cut_short}
    return parts


def _differences(then: object, now: object, place: str = "") -> Iterator[tuple[str, str, str]]:
    if isinstance(then, dict) and isinstance(now, dict) and list(then) == list(now):
        for name in then:
            yield from _differences(then[name], now[name], f"{place}.{name}".lstrip("."))
    elif (texts := [msgspec.json.encode(value).decode() for value in (then, now)])[0] != texts[1]:
        yield place, texts[0][:200], texts[1][:200]


@dataclass
class Proof:
    """Counts the replayed decisions that agree with the recorded ones, and those that differ."""

    agreed: int = 0
    differed: int = 0
    apart: int = 0  # skipped under load, or failed by chance
    first_difference: str | None = None
    _sum: int = 0

    @property
    def digest(self) -> str:
        """A digest of the replayed answers and their places, which doesn't depend on their order."""
        return f"{self._sum % 2**64:016x}"

    @property
    def summary(self) -> str:
        line = f"{self.agreed:,} decisions agree byte for byte and {self.differed:,} differ"
        if self.apart:
            line += f"; {self.apart:,} were skipped or had failed by chance, and are not compared"
        return line

    def faults(self, player: Player, recording: Recording) -> list[str]:
        """Returns lines that say why the whole recording isn't proved. There are none if it is."""
        faults = []
        if self.first_difference:
            faults += f"first difference: {self.first_difference}".split("\n", 1)
        if player.undecided:
            faults.append(f"{player.undecided:,} events have no recorded decision")
        if recording.is_cut_off:
            faults.append(f"{recording.path} is cut off, and was replayed as far as it goes")
        if self.agreed + self.differed == 0:
            faults.append("nothing was compared")
        return faults

    def add(self, played: Played, player: Player) -> None:
        judged = played.comparable
        if not judged:
            self.apart += 1
            return
        decision = played.job.decided()
        replayed = msgspec.json.encode(essence(decision))
        self._sum += int.from_bytes(hashlib.sha256(b"%d %b" % (played.index, replayed)).digest()[:8])
        if judged[0].fingerprint != decision.fingerprint and _has_only_other_rules(played, player):
            judged = [replace(one, fingerprint=decision.fingerprint) for one in judged]
        wrong = next((one for one in judged if msgspec.json.encode(essence(one)) != replayed), None)
        if wrong is None and _has_its_pixels(played):
            self.agreed += 1
        else:
            self.differed += 1
            self.first_difference = self.first_difference or _explained(wrong or judged[0], played, player)


def _has_only_other_rules(played: Played, player: Player) -> bool:
    """Returns whether another release gave the same task and model another fingerprint.

    Its decisions still agree wherever the corrected rule makes no difference.
    """
    return player.other_release(played) is not None and {*player.changed_parts(played)} <= _RULE_PARTS


def _has_its_pixels(played: Played) -> bool:
    """Returns whether a frame decodes as it did. A recording that was made without the model doesn't say."""
    return played.entry.pixels in (None, played.job.frame_digest)


def _explained(recorded: Decision, played: Played, player: Player) -> str:
    then, now = (msgspec.to_builtins(essence(decision)) for decision in (recorded, played.job.decided()))
    blank = dict.fromkeys(then | now)
    then = blank | then | {"pixels": played.entry.pixels or played.job.frame_digest}
    now = blank | now | {"pixels": played.job.frame_digest}
    found = list(_differences(then, now))
    release = player.other_release(played)
    changed = player.changed_parts(played)
    rereads = any(part in LATER_RULES for part in changed)
    if release is not None and [part for part in changed if part not in LATER_RULES] == ["mask"]:
        cause = "the mask's rules were corrected, and the fingerprint has changed with them"
        if rereads:
            cause += f", and {corrections.READING}"
    elif changed and not _has_only_other_rules(played, player):
        cause = f"the fingerprint has changed, in its {' and its '.join(changed)}"
        if {*changed} <= {"config", "prompt"}:
            cause += f". The model's files were changed, or, {_CORRECTED}: {corrections.DOWNLOAD}"
    elif not _has_its_pixels(played):
        cause = "the frame decodes to other pixels: it was changed, or the image library decodes it in another way"
    elif played.correction is not None and release is not None:
        cause = f"{_CORRECTED}: {played.correction}"
    elif release is not None and then["status"] != now["status"]:
        cause = "the rules for which events are refused or skipped were corrected"
    elif then["window"] != now["window"]:
        cause = "its window is another: an event of its key was added or lost, or the worker's windows began again"
    elif then.get("facts") != now.get("facts"):
        cause = "its key's history is another: an event was changed, added or lost"
    elif all(place.startswith("triggers") for place, _, _ in found):
        cause = "its key's triggers were in another state: an event was added or lost, or the worker's began again"
    elif rereads:
        cause = f"{_CORRECTED}: {corrections.READING}"
    elif len(found) == 1 and found[0][0].startswith("answers"):
        cause = "only this number differs, under the same fingerprint, so probably the recorded decision was changed"
    else:
        cause = "the fingerprint is the same, so probably this event was changed, or a context event in its window"
    if release is not None:
        cause += f". The release {release} made this decision, and CHANGELOG.md lists what was corrected since"
    place, was, is_now = next((one for one in found if "probabilities" in one[0] or "noul" in one[0]), found[0])
    return f"event {recorded.id} ({recorded.source}), {place}: recorded {was}, replayed {is_now}\nlikely cause: {cause}"
