"""The keys from which launches derive their random numbers."""

import hashlib
from typing import NamedTuple

from labkit.base.locks import new_lock

_lock = new_lock()


class State(NamedTuple):
    """A position in a stream. Only launches of kernels that draw random numbers are counted."""

    seed: int = 0
    launches: int = 0


class RandomStream:
    _state = State()

    def get_state(self) -> State:
        return self._state

    def set_state(self, state: State) -> None:
        self._state = state

    def next_key(self) -> int:
        with _lock:
            seed, launches = self._state
            self._state = State(seed, launches + 1)
        return int.from_bytes(hashlib.blake2b(f"{seed} {launches}".encode(), digest_size=8).digest())
