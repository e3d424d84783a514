"""The scorer of ordinary chat models. It reads every question in one pass."""

from collections.abc import Mapping, Sequence
from typing import cast

from riparian.engine.runtime.engine import Engine
from riparian.engine.scoring.decoder_prompt import DecoderPrompt
from riparian.engine.scoring.forest_scorer import ForestScorer, read
from riparian.engine.scoring.readout import Readout
from riparian.engine.scoring.reads import Reads
from riparian.engine.scoring.scorer import Query, Scored


class PlainScorer(ForestScorer):
    def __init__(self, prompt: DecoderPrompt, engine: Engine, readouts: Mapping[str, Readout]) -> None:
        super().__init__(prompt, engine, Reads(prompt, engine, readouts))
        self.takes_prior = self.reads.by_tokens

    @staticmethod
    def score(queries: Sequence[Query]) -> list[Scored]:
        readings = [cast(PlainScorer, query.scorer).first_reading(query) for query in queries]
        return [
            Scored(scores, reading.scorer.usage(reading.query, results))
            for reading, (scores, results) in zip(readings, read(readings), strict=True)
        ]
