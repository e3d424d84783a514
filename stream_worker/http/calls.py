"""The handlers of plain HTTP calls: they answer questions about a state, and list the tasks."""

import asyncio
from functools import partial
from typing import NamedTuple, cast, get_args

from aiohttp import web
from msgspec.structs import replace

from riparian.engine.models.frames import frame_of
from riparian.engine.scoring.prompt import EventPrompt
from riparian.schemas.decision import Answer, ChoiceAnswer, Decision, NoulAnswer, ScoreAnswer, Source
from riparian.schemas.errors import ErrorCode
from riparian.schemas.systemone import (
    AskedQuestion,
    Call,
    ChoiceQuestion,
    LevelsAnswer,
    Reply,
    ScoreQuestion,
    Tokens,
)
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.http.bodies import body_within_time, parse_call
from riparian.stream_worker.http.call_facts import facts_of_call
from riparian.stream_worker.http.call_warnings import warnings_about
from riparian.stream_worker.http.catalogue import served_tasks
from riparian.stream_worker.http.evidence import Masking, evidence, text_alone
from riparian.stream_worker.http.gateway import Gateway
from riparian.stream_worker.http.guard import CALLER, FACTS
from riparian.stream_worker.http.history import check_facts_need_no_history, check_fits_need_no_window
from riparian.stream_worker.http.questions import QuestionCache
from riparian.stream_worker.http.refusal import Refusal, json_response
from riparian.stream_worker.http.visibility import as_shown_to
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.state.masked_event import Original, Tokenised, Unreadable, with_facts
from riparian.stream_worker.state.windows import WindowSnapshot

_MODEL_FAULTS = ("not_finite", "invalid_answer", "engine_failure")


class _AdmittedCall(NamedTuple):
    job: Job
    served: LoadedTask
    asked: dict[str, AskedQuestion]  # It is empty if the call left the questions to the task.


class Calls:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._question_cache = QuestionCache()

    async def models(self, request: web.Request) -> web.Response:
        return json_response(served_tasks(self._gateway, request[CALLER]))

    async def decide(self, request: web.Request) -> web.Response:
        gateway = self._gateway
        caller = request[CALLER]
        facts = request[FACTS]
        seconds = gateway.http_settings.timeout
        deadline = asyncio.get_running_loop().time() + seconds
        with gateway.slot("calls"):
            body = await body_within_time(request, gateway.http_settings)
            try:
                async with asyncio.timeout_at(deadline):
                    record = Record(value=b"", source=Source(), id=facts["request"])
                    job, served, asked = await gateway.intake(partial(self._admit, request, body, record))
                    del body  # It may be large, and the job may wait long.
                    decision = await gateway.decide(job, caller)
            except TimeoutError:
                raise Refusal(504, "timeout", f"there was no answer within {seconds:g} s") from None
        facts["task"] = decision.task
        facts["fingerprint"] = decision.fingerprint
        facts["input_tokens"] = decision.usage.input_tokens
        warnings = warnings_about(asked, served, job.loaded_task, decision.answers) if decision.answers else []
        return _response(as_shown_to(caller, decision), asked, warnings)

    def _admit(self, request: web.Request, body: bytes, record: Record) -> _AdmittedCall:
        call, content, parts = parse_call(body, request.headers, self._gateway.http_settings.max_body_bytes)
        served = self._gateway.task(request[CALLER], call.model)
        check_facts_need_no_history(served.task)
        loaded_task = self._question_cache.loaded_task(served, call)
        check_fits_need_no_window(served, loaded_task)
        facts = facts_of_call(served, content)
        values = None if facts is None else facts.values
        if (text := text_alone(call)) is not None and (
            batch := loaded_task.intake.admit_to_student(record, text, facts)
        ):
            return _AdmittedCall(Job(loaded_task, batch), served, call.questions or {})

        def as_seen_by(prompt: EventPrompt) -> Masking:
            return lambda state: with_facts(prompt, loaded_task.intake.reader.masked(state), values)

        first, *later = loaded_task.cascade.prompts
        segment, truncated = evidence(first, call, parts, as_seen_by(first))
        # The segments have all that the models need, so the queue needn't hold the state or the images.
        by_stage = {
            stage: _for_later_stage(prompt, call, parts, as_seen_by(prompt)) for stage, prompt in enumerate(later, 1)
        }
        frame = frame_of(segment)
        window = WindowSnapshot(
            (segment,),
            originals=(Original(None, by_stage),),
            truncated=truncated,
            frame_digest=frame.digest if frame else None,
        )
        batch = loaded_task.intake.admit_tokenised(record, window, facts, self._gateway.runner.pipeline.answer_cache)
        return _AdmittedCall(Job(loaded_task, batch), served, call.questions or {})


def _for_later_stage(
    prompt: EventPrompt, call: Call, parts: dict[str, bytes], masked: Masking
) -> Tokenised | Unreadable:
    """Tokenises a call for a later stage. As with any event, a fault counts only if the call is escalated."""
    try:
        return Tokenised(*evidence(prompt, call, parts, masked))
    except Refusal as refusal:
        code = refusal.problem.type if refusal.problem.type in get_args(ErrorCode) else "invalid_field"
        return Unreadable(cast(ErrorCode, code), refusal.problem.msg)


def _reply_answer(answer: Answer, asked: AskedQuestion | None) -> ChoiceAnswer | NoulAnswer | LevelsAnswer:
    """Returns an answer as the call put its question: with options in the call's order, and levels in its form."""
    if isinstance(answer, ChoiceAnswer) and isinstance(asked, ChoiceQuestion):
        return replace(answer, probabilities={option: answer.probabilities[option] for option in asked.criteria})
    if not isinstance(answer, ScoreAnswer):
        return answer
    levels = asked.criteria if isinstance(asked, ScoreQuestion) else answer.legend.values()
    legend = dict(zip(answer.legend, levels, strict=True))
    return LevelsAnswer(
        answer.score, answer.confidence, legend, answer.probabilities, answer.action, answer.escalated, answer.student
    )


def _response(decision: Decision, asked: dict[str, AskedQuestion], warnings: list[str]) -> web.Response:
    if decision.error is not None:
        if decision.error.code in _MODEL_FAULTS:
            raise Refusal(500, decision.error.code, decision.error.message)
        raise Refusal(422, decision.error.code, decision.error.message, "state")  # the second model can't read it
    reply = Reply(
        model=decision.task,
        answers={name: _reply_answer(answer, asked.get(name)) for name, answer in (decision.answers or {}).items()},
        usage=Tokens(decision.usage.input_tokens, 0),
        fingerprint=decision.fingerprint,
        truncated=decision.truncated,
        warnings=warnings,
    )
    timing = f"queue;dur={decision.latency.queue_ms}, compute;dur={decision.latency.compute_ms}"
    return json_response(reply, headers={"Server-Timing": timing})
