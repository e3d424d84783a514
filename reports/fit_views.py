"""Shows how well each fitted question did on held-out examples, as tables and remarks."""

from collections.abc import Iterator, Sequence

import numpy as np

from riparian.learning import statistics
from riparian.learning.arrays import Indexes, Reals
from riparian.learning.evaluate.metrics import none_metrics, option_metrics
from riparian.learning.fit.cross_validation import FEWEST_FOR_FORWARD, QuestionLabels
from riparian.learning.fit.doubts import DoubtfulLabel
from riparian.learning.fit.methods.blend import BlendFit
from riparian.learning.fit.methods.candidate import Candidate
from riparian.learning.fit.question_fit import QuestionFit
from riparian.learning.fit.tuning.verdict import TuningVerdict
from riparian.learning.statistics import log_loss
from riparian.reports.evaluation_views import options_table
from riparian.reports.tables import ReportTable, number
from riparian.schemas.counts import counted
from riparian.schemas.questions import NONE

_TELLING_MISTAKES = 5
_TELLING_EXAMPLES = 10
_NAMED_OPTIONS = 5
_SHOWN_DOUBTS = 15
_MODELS = ("first model: ", "second model: ")


def tables(question: str, fit: QuestionFit, is_model_labelled: bool) -> Iterator[ReportTable]:
    """Yields how each read-out did beside the majority baseline, and then the chosen one's figures for each option."""
    probabilities, truth = fit.tested()
    shares = np.bincount(truth, minlength=len(fit.options)) / len(truth)
    rows = [["always the commonest answer", *_figures(np.tile(shares, (len(truth), 1)), truth), ""]]
    for name, candidate, mark in _candidates(fit):
        rows.append([name, *_figures(*fit.tested(candidate)), mark])

    method = "tested on later events" if fit.labels.method == "forward" else "cross-validated"
    title = f"{question}, {method}, model-labelled" if is_model_labelled else f"{question}, {method}"
    yield ReportTable(title, ["read-out", "events", "accuracy", "log loss", "calibration error", ""], rows)
    yield options_table(question, option_metrics(fit.options, probabilities, truth))


def doubts(question: str, doubtful: Sequence[DoubtfulLabel]) -> Iterator[ReportTable]:
    if doubtful:
        rows = [
            [one.example.id, one.label, f"{one.probability:.2f} {one.answer}", one.example.text] for one in doubtful
        ]
        count = f"{len(rows)}" if len(rows) <= _SHOWN_DOUBTS else f"{_SHOWN_DOUBTS} of {len(rows):,}"
        headings = ["id", "label", "answer", "event"]
        yield ReportTable(
            f"{question}: labels that look wrong: {count}", headings, rows[:_SHOWN_DOUBTS], lists_events=True
        )


def _candidates(fit: QuestionFit) -> Iterator[tuple[str, Candidate, str]]:
    """Yields each candidate with its name, and a word that says whether it was chosen."""
    model_mark = "chosen"
    if fit.chosen_trees is not None and fit.chosen_trees.trees is not None:
        model_mark = "read by the trees" if fit.chosen_trees.trees.reads_model else ""
    prefixes = _MODELS if len(fit.selections) > 1 else ("",)
    for prefix, selection in zip(prefixes, fit.selections, strict=True):
        for candidate in selection.candidates:
            yield prefix + candidate.name, candidate, model_mark if candidate is selection.chosen else ""
    if fit.blend_fit is not None:
        yield fit.models.name, fit.models, ""
    for candidate in fit.trees:
        yield candidate.name, candidate, "chosen" if candidate is fit.chosen_trees else ""


def _figures(held_out: Reals, truth: Indexes) -> list[str]:
    accuracy = (held_out.argmax(1) == truth).mean()
    figures = (accuracy, log_loss(held_out, truth), statistics.calibration_error(held_out, truth))
    return [f"{len(truth):,}", *(number(figure, ".4f") for figure in figures)]


def remarks(fit: QuestionFit) -> Iterator[str]:
    """Yields sentences on what the tables can't show: how far to believe them, and what follows from them."""
    if fit.corrected:
        yield (
            f"{counted(fit.corrected, 'event has', 'events have')} a correction, and it counts: "
            "a label that the present fit was not given, or else the later one"
        )
    yield from _on_the_examples(fit.labels)
    yield from _on_the_winner(fit)
    yield from _on_the_none_check(fit)
    if fit.unseen:
        unseen = _named(fit.unseen)
        if fit.selections[0].reads_descriptions and fit.chosen_trees is None:
            yield f"no label is {unseen}, so that is told by its description alone"
        else:
            yield f"no label is {unseen}, so that will hardly be answered"

    probabilities, truth = fit.tested()
    counts = np.bincount(truth, minlength=len(fit.options))
    scarce = [
        f"{name} ({count})"
        for name, count in zip(fit.options, counts, strict=True)
        if count < _TELLING_EXAMPLES and name not in fit.unseen
    ]
    if scarce:
        yield f"it can't tell how well it finds {_named(scarce)}: too few different examples were tested"
    if not statistics.beats_majority(probabilities, truth):
        yield _no_better(fit.options, probabilities, truth)
    if fit.blend_fit is not None:
        yield worth_of_escalating(fit.blend_fit, fit.below, fit.labels)


