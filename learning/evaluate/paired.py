"""Says which side of a comparison is better on labelled events, by McNemar's exact test."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from scipy.stats import binomtest

from riparian.learning import statistics
from riparian.learning.labels.label_file import LabelFile, joining_id, label_file_of, label_rows
from riparian.learning.labels.label_reader import option_index
from riparian.learning.labels.picked_files import is_unfair
from riparian.replay.compare.comparison import Comparison
from riparian.replay.compare.report import AccuracyReport
from riparian.schemas.decision import Answer, ChoiceAnswer, Decision, NoulAnswer, likeliest
from riparian.schemas.errors import RiparianError
from riparian.schemas.event import PICKED
from riparian.schemas.questions import label_names
from riparian.schemas.task import Choice, Input, Noul, Question, Score

_EXAMPLES = 10
_SIGNIFICANCE = 0.05


def accuracies(comparison: Comparison, label_paths: Sequence[str], mapping: Input) -> dict[str, AccuracyReport]:
    """Measures both sides by the files of labels, or else by the labels that the recorded events have themselves."""
    if not label_paths and not comparison.has_labels:
        return {}
    questions, hidden = _questions(one for _, *both in comparison.pairs() for one in both)
    files = [_read(path, questions, hidden, mapping) for path in label_paths]
    reports: defaultdict[str, AccuracyReport] = defaultdict(AccuracyReport)
    for row, a, b in comparison.pairs():
        if a.status == "skipped":
            continue
        if files:
            labels, is_picked = _of_files(files, joining_id(a.id))
        else:
            written = comparison.labels_of(row)
            labels, is_picked = dict(_own_labels(written, questions)), is_unfair(written.get(PICKED))
        for name, option in labels.items():
            if is_picked:
                reports[name].picked += 1
            else:
                _tally(reports[name], a, b, name, label_names(questions[name])[option])
    if files and not any(report.labelled for report in reports.values()):
        cause = "was drawn at random" if reports else "has the id of an event on both sides"
        raise RiparianError(f"no label of {', '.join(label_paths)} {cause}, so the sides can't be measured")
    return {name: _with_test(report) for name, report in reports.items() if report.labelled}


def _questions(decisions: Iterable[Decision]) -> tuple[dict[str, Question], set[str]]:
    """Returns the questions as far as their answers show them, and the names of those that show only some options."""
    options: defaultdict[str, dict[str, str | None]] = defaultdict(dict)
    samples: dict[str, Answer] = {}
    hidden = set()
    for decision in decisions:
        for name, answer in (decision.answers or {}).items():
            samples[name] = answer
            if isinstance(answer, ChoiceAnswer):
                options[name] |= dict.fromkeys(answer.probabilities or [answer.choice])
                if not answer.probabilities:
                    hidden.add(name)
    questions: dict[str, Question] = {}
    for name, answer in samples.items():
        if isinstance(answer, ChoiceAnswer):
            questions[name] = Choice(instructions=name, criteria=options[name])
        elif isinstance(answer, NoulAnswer):
            questions[name] = Noul(instructions=name)
        else:
            questions[name] = Score(instructions=name, criteria=list(answer.legend.values()))
    return questions, hidden


def _read(path: str, questions: dict[str, Question], hidden: set[str], mapping: Input) -> LabelFile:
    """A label that neither side ever answered is added to the options of a question that doesn't list them."""
    rows = list(label_rows(path, questions, mapping))
    for name in hidden:
        for label in (row.written.get(name) for row in rows):
            if not _is_known(label, questions[name]):
                questions[name] = Choice(instructions=name, criteria=[*questions[name].options, str(label).strip()])
    return label_file_of(path, rows, questions)


def _is_known(label: object, question: Question) -> bool:
    try:
        option_index(label, question)
    except ValueError:
        return False
    return True


def _of_files(files: Sequence[LabelFile], event_id: str) -> tuple[dict[str, int], bool]:
    labels = {name: option for file in files for name, option in file.by_id.get(event_id, {}).items()}
    return labels, all(event_id in file.picked for file in files if event_id in file.by_id)


def _own_labels(written: Mapping[str, object], questions: Mapping[str, Question]) -> Iterator[tuple[str, int]]:
    """Nobody asked for these labels, so one that can't be read is passed over."""
    for name, label in written.items():
        is_known = name in questions and _is_known(label, questions[name])
        if is_known and (option := option_index(label, questions[name])) is not None:
            yield name, option


def _tally(report: AccuracyReport, a: Decision, b: Decision, question: str, label: str) -> None:
    """A side that has no answer is wrong."""
    in_a, in_b = (
        question in (one.answers or {}) and likeliest((one.answers or {})[question])[0] == label for one in (a, b)
    )
    report.labelled += 1
    report.right_in_a += in_a
    report.right_in_b += in_b
    if in_b and not in_a:
        report.fixed += 1
        report.fixed_ids = [*report.fixed_ids, a.id][:_EXAMPLES]
    elif in_a and not in_b:
        report.broken += 1
        report.broken_ids = [*report.broken_ids, a.id][:_EXAMPLES]


def _with_test(report: AccuracyReport) -> AccuracyReport:
    changed = report.fixed + report.broken
    report.gain = (report.fixed - report.broken) / report.labelled
    if changed:
        report.p_value = float(binomtest(report.fixed, changed).pvalue)
    report.gain_interval = statistics.paired_interval(report.fixed, report.broken, report.labelled)
    if report.p_value < _SIGNIFICANCE:
        report.better = "B" if report.gain > 0 else "A"
    return report
