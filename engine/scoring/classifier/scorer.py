"""The scorer of ready-made classifiers, whose own last layer takes the place of the options' vectors."""

from functools import cached_property

import numpy as np

from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.scoring.classifier.prompt import ClassifierPrompt
from riparian.engine.scoring.similarity.scorer import SimilarityScorer
from riparian.kernels.protocol import Floats


class ClassifierScorer(SimilarityScorer):
    prompt: ClassifierPrompt

    @cached_property
    def logit_scale(self) -> float:
        return 1.0

    def _option_texts(self, question: str) -> list[TokenIds]:
        return []

    def _descriptions(self, question: str) -> Floats:
        """Returns each option's row of the classifier. If the options aren't its labels, the rows are zeros."""
        assert self.engine.label_rows is not None
        rows = np.zeros((len(self.prompt.options[question]), self.prompt.config.vector_size), np.float32)
        for option, label in enumerate(self.prompt.labels_of(question) or ()):
            if label is not None:
                rows[option] = self.engine.label_rows[label]
        return rows

    def similarity_rows(self, question: str) -> Floats:
        return self._rows_of(question, self._descriptions(question))
