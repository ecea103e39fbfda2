"""The keys from which launches derive their random numbers."""

import hashlib
from typing import NamedTuple

from labkit.base.locks import new_lock


class State(NamedTuple):
    """Only launches of kernels that draw random numbers are counted."""

    seed: int = 0
    launches: int = 0


_state = State()
_lock = new_lock()


def get_state() -> State:
    return _state


def set_state(state: State) -> None:
    global _state
    _state = state


def next_key() -> int:
    with _lock:
        seed, launches = _state
        set_state(State(seed, launches + 1))
    return int.from_bytes(hashlib.blake2b(f"{seed} {launches}".encode(), digest_size=8).digest())
