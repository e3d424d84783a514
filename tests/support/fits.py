"""Made-up fits, which change the answers as a real one does and take no time."""

import numpy as np
from msgspec.structs import replace

from riparian.engine.fitted import fitted_file
from riparian.engine.fitted.blends import Blend
from riparian.engine.fitted.trees import Trees
from riparian.engine.scoring.kinds import open_models
from riparian.engine.scoring.readout import Readout
from support.tiny import integer_noise


def with_made_up_fit(task, path, questions, trees=()):
    """Returns the task with a head, and any blend, for each of `questions`, and one tree for each of `trees`."""
    models = open_models(task)
    fit = fitted_file.Fitted.blank(models)
    for seed, name in enumerate(questions):
        bias = np.arange(len(task.questions[name].options), dtype=np.float32) / 4
        prompt = models[0].prompt
        head = integer_noise(seed, len(bias), prompt.head_width(name))
        fit.readouts[name] = Readout(1.0, bias, head, prompt.config.num_hidden_layers)
        for escalation in fit.escalations:
            escalation.readouts[name] = Readout(0.5, -bias)
            escalation.blends[name] = Blend(0.25, 0.75)
    for name in trees:
        fit.trees[name] = _one_tree(len(task.questions[name].options))
    path.write_bytes(fitted_file.encode(fit, models))
    return replace(task, fitted=str(path))


def _one_tree(options):
    """The first option gets the logit -3 if the first fact is at most 100, 3 if it is more, and -1 if it is null."""
    return Trees(
        reads_model=False,
        start=np.zeros(options),
        options=np.zeros(1, np.int64),
        features=np.zeros((1, 7), np.int64),
        thresholds=np.full((1, 7), 100.0),
        missing_left=np.array([[True] + [False] * 6]),
        leaves=np.array([[-3.0, 0, 0, -1, 0, 0, 0, 3]]),
    )
