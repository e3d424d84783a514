"""A hybrid of attention and recurrent layers on the CPU, with random weights, beside transformers."""

import argparse
from pathlib import Path

from gpu import decoders


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(rounds=5, device="cpu", shapes=["Qwen3.5-0.8B"], only="ticket", contestants=None)


def measure(options: argparse.Namespace, scratch: Path) -> str:
    table, has_failed = decoders.compare(options)
    if has_failed:
        raise SystemExit(f"{table}\n\nRiparian failed.")
    return table
