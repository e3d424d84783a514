"""Turns a call's state and images into the model's tokens. With at most one image, they equal an event's."""

import io
import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.scoring.decoder_prompt import DecoderPrompt
from riparian.engine.scoring.prompt import TEXT_ONLY, EventPrompt
from riparian.kernels.resize import Pixels
from riparian.schemas.errors import EventError
from riparian.schemas.limits import MAX_IMAGES
from riparian.schemas.systemone import Call, Outcomes
from riparian.stream_worker.events.fields import is_empty
from riparian.stream_worker.events.image_field import NO_IMAGE, image_of_text
from riparian.stream_worker.events.images import cropped, read_pixels
from riparian.stream_worker.http.refusal import Refusal

Masking: TypeAlias = Callable[[object], object]  # It applies a task's mask to a state, and adds its facts.

_MARK = "<image>"
_FIRST_STAND_IN = 0xF0000  # the start of a private-use plane of Unicode


class _Image(NamedTuple):
    mark: str  # the text that stands for it in the state
    data: bytes | None
    field_path: tuple[str, str | int]  # the path to it in the body

    def pixels(self, prompt: EventPrompt) -> Pixels:
        try:
            if self.data is None:
                raise EventError("invalid_image", NO_IMAGE)
            return cropped(read_pixels(io.BytesIO(self.data)), prompt.task.input.crop)
        except EventError as error:
            raise Refusal(
                413 if error.code == "too_large" else 422, error.code, error.message, *self.field_path
            ) from None


def _images(call: Call, parts: dict[str, bytes]) -> list[_Image]:
    images = [_Image(_MARK, image_of_text(text), ("images", index)) for index, text in enumerate(call.images or ())]
    for mark, asset in (call.assets or {}).items():
        if asset.part is not None and asset.part not in parts:
            raise Refusal(422, "missing", "the body has no part of this name", "assets", mark, "part")
        data = image_of_text(asset.data_base64 or "") if asset.part is None else parts[asset.part]
        images.append(_Image(mark, data, ("assets", mark)))
    if images:
        _refuse_images_in_questions(call, images)
    return images


def _refuse_images_in_questions(call: Call, images: list[_Image]) -> None:
    """Raises Refusal if a question holds an image's mark, which the model would read as text."""
    texts = [text for asked in (call.questions or {}).values() for text in _texts([asked.instructions, asked.criteria])]
    for image in images:
        if any(image.mark in text for text in texts):
            raise Refusal(422, "unsupported", "an image can be in the state, but not in a question", *image.field_path)


def _texts(content: object) -> Iterator[str]:
    """Yields each text that a caller wrote in a part of a question, with the names of its options."""
    if isinstance(content, str):
        yield content
    elif isinstance(content, Outcomes):
        yield from _texts([content.true, content.false])
    elif isinstance(content, dict):
        yield from _texts([*content, *content.values()])
    elif isinstance(content, list):
        for member in content:
            yield from _texts(member)


def text_alone(call: Call) -> object:
    """Returns a call's state as a model reads it, or None if that is empty or has an image."""
    state = call.state.strip() if isinstance(call.state, str) else call.state
    return None if call.images or call.assets or is_empty(state) else state


def evidence(prompt: EventPrompt, call: Call, parts: dict[str, bytes], masked: Masking) -> tuple[Segment, bool]:
    """Returns the segment that the model sees, and whether it was truncated. Raises Refusal."""
    state = call.state.strip() if isinstance(call.state, str) else call.state
    images = _images(call, parts)
    if images and not prompt.sees_frames:
        raise Refusal(422, "image_unsupported", TEXT_ONLY, images[0].field_path[0])
    if not images and (state is None or (is_empty(state) and not prompt.takes_empty_state)):
        kind = "missing" if state is None else "empty"
        raise Refusal(422, kind, "give a state that isn't empty, or an image", "state")
    try:
        if not images:
            return prompt.event(masked(state))
        if isinstance(prompt, DecoderPrompt):
            return _with_images(prompt, state, images, masked)
        if len(images) > 1:
            raise Refusal(422, "unsupported", "the model takes one image in each call", images[1].field_path[0])
        has_text = not is_empty(state) and state != images[0].mark
        return prompt.event(state if has_text else None, images[0].pixels(prompt))
    except EventError as error:
        raise Refusal(422, error.code, error.message, "state") from None


