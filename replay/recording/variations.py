"""Replays a recording under seeded settings, all of which must give the same bits."""

import math
import random
import time
from dataclasses import replace
from typing import NamedTuple

from riparian.engine.devices.settings import Settings
from riparian.kernels.cpu.backend import instruction_sets
from riparian.kernels.cpu.cores import usable_cores
from riparian.replay.recording.file import Recording
from riparian.replay.recording.player import Player, ReplayOptions
from riparian.replay.recording.proof import Proof

_BUDGETS = [16, 61, 200, 4096]
_CACHES_MB = [0, 2, 50, 1024]
_PORTABLE_SECONDS = 30


class VariedRun(NamedTuple):
    settings: Settings
    shuffle_seed: int | None
    player: Player
    proof: Proof
    is_whole: bool  # False if it ran out of time


def replay_varied(recording: Recording, settings: Settings, options: ReplayOptions, seed: int) -> list[VariedRun]:
    """Replays a recording once under each variation. A run in portable C, which is very slow, has a time limit."""
    runs = []
    portable_seconds = math.inf
    for varied, shuffle_seed in variations(settings, seed):
        player = Player(recording, varied, replace(options, shuffle_seed=shuffle_seed))
        proof = Proof()
        began = time.monotonic()
        is_whole = True
        for played in player.play():
            proof.add(played, player)
            if varied.isa == "portable" and time.monotonic() - began > portable_seconds:
                is_whole = False
                break
        portable_seconds = min(portable_seconds, max(_PORTABLE_SECONDS, 3 * (time.monotonic() - began)))
        runs.append(VariedRun(varied, shuffle_seed, player, proof, is_whole))
    return runs


def variations(settings: Settings, seed: int) -> list[tuple[Settings, int | None]]:
    """Returns the given settings, then each budget, cache size and instruction set, with seeds for their orders."""
    pick = random.Random(seed)
    *fast, portable = instruction_sets()
    count = max(len(_BUDGETS), len(fast) + 1)
    isas = [*((fast or [portable]) * count)[: count - 1], portable]  # portable C is very slow, so it comes last
    budgets, caches = (pick.sample(values, len(values)) * count for values in (_BUDGETS, _CACHES_MB))
    runs: list[tuple[Settings, int | None]] = [(settings, None)]
    for index, isa in enumerate(isas):
        threads = 1 if index == 0 else pick.randint(2, max(2, usable_cores()))
        varied = replace(settings, isa=isa, threads=threads, max_batch_tokens=budgets[index], cache_mb=caches[index])
        runs.append((varied, pick.randrange(1000)))
    return runs
