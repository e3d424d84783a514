"""A stage is one model made ready for a task's questions. A task has one, and another for each escalation."""

from collections.abc import Mapping

from riparian.engine.runtime.pool import AnyEngine
from riparian.engine.scoring.answers import Answerer
from riparian.engine.scoring.decoder_prompt import DecoderPrompt
from riparian.engine.scoring.kinds import scorer_for
from riparian.engine.scoring.prompt import Prompt
from riparian.engine.scoring.readout import Readout
from riparian.engine.scoring.scorer import Query
from riparian.schemas.errors import Unanswerable
from riparian.schemas.task import Task


class Stage:
    """`prompt` makes segments of events, `scorer` scores a window's options, and `answerer` makes answers of scores."""

    def __init__(self, prompt: Prompt, engine: AnyEngine, readouts: Mapping[str, Readout]) -> None:
        """Doesn't use the engine, so any thread may make a stage."""
        self.prompt = prompt
        self.engine = engine
        self.readouts = readouts
        self.scorer = scorer_for(prompt, engine, readouts)
        self.answerer = Answerer(self.scorer, readouts)

    @property
    def runs_all_layers(self) -> bool:
        """Whether the model's last layer is loaded, which a question without a fitted head needs."""
        return self.engine.read_layers[-1] >= self.prompt.config.num_hidden_layers

    @property
    def reads_instructions(self) -> bool:
        """Whether the model is a language model. An encoder reads only the options."""
        return isinstance(self.prompt, DecoderPrompt)

    def prepare(self) -> None:
        """Encodes the options and measures the prior now, so that a broken model fails at the start."""
        self.scorer.prepare()
        _ = self.answerer.priors

    def warm_up(self) -> None:
        """Runs every kernel once, so that the first event waits for no compiler and no page of weights."""
        self.scorer.score([Query(self.scorer, [self.prompt.sample_event()])])

    def asking(self, task: Task) -> "Stage":
        """Returns a stage for other questions. A question keeps its fit if its prompt is unchanged."""
        prompt = self.prompt.asking(task)
        readouts = {name: readout for name, readout in self.readouts.items() if self.keeps(name, prompt)}
        without_head = questions_without_head(task, readouts)
        if without_head and not self.runs_all_layers:
            name = task.name
            raise Unanswerable(
                name,
                f"task {name} was fitted to run only the model's first layers, so it answers only its own questions",
            )
        prompt.check_unfitted(without_head)
        return Stage(prompt, self.engine, readouts)

    def keeps(self, question: str, prompt: Prompt) -> bool:
        """Returns whether another prompt of this model words the question exactly as this stage's prompt does."""
        own = self.prompt.task.questions.get(question)
        if own is None or prompt.task.questions.get(question) != own:
            return False
        return prompt is self.prompt or prompt.question_wording(question) == self.prompt.question_wording(question)


def model_name(stage: int) -> str:
    """Returns what messages call the model of a stage after the first."""
    return "the second model" if stage == 1 else f"model {stage + 1}"


def questions_without_head(task: Task, readouts: Mapping[str, Readout]) -> list[str]:
    return [name for name in task.questions if name not in readouts or readouts[name].head is None]
