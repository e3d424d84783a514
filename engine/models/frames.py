"""Frames, and the tokens that stand for them in windows and in the cache."""

import hashlib
from weakref import WeakValueDictionary

import numpy as np

from riparian.engine.checkpoint.tokenizer import Segment, TokenIds, Tokenizer
from riparian.engine.models.vision.protocol import Tower, Vision
from riparian.kernels.protocol import Floats, Ints
from riparian.kernels.resize import Pixels, resize

_BLOCK = 16  # When frames are compared, noise is averaged over squares of this many pixels a side.


class Frame:
    """One image, which the model sees as a grid of `rows` by `columns` tokens.

    It holds its resized pixels until the vision tower has encoded them, and then only the tower's smaller output.
    """

    def __init__(self, pixels: Pixels, digest: str, token_side: int) -> None:
        self.digest = digest
        self.rows = int(pixels.shape[0]) // token_side
        self.columns = int(pixels.shape[1]) // token_side
        self._content: Pixels | Floats = pixels
        strips = np.add.reduceat(pixels, range(0, pixels.shape[0], _BLOCK), axis=0, dtype=np.int32)
        self._block_sums = np.add.reduceat(strips, range(0, pixels.shape[1], _BLOCK), axis=1, dtype=np.int32)

    @property
    def is_encoded(self) -> bool:
        return self._content.dtype != np.uint8

    def features(self, tower: Tower) -> Floats:
        """Returns the embedding of each of the frame's tokens. Only the first call runs the tower."""
        if not self.is_encoded:
            self._content = tower.encode(np.asarray(self._content, np.uint8))
        return np.asarray(self._content, np.float32)

    def difference(self, other: "Frame") -> int:
        """Returns the largest change in any block's mean red, green or blue, from 0 to 255.

        Taking the largest lets one small object count.
        """
        if (self.rows, self.columns) != (other.rows, other.columns):
            return 255
        return int(np.abs(self._block_sums - other._block_sums).max()) // _BLOCK**2


class FrameToken(int):
    """The token for one row of a frame's features.

    Its value is negative and holds the pixels' digest, so that the cache tells frames apart.
    It keeps its frame alive: while a window or the cache has a frame, an identical one isn't encoded again.
    """

    frame: Frame
    row: int


def _token(frame: Frame, row: int) -> FrameToken:
    token = FrameToken(~(int(frame.digest, 16) << 16 | row))
    token.frame = frame
    token.row = row
    return token


def frame_tokens(frame: Frame) -> TokenIds:
    return tuple(_token(frame, row) for row in range(frame.rows * frame.columns))


def mrope_positions_of(tokens: TokenIds) -> Ints:
    """Returns the multimodal rotary position of each token, and of the one that will follow.

    A position is a time, a row and a column. Text advances all three, while a frame's tokens share one time.
    """
    mrope_positions = np.arange(len(tokens) + 1, dtype=np.int32)[:, None].repeat(3, axis=1)
    if min(tokens, default=0) >= 0:
        return mrope_positions
    for start, token in enumerate(tokens):
        if isinstance(token, FrameToken) and token.row == 0:
            frame = token.frame
            count = frame.rows * frame.columns
            offsets = np.indices((1, frame.rows, frame.columns), np.int32).reshape(3, -1).T
            frame_positions = mrope_positions[
                start : start + count
            ]  # It is shorter if the tokens end within the frame.
            frame_positions[:] = frame_positions[0] + offsets[: len(frame_positions)]
            # The next position advances by the frame's longer side, and not by its number of tokens.
            mrope_positions[start + count :] -= count - max(frame.rows, frame.columns)
    return mrope_positions


def frame_of(segment: Segment) -> Frame | None:
    """Returns the first frame that a segment shows, or None if it has only text."""
    return next((token.frame for token in segment.tokens if isinstance(token, FrameToken)), None)


def with_frame(segment: Segment, frame: Frame) -> Segment:
    """Returns a copy of the segment that shows `frame` in place of its own frame."""
    tokens = tuple(_token(frame, token.row) if isinstance(token, FrameToken) else token for token in segment.tokens)
    return Segment(segment.text, tokens)


class FrameStore:
    """Makes frames of images. Identical images share one `Frame` for as long as it is in use."""

    def __init__(self) -> None:
        self._alive: WeakValueDictionary[str, Frame] = WeakValueDictionary()

    def __len__(self) -> int:
        return len(self._alive)

    def frame(self, pixels: Pixels, height: int, width: int, token_side: int) -> Frame:
        """Returns the frame of an image that is stretched to this size."""
        pixels = resize(pixels, height, width)
        hasher = hashlib.sha256(pixels.data)
        if height != width:  # The same bytes can be laid out in other proportions.
            hasher.update(str(height).encode())
        digest = hasher.hexdigest()
        frame = self._alive.get(digest)
        if frame is None:
            frame = self._alive.setdefault(digest, Frame(pixels, digest, token_side))
        return frame


class Frames:
    """Turns pixels into a segment of one model's prompt. `longest` is the most tokens that such a segment has."""

    def __init__(self, vision: Vision, tokenizer: Tokenizer, max_pixels: int | None) -> None:
        self._vision = vision
        self._max_pixels = max_pixels
        self._before = tokenizer.special(vision.markup.before)
        self._placeholder = tokenizer.special(vision.markup.placeholder)
        self._after = tokenizer.special(vision.markup.after)
        self.longest = len(self._before.tokens) + vision.most_tokens(max_pixels) + len(self._after.tokens)
        self._store = FrameStore()

    def segment(self, pixels: Pixels) -> Segment:
        """Returns the segment that shows an image."""
        height, width = self._vision.size(pixels.shape[0], pixels.shape[1], self._max_pixels)
        tokens = frame_tokens(self._store.frame(pixels, height, width, self._vision.token_side))
        return self._before + Segment(self._placeholder.text * len(tokens), tokens) + self._after

    def length_of(self, frame: Frame) -> int:
        """Returns the number of tokens in the segment that shows a frame."""
        return len(self._before.tokens) + frame.rows * frame.columns + len(self._after.tokens)

    def with_placeholders(self, segment: Segment) -> Segment:
        """Returns the segment in the model's own vocabulary, with the placeholder for each of a frame's tokens."""
        tokens = tuple(self._placeholder.tokens[0] if token < 0 else token for token in segment.tokens)
        return Segment(segment.text, tokens)
