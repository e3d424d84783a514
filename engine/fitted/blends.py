"""Blends the logits of an escalated answer from those of two models."""

import msgspec

from riparian.kernels.elementary import log_softmax


class Blend(msgspec.Struct, frozen=True):
    """An escalated answer's logits are the two models' logits, each times its weight here.

    An option that had no label keeps the first model's probability, because a fitted second model all but rules it out.
    """

    first: float
    second: float
    unlabelled: tuple[int, ...] = ()  # the indexes of those options

    def logits(self, first: list[float], second: list[float]) -> list[float]:
        """Returns the logits of the escalated answer, from those of the two models."""
        weighted = [self.first * one + self.second * other for one, other in zip(first, second, strict=True)]
        if not self.unlabelled:
            return weighted
        # The labelled options divide among themselves what the first model gave them together.
        labelled = [option for option in range(len(first)) if option not in self.unlabelled]
        first_logits = [first[option] for option in labelled]
        log_total = first_logits[0] - log_softmax(first_logits)[0]
        log_shares = log_softmax([weighted[option] for option in labelled])
        logits = list(first)
        for option, log_share in zip(labelled, log_shares, strict=True):
            logits[option] = log_total + log_share
        return logits
