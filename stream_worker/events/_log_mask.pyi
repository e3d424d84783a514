"""The `log` preset, whose source is in log_mask/. A label is what a log would write before the text, as `status: `."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

_Match: TypeAlias = Callable[[bytes, int], re.Match[bytes] | None]
_Stems: TypeAlias = list[tuple[str, bool, _Match]]  # a stem, whether it must begin a word, and its rule

class CodeRules: ...

def code_rules(
    named: _Stems, after_a_path: _Stems, after_other_fields: _Stems, before_its_context: _Match, /
) -> CodeRules: ...
def remove_colours(data: bytes, /) -> bytes:
    """Step 1 removes colour codes. A text that had one is also stripped, and becomes a mark if it is then blank."""

def shield_codes(rules: CodeRules, data: bytes, label: bytes, /) -> bytes:
    """Step 2 replaces each digit of a code with a byte that step 3 turns back into that digit."""

def hide_values(data: bytes, /) -> bytes:
    """Step 3 puts one mark in place of each run of times, numbers, ids and addresses."""

def mask_text(rules: CodeRules, text: str, label: bytes, /) -> str:
    """Takes all three steps."""

def mask_states(rules: CodeRules, states: list[Any], label: bytes, mask_other: Callable[[Any], Any], /) -> list[Any]:
    """Takes all three steps for each string, and calls `mask_other` for each other state."""
