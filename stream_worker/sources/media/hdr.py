"""Tone-maps HDR frames to sRGB.

Pixels meet only integers. The tables are computed with `decimal`, whose results don't depend on the processor or the
C library, so every machine gets the same bits. The curves are those of ITU-R BT.2100.
"""

from decimal import Context, Decimal, localcontext
from functools import cache

import numpy as np
from numpy.typing import NDArray

from riparian.kernels.resize import Pixels

# These are the code points of ITU-T H.273, by which FFmpeg names transfer functions and primaries.
_PQ = 16
_HLG = 18
HDR_TRANSFERS = (_PQ, _HLG)
_BT709 = 1
_DISPLAY_P3 = 12

_WHITE_NITS = 203  # the white of paper or graphics in HDR, by ITU-R BT.2408
_WHITE = 1 << 16  # that white, in the units of linear light
_KNEE = _WHITE * 4 // 5  # Light up to here is kept, and all above is compressed into the rest.
_SIGNAL_LEVELS = 1024
_FULL_SIGNAL = 255 << 8  # FFmpeg's 16-bit RGB ends here, and not at 65,535.
_ARITHMETIC = Context(prec=12)
_STRIP_ROWS = 16  # Working on a few rows at a time keeps the 64-bit arrays small.

# These matrices turn linear light into the primaries of BT.709, which are sRGB's. Each row adds up to _MATRIX_ONE.
_MATRIX_ONE = 10_000
_FROM_BT2020 = np.array([[16605, -5876, -729], [-1246, 11329, -83], [-182, -1006, 11188]], np.int64)
_FROM_OTHERS = {
    _DISPLAY_P3: np.array([[12249, -2249, 0], [-421, 10421, 0], [-196, -786, 10982]], np.int64),
    _BT709: np.identity(3, np.int64) * _MATRIX_ONE,
}


def tone_mapped(signal: NDArray[np.uint16], transfer: int, primaries: int) -> Pixels:
    """Returns the sRGB pixels of a 16-bit RGB frame whose transfer function is one of HDR_TRANSFERS."""
    to_bt709 = _FROM_OTHERS.get(primaries, _FROM_BT2020)
    pixels = np.empty(signal.shape, np.uint8)
    for top in range(0, len(signal), _STRIP_ROWS):
        rows = slice(top, top + _STRIP_ROWS)
        light = _light_of_signal(transfer)[signal[rows]]
        light = np.maximum(light @ to_bt709.T // _MATRIX_ONE, 0)
        pixels[rows] = _srgb_of_light()[_compressed(light)]
    return pixels


def _compressed(light: NDArray[np.int64]) -> NDArray[np.int64]:
    """Rolls highlights off towards white. A pixel's channels are scaled alike, so that it keeps its hue."""
    brightest = np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2]).clip(min=_KNEE)[..., None]
    excess = brightest - _KNEE
    room = _WHITE - _KNEE
    scaled: NDArray[np.int64] = light * (_KNEE + room * excess // (room + excess)) // brightest
    return scaled


@cache
def _light_of_signal(transfer: int) -> NDArray[np.int64]:
    """Returns the linear light of each 16-bit signal."""
    nits = _pq_nits if transfer == _PQ else _hlg_nits
    with localcontext(_ARITHMETIC):
        signals = (Decimal(level) / (_SIGNAL_LEVELS - 1) for level in range(_SIGNAL_LEVELS))
        light = np.array([round(nits(signal) * _WHITE / _WHITE_NITS) for signal in signals], np.int64)
    nearest_level = (np.arange(1 << 16) * (_SIGNAL_LEVELS - 1) + _FULL_SIGNAL // 2) // _FULL_SIGNAL
    return light.take(nearest_level, mode="clip")


def _pq_nits(signal: Decimal) -> Decimal:
    root = signal ** (Decimal(32) / 2523)
    ratio = max(root - Decimal(107) / 128, Decimal(0)) / (Decimal(2413) / 128 - Decimal(2392) / 128 * root)
    return 10_000 * ratio ** (Decimal(8192) / 1305)


def _hlg_nits(signal: Decimal) -> Decimal:
    """Returns the light on a display of 1,000 nits. Its system gamma is applied to each channel by itself."""
    if 2 * signal <= 1:
        scene = signal * signal / 3
    else:
        scene = (((signal - Decimal("0.55991073")) / Decimal("0.17883277")).exp() + Decimal("0.28466892")) / 12
    return 1000 * scene ** Decimal("1.2")


@cache
def _srgb_of_light() -> NDArray[np.uint8]:
    """Returns the nearest sRGB level for each amount of light up to white."""
    with localcontext(_ARITHMETIC):
        midpoints = [round(_srgb_light(Decimal(2 * level + 1) / 510) * _WHITE) for level in range(255)]
    return np.searchsorted(midpoints, np.arange(_WHITE + 1), side="right").astype(np.uint8)


def _srgb_light(signal: Decimal) -> Decimal:
    if signal <= Decimal("0.04045"):
        return signal / Decimal("12.92")
    return ((signal + Decimal("0.055")) / Decimal("1.055")) ** Decimal("2.4")