def _on_the_winner(fit: QuestionFit) -> Iterator[str]:
    """Says by how much an addition to an encoder's head won."""
    chosen, simple = fit.selections[0].chosen, fit.selections[0].simplest_head
    if simple is not None:
        (accuracy, loss), (simple_accuracy, simple_loss) = (_figures(*fit.tested(one))[1:3] for one in (chosen, simple))
        yield (
            f"{chosen.name} won, with an accuracy of {accuracy} and a log loss of {loss}. "
            f"The vector alone had {simple_accuracy} and {simple_loss}"
        )
    losses = {one.name: log_loss(*fit.tested(one)) for one in (*fit.selections[0].candidates, chosen)}
    if " + " in (least := min(losses, key=losses.__getitem__)) and losses[least] < losses[chosen.name]:
        yield f"{least} has a lower log loss, but wasn't chosen, since chance could explain its gain"


def on_tuning(verdict: TuningVerdict) -> Iterator[str]:
    for question, (events, plain, tuned) in verdict.questions.items():
        yield (
            f"{question}: on {events:,} events that it never saw, tuning took the accuracy from {plain.accuracy:.3f} "
            f"to {tuned.accuracy:.3f}, and the log loss from {plain.log_loss:.3f} to {tuned.log_loss:.3f}"
        )
    if not verdict.has_paid:
        yield "tuning didn't pay, so this is the plain fit. It must lower the log loss by more than chance would"


def _on_the_none_check(fit: QuestionFit) -> Iterator[str]:
    if fit.none is not None:
        probabilities, truth, _ = fit.published()
        found = none_metrics(probabilities, truth)
        remark = (
            f"the none check turned away {found.turned_away:,} of {found.real:,} held-out events that fit an option"
        )
        if found.off_topic:
            yield f"{remark}, and caught {found.caught:,} of the {found.off_topic:,} that fit none"
        else:
            advice = f". Label some that it misses as {NONE}, and it will catch more of their kind"
            yield remark if fit.none_fit is None else remark + advice
    elif fit.labels.off_topic.rows:
        yield f"it has no none check, so the events that are labelled {NONE} will get an option too"
    elif fit.none_fit is not None and not fit.none_fit.check.is_default and len(fit.options) > 2:
        reason = "its facts decide too" if fit.chosen_trees is not None else "its options seem to cover everything"
        yield f"it has no none check, since {reason}. none_check = true turns one on"


def _named(names: list[str]) -> str:
    shown = ", ".join(names[:_NAMED_OPTIONS])
    return shown if len(names) <= _NAMED_OPTIONS else f"{shown} and {len(names) - _NAMED_OPTIONS} more"


def _on_the_examples(labels: QuestionLabels) -> Iterator[str]:
    if not labels.is_tested_fairly:
        yield "every tested label was picked for what it is, so these figures say little, and nothing can be promised"
    elif labels.picked:
        picked = f"{len(labels.picked):,} of the labels with an option"
        yield f"{picked} weren't drawn at random, so only the others count above"
    if labels.tuned_on:
        yield f"the model was tuned on {len(labels.tuned_on):,} of the events, so only the others are counted above"
    if labels.copies:
        remark = f"equal events count once, which leaves {len(labels.rows):,} of {len(labels.rows) + labels.copies:,}"
        if labels.disagreeing:
            remark += (
                f". In one file, the first one's label counts, and {labels.disagreeing:,} of the copies have another"
            )
        yield remark
    reasons = {
        "too few for forward": f"there are under {FEWEST_FOR_FORWARD} different ones",
        "sorted by label": "they are sorted by label",
    }
    if labels.method in reasons:
        yield (
            f"the events have times or keys, but {reasons[labels.method]}, so they were shuffled for testing. "
            "That flatters a stream: check with `riparian eval` on later events."
        )


def _no_better(options: list[str], probabilities: Reals, truth: Indexes) -> str:
    commonest = int(np.bincount(truth).argmax())
    is_ahead = (probabilities.argmax(1) == truth).sum() > (truth == commonest).sum()
    remark = f'it is {"not clearly" if is_ahead else "no"} better than always answering "{options[commonest]}"'
    ranked = [
        name
        for option, name in enumerate(options)
        if option != commonest and statistics.beats_chance(probabilities[:, option], truth == option)
    ]
    if ranked:
        remark += f". It does rank {_named(ranked)} better than chance, which a trigger with a low threshold can use"
    return remark


def worth_of_escalating(blend_fit: BlendFit, below: float, labels: QuestionLabels) -> str:
    is_tested = np.isin(blend_fit.rows, labels.tested)
    is_escalated = blend_fit.is_escalated(below)[is_tested]
    if not is_escalated.any():
        return f"no held-out answer is under {below:.4g}, so little will escalate. --escalate-share picks a threshold."
    truth = labels.truth[blend_fit.rows[is_tested]]
    was_right = blend_fit.first[is_tested].argmax(1) == truth
    is_right = blend_fit.final(below)[is_tested].argmax(1) == truth
    fixed = int((is_right & ~was_right).sum())
    broken = int((was_right & ~is_right).sum())
    found = f"escalating {is_escalated.mean():.0%} of {len(truth):,} held-out answers fixed {fixed} and broke {broken}"
    if fixed > broken:
        return found
    if int((is_escalated & ~was_right).sum()) < _TELLING_MISTAKES:
        return f"{found}. The first model made too few mistakes to show that it pays: check with `riparian eval`."
    return f"{found}, so it doesn't pay. Without [escalate] the task is faster, and as good on these labels."
