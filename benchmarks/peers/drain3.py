"""Drain3, which sorts log lines into templates without a model.

It has the masks and the settings of its own example, examples/drain3.ini in logpai/Drain3 (MIT), without profiling.
"""

import time
from importlib.metadata import version
from itertools import islice
from pathlib import Path

from drain3 import TemplateMiner
from drain3.masking import MaskingInstruction
from drain3.template_miner_config import TemplateMinerConfig

VERSION = f"Drain3 {version('drain3')}"

_WORD_START = r"((?<=[^A-Za-z0-9])|^)"
_WORD_END = r"((?=[^A-Za-z0-9])|$)"
_WORD_MASKS = [
    (r"(([0-9a-f]{2,}:){3,}([0-9a-f]{2,}))", "ID"),
    (r"(\d{1,3}\.\d{1,3}\.\d{1,3}\.\d{1,3})", "IP"),
    (r"([0-9a-f]{6,} ?){3,}", "SEQ"),
    (r"([0-9A-F]{4} ?){4,}", "SEQ"),
    (r"(0x[a-f0-9A-F]+)", "HEX"),
    (r"([\-\+]?\d+)", "NUM"),
]


def _miner() -> TemplateMiner:
    config = TemplateMinerConfig()
    config.masking_instructions = [
        MaskingInstruction(_WORD_START + word + _WORD_END, name) for word, name in _WORD_MASKS
    ]
    config.masking_instructions.append(MaskingInstruction(r'(?<=executed cmd )(".+?")', "CMD"))
    config.mask_prefix, config.mask_suffix = "<:", ":>"
    config.drain_max_clusters = 1024
    config.drain_extra_delimiters = ["_"]
    return TemplateMiner(config=config)


def rate(log: Path, untimed: int) -> float:
    """Returns lines a second, after the first `untimed` lines. It writes no output."""
    miner = _miner()
    with log.open(encoding="utf-8") as lines:
        for line in islice(lines, untimed):
            miner.add_log_message(line.rstrip())
        count = 0
        began = time.perf_counter()
        for line in lines:
            miner.add_log_message(line.rstrip())
            count += 1
        return count / (time.perf_counter() - began)
