"""The scorer of StartLux-Decision checkpoints: calibrated letters, a final round for wide choices, and a none check."""

from collections.abc import Mapping, Sequence
from typing import cast

from riparian.engine.runtime.engine import Engine
from riparian.engine.scoring.forest_scorer import ForestScorer, Reading, read
from riparian.engine.scoring.readout import Readout
from riparian.engine.scoring.reads import ForkGroup, Reads
from riparian.engine.scoring.scorer import Query, Scored, Scores
from riparian.engine.scoring.startlux import rounds
from riparian.engine.scoring.startlux.prompt import NONE_OPTION, StartLuxPrompt
from riparian.kernels.elementary import exp
from riparian.schemas.decision import Usage


class StartLuxScorer(ForestScorer):
    prompt: StartLuxPrompt

    def __init__(self, prompt: StartLuxPrompt, engine: Engine, readouts: Mapping[str, Readout]) -> None:
        wide = [question for question in prompt.branches if len(prompt.rounds(question)) > 1]
        # A final round may have more letters than any first one.
        final_letters = [letter for (letter,) in prompt.letters] if wide else []
        none_options = dict.fromkeys(prompt.none_checked, NONE_OPTION)
        reads = Reads(prompt, engine, readouts, none_options, final_letters, prompt.calibrated)
        super().__init__(prompt, engine, reads)
        self._wide = [question for question in wide if question in reads.by_tokens]
        self.none_checked = prompt.none_checked & reads.by_tokens
        # A choice with several rounds takes no prior, which could bring back the options that the heats eliminated.
        self.takes_prior = reads.by_tokens.difference(wide)

    @staticmethod
    def score(queries: Sequence[Query]) -> list[Scored]:
        scorers = [cast(StartLuxScorer, query.scorer) for query in queries]
        outputs = read([scorer.first_reading(query) for scorer, query in zip(scorers, queries, strict=True)])

        finals = {}
        for index, (scores, _) in enumerate(outputs):
            if scores is not None and (groups := scorers[index]._final_groups(scores, queries[index].questions)):
                finals[index] = Reading(scorers[index], queries[index], groups)
        if finals:
            for index, (final_scores, final_results) in zip(finals, read(list(finals.values())), strict=True):
                scores, results = outputs[index]
                combined = None
                if scores is not None and final_scores is not None:
                    combined = scorers[index]._combined(scores, finals[index].groups, final_scores)
                outputs[index] = combined, results + final_results

        return [
            scorer._scored(scores, scorer.usage(query, results))
            for scorer, query, (scores, results) in zip(scorers, queries, outputs, strict=True)
        ]

    def _final_groups(self, scores: Scores, questions: frozenset[str] | None) -> list[ForkGroup]:
        """Returns the last round of each question that has more options than there are letters."""
        prompt = self.prompt
        groups = []
        for question in self._wide:
            if questions is not None and question not in questions:
                continue
            options = list(prompt.branches[question].options)
            heats = [[options.index(option) for option in branch.options] for branch in prompt.rounds(question)]
            keep = prompt.decision_config.wide_choice.keep
            best = rounds.finalists(scores[question], heats, keep, prompt.most_finalists(question))
            group = self.reads.group_for(question, prompt.final(question, [options[number] for number in best]))
            if group is not None:
                groups.append(group)
        return groups

    def _combined(self, first_scores: Scores, groups: list[ForkGroup], final_scores: Scores) -> Scores:
        scores = dict(first_scores)
        residual = self.prompt.decision_config.wide_choice.residual
        for group in groups:
            ((_, fork),) = group.forks  # letters are single tokens, so a round has one fork
            question = fork.question
            count = len(self.prompt.branches[question].options)
            final = {option: final_scores[question][option] for (option,) in fork.takers if option < count}
            listed = rounds.combined(first_scores[question][:count], final, residual)
            scores[question] = listed + final_scores[question][count:]  # the rest is the none check's score, if any
        return scores

    def _scored(self, scores: Scores | None, usage: Usage) -> Scored:
        if scores is None:
            return Scored(None, usage)
        return Scored(scores, usage, {question: exp(scores[question].pop()) for question in self.none_checked})
