"""Samples the instruction pointers of some threads with Linux's software clock, which needs no privilege."""

import mmap
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from labkit.profiling.counters.counts import CountersUnavailableError
from labkit.profiling.counters.perf_open import SOFTWARE, Event, open_event

_CPU_CLOCK = Event(SOFTWARE, 0)
_RING_PAGES = 8
_HEAD, _TAIL = 128, 129  # Words of the page before the ring.
_SAMPLE_HEADER, _TYPE_AND_SIZE = np.uint64(16 << 48 | 9), np.uint64(0xFFFF << 48 | 0xFFFFFFFF)


class _Ring:
    def __init__(self, descriptor: int) -> None:
        try:
            self._pages = mmap.mmap(descriptor, (1 + _RING_PAGES) * mmap.PAGESIZE)
        except OSError as error:
            raise CountersUnavailableError(f"there is no room for samples: {error.strerror}") from None
        self._words = np.frombuffer(self._pages, np.uint64)

    def take(self) -> list[int]:
        head, tail = int(self._words[_HEAD]), int(self._words[_TAIL])
        ring = self._words[mmap.PAGESIZE // 8 :]
        records = ring.take(np.arange(tail // 8, head // 8), mode="wrap")
        self._words[_TAIL] = head
        addresses: list[int] = records[1:][records[:-1] & _TYPE_AND_SIZE == _SAMPLE_HEADER].tolist()
        return addresses

    def close(self) -> None:
        del self._words
        self._pages.close()


@contextmanager
def sampling(threads: Sequence[int], per_second: int) -> Iterator[Counter[int]]:
    """Gives the samples at each address, which are complete at the end. `threads` are the system's numbers.

    Raises `CountersUnavailableError` where the system does not allow it.
    """
    samples, done, rings = Counter[int](), threading.Event(), list[_Ring]()

    def empty_rings() -> None:
        seconds_to_fill = _RING_PAGES * mmap.PAGESIZE / 16 / per_second
        finished = False
        while not finished:
            finished = done.wait(seconds_to_fill / 3)
            for ring in rings:
                samples.update(ring.take())

    with ExitStack() as stack:
        for thread in threads:
            if (descriptor := open_event(_CPU_CLOCK, thread, 10**9 // per_second)) is None:
                raise CountersUnavailableError("the system has no clock to sample by")
            stack.callback(os.close, descriptor)
            rings.append(_Ring(descriptor))
            stack.callback(rings[-1].close)
        reader = threading.Thread(target=empty_rings, daemon=True)
        reader.start()
        stack.callback(reader.join)
        stack.callback(done.set)
        yield samples
