"""Chooses where a model with recurrent layers keeps its state along a trunk."""

from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.models.frames import mrope_positions_of
from riparian.engine.runtime.cache import Cache, Node
from riparian.engine.runtime.forest import StatePlan

_WORTH_A_STATE = 64  # An unexpected fork gets a state if it is this many tokens after the last state.


def place_states(cache: Cache, trunk: TokenIds, start: Node, fork: int, root_length: int, resume_at: int) -> StatePlan:
    """Chooses the nodes after `start` that get a state, and returns the plan for running from `start`.

    `fork` is the length of the trunk's longest cached prefix, whose keys and values are written again. States go after
    the root, which every request shares; at a fork that is far from any state; at `resume_at`, where the key's next
    request will go on; and at the trunk's end, where its branches begin.
    """
    states = cache.states
    begin = len(start.path)
    load = states[start]
    if begin != resume_at:
        states.mark_evictable(start)

    shared_lengths = {root_length}
    if fork - max(begin, root_length) >= _WORTH_A_STATE and fork < (resume_at or len(trunk)):
        shared_lengths.add(fork)
    saves = {}
    for length in sorted({*shared_lengths, resume_at, len(trunk)}):
        if begin < length <= len(trunk):
            node = cache.match(trunk[:length])
            saves[length - begin] = states.assign(node, length in shared_lengths)
            if length != resume_at:
                states.mark_evictable(node)
    return StatePlan(load, saves, mrope_positions_of(trunk)[begin:-1])
