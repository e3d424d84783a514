"""What a ready-made classifier sees, and which of its labels each option stands for."""

from collections.abc import Collection, Sequence

from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.scoring.similarity.prompt import SimilarityPrompt
from riparian.schemas.errors import Unanswerable
from riparian.schemas.task import Noul, Task

_SHOWN_LABELS = 100


class ClassifierPrompt(SimilarityPrompt):
    def _set_task(self, task: Task) -> None:
        self.task = task
        self.offers_none_check = False  # A check measures angles, and the lengths of a classifier's vectors matter.
        self.options = {name: dict.fromkeys(question.options, ()) for name, question in task.questions.items()}

    def _respelled(self, text: str, tokens: TokenIds) -> str:
        """A classifier gets each text as it did in training, unknown words and all."""
        return text

    def labels_of(self, name: str) -> Sequence[int | None] | None:
        """Returns the label of each of a question's options, or None if they aren't the labels.

        A multi-label classifier answers whether one label applies. The option no then has no label, and the logit 0.
        """
        question = self.task.questions[name]
        descriptions = [about or option for option, about in question.options.items()]
        if self.config.is_multi_label:
            named = (self._indexes([text]) for text in (descriptions[0], name))
            return next(([*found, None] for found in named if found and isinstance(question, Noul)), None)
        for texts in (descriptions, list(question.options)):
            found = self._indexes(texts)
            if sorted(found) == list(range(len(self.config.labels))):
                return found
        return None

    def _indexes(self, texts: Sequence[str]) -> list[int]:
        """Returns the label that each text names in any letter case, or nothing unless they all name one."""
        labels = list(self.config.labels)
        if not set(texts) <= set(labels):
            labels, texts = [label.casefold() for label in labels], [text.casefold() for text in texts]
        return [labels.index(text) for text in texts] if set(texts) <= set(labels) else []

    def check_unfitted(self, questions: Collection[str]) -> None:
        labels = self.config.labels
        listed = ", ".join(labels[:_SHOWN_LABELS]) + (", ..." if len(labels) > _SHOWN_LABELS else "")
        if self.config.is_multi_label:
            advice = "Any number of them may apply, so ask a noul that is named as one"
        else:
            advice = "Give it one option for each, with that as its name or its description"
        for name in questions:
            if self.labels_of(name) is None:
                cause = f"the model is a classifier with the labels {listed}. {advice}, or run `riparian fit`."
                raise Unanswerable(self.task.name, cause, question=name)