def _as_written(mark: str, state: object) -> str:
    """Returns a mark as it appears in the state's text, where JSON may have escaped it."""
    if isinstance(state, str):
        return mark
    return json.dumps(mark, ensure_ascii=False)[1:-1]


def _with_images(prompt: DecoderPrompt, state: object, images: list[_Image], masked: Masking) -> tuple[Segment, bool]:
    """Puts each image at its mark in the state. Images that have no mark there lead the state."""
    text = "" if is_empty(state) else prompt.word_state(state, False).body
    first_mark = images[0].mark
    if len(images) == 1 and _as_written(first_mark, state) not in text.removeprefix(first_mark):
        # One leading image is what an event has, so it takes the same path.
        rest = state.removeprefix(first_mark).strip() if isinstance(state, str) else state
        return prompt.event(masked(None if is_empty(rest) else rest), images[0].pixels(prompt))

    state = _masked_around_marks(None if is_empty(state) else state, [image.mark for image in images], masked)
    before, text, after = ("", "", "\n") if state is None else prompt.word_state(state, False)
    image_by_mark = {_as_written(image.mark, state): image for image in images}
    longest_first = sorted(image_by_mark, key=len, reverse=True)
    pieces = re.split(f"({'|'.join(map(re.escape, longest_first))})", text, maxsplit=MAX_IMAGES + 1)
    state_texts = pieces[::2]
    found_marks = pieces[1::2]

    unnamed = [image for image in images if image.mark == _MARK]
    if found_marks.count(_MARK) not in (0, len(unnamed)):
        raise EventError("invalid_field", f"the state has {text.count(_MARK)} {_MARK} marks for {len(unnamed)} images")
    placed = [unnamed.pop(0) if mark == _MARK else image_by_mark[mark] for mark in found_marks]
    leading = [image for image in images if _as_written(image.mark, state) not in found_marks]
    if len(leading) + len(placed) > MAX_IMAGES:
        raise EventError("invalid_field", f"the state would show more than {MAX_IMAGES} images")

    if leading and text:
        before = "\n\n" + before
    state_texts[0] = before + state_texts[0]
    state_texts[-1] += after
    return _joined(prompt, _captions(len(leading)) + state_texts, leading + placed), False


def _masked_around_marks(state: object, marks: list[str], masked: Masking) -> object:
    """Masks a state while a private-use character stands in for each mark, whose digits a mask would hide."""
    if masked(state) == state:
        return state
    stand_ins = {mark: chr(_FIRST_STAND_IN + index) for index, mark in enumerate(marks)}
    marks_by_stand_in = {stand_in: mark for mark, stand_in in stand_ins.items()}
    return _with_replaced(masked(_with_replaced(state, stand_ins)), marks_by_stand_in)


def _with_replaced(value: object, replacements: dict[str, str]) -> object:
    """Returns a JSON value with these replacements made in each of its texts."""
    if isinstance(value, dict):
        return {key: _with_replaced(member, replacements) for key, member in value.items()}
    if isinstance(value, list):
        return [_with_replaced(member, replacements) for member in value]
    if not isinstance(value, str):
        return value
    pattern = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(pattern, lambda match: replacements[match[0]], value)


def _captions(count: int) -> list[str]:
    """Returns the text before each leading image. They are numbered if there are several."""
    if count == 0:
        return []
    if count == 1:
        return [""]
    return ["Image 1: ", *(f"\nImage {number}: " for number in range(2, count + 1))]


def _joined(prompt: DecoderPrompt, texts: list[str], images: list[_Image]) -> Segment:
    """Joins texts and images in turn. `texts` has the text before each image, and the text after the last."""
    assert prompt.frames is not None
    whole = "".join(texts)
    if len(whole) <= prompt.tokenizer.longest_text(prompt.room) and not prompt.tokenizer.abridge(whole, prompt.room):
        segment = prompt.tokenizer.text(texts[0])
        for image, text in zip(images, texts[1:], strict=True):
            segment += prompt.frames.segment(image.pixels(prompt)) + prompt.tokenizer.text(text)
        if len(segment.tokens) <= prompt.room:
            return segment
    raise EventError(
        "overflow", f"the state and its images are longer than the {prompt.room} tokens that there is room for"
    )
