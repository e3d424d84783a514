"""Compares replayed decisions with the recorded ones, byte for byte, and explains the first that differs."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from riparian.replay.recording import migrations
from riparian.replay.recording.file import Recording
from riparian.replay.recording.played import Played
from riparian.replay.recording.player import Player
from riparian.schemas.counts import counted
from riparian.schemas.decision import Decision


def compared_fields(decision: Decision) -> dict[str, Any]:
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
    if decision.reasons:
        parts["reasons"] = decision.reasons
    if decision.facts:
        parts |= {"facts": decision.facts, "facts_cut_short": decision.facts_cut_short}
    return parts


def _differences(then: object, now: object, path: str = "") -> Iterator[tuple[str, str, str]]:
    if isinstance(then, dict) and isinstance(now, dict) and list(then) == list(now):
        for name in then:
            yield from _differences(then[name], now[name], f"{path}.{name}".lstrip("."))
    elif (texts := [msgspec.json.encode(value).decode() for value in (then, now)])[0] != texts[1]:
        yield path, texts[0][:200], texts[1][:200]


class ProofReport(msgspec.Struct, kw_only=True):
    """What a replay finds. Its JSON form is the output of `riparian replay --json`."""

    schema: int = 1
    summary: str
    agreed: int
    differed: int
    not_compared: int
    digest: str
    failures: list[str]


@dataclass
class Proof:
    """Counts the replayed decisions that agree with the recorded ones, and those that differ."""

    agreed: int = 0
    differed: int = 0
    not_compared: int = 0  # skipped under load, or failed by chance
    first_difference: str | None = None
    _sum: int = 0

    @property
    def digest(self) -> str:
        """A digest of the replayed answers and their positions, which doesn't depend on their order."""
        return f"{self._sum % 2**64:016x}"

    @property
    def summary(self) -> str:
        line = f"{counted(self.agreed, 'decision agrees', 'decisions agree')} byte for byte and "
        line += counted(self.differed, "differs", "differ")
        if self.not_compared:
            line += f"; not compared, as skipped or failed by chance: {self.not_compared:,}"
        return line

    def report(self, player: Player, recording: Recording) -> ProofReport:
        return ProofReport(
            summary=self.summary,
            agreed=self.agreed,
            differed=self.differed,
            not_compared=self.not_compared,
            digest=self.digest,
            failures=self.faults(player, recording),
        )

    def faults(self, player: Player, recording: Recording) -> list[str]:
        """Returns lines that say why the whole recording isn't proved. There are none if it is."""
        faults = []
        if self.first_difference:
            faults += f"first difference: {self.first_difference}".split("\n", 1)
        if player.undecided:
            faults.append(f"{counted(player.undecided, 'event has', 'events have')} no recorded decision")
        if recording.is_cut_off:
            faults.append(f"{recording.path} is cut off, and was replayed as far as it goes")
        if self.agreed + self.differed == 0:
            faults.append("nothing was compared")
        return faults

    def add(self, played: Played, player: Player) -> None:
        judged = played.comparable
        if not judged:
            self.not_compared += 1
            return
        decision = played.decision
        replayed = msgspec.json.encode(compared_fields(decision))
        self._sum += int.from_bytes(hashlib.sha256(b"%d %b" % (played.index, replayed)).digest()[:8])
        if judged[0].fingerprint != decision.fingerprint and _has_only_other_rules(played, player):
            judged = [replace(one, fingerprint=decision.fingerprint) for one in judged]
        wrong = next((one for one in judged if msgspec.json.encode(compared_fields(one)) != replayed), None)
        if wrong is None and _has_its_pixels(played):
            self.agreed += 1
        else:
            self.differed += 1
            self.first_difference = self.first_difference or _explained(wrong or judged[0], played, player)


def _has_only_other_rules(played: Played, player: Player) -> bool:
    """Returns whether another release gave the same task and model another fingerprint.

    Its decisions still agree wherever the corrected rule makes no difference.
    """
    return player.other_release(played) is not None and migrations.depend_on_the_release(player.changed_parts(played))


def _has_its_pixels(played: Played) -> bool:
    """Returns whether a frame decodes as it did. A recording that was made without the model doesn't say."""
    return played.entry.pixels in (None, played.frame_digest)


def _explained(recorded: Decision, played: Played, player: Player) -> str:
    then, now = (msgspec.to_builtins(compared_fields(decision)) for decision in (recorded, played.decision))
    blank = dict.fromkeys(then | now)
    then = blank | then | {"pixels": played.entry.pixels or played.frame_digest}
    now = blank | now | {"pixels": played.frame_digest}
    found = list(_differences(then, now))
    cause = _likely_cause(played, player, then, now, [path for path, _, _ in found])
    if (release := player.other_release(played)) is not None:
        cause += f". The release {release} made this decision, and CHANGELOG.md lists what was corrected since"
    path, was, is_now = next((one for one in found if "probabilities" in one[0] or "noul" in one[0]), found[0])
    return f"event {recorded.id} ({recorded.source}), {path}: recorded {was}, replayed {is_now}\nlikely cause: {cause}"


def _likely_cause(played: Played, player: Player, then: dict[str, Any], now: dict[str, Any], paths: list[str]) -> str:
    """Returns why the recorded and the replayed decision differ at these paths."""
    is_from_another_release = player.other_release(played) is not None
    changed = player.changed_parts(played)
    if changed and not _has_only_other_rules(played, player):
        return f"the fingerprint has changed, in its {' and its '.join(changed)}"
    if "mask" in changed:
        return "the mask's rules were corrected, and the fingerprint has changed with them"
    if not _has_its_pixels(played):
        return "the frame decodes to other pixels: it was changed, or the image library decodes it in another way"
    if is_from_another_release and then["status"] != now["status"]:
        return "the rules for which events are refused or skipped were corrected"
    if then["window"] != now["window"]:
        return "its window is another: an event of its key was added or lost, or the worker's windows began again"
    if then.get("facts") != now.get("facts"):
        return "its key's history is another: an event was changed, added or lost"
    if all(path.startswith("triggers") for path in paths):
        return "its key's triggers were in another state: an event was added or lost, or the worker's began again"
    if len(paths) == 1 and paths[0].startswith("answers") and not changed:
        return "only this number differs, under the same fingerprint, so probably the recorded decision was changed"
    if is_from_another_release:
        return "the task and the model are the same, so a rule for reading events was corrected, or one was changed"
    return "the fingerprint is the same, so probably this event was changed, or a context event in its window"
