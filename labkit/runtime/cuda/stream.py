"""The queue of launches on the GPU, and what they report.

A launch does not wait. If it fails, later ones do nothing until `settle` has raised its error, and
whatever hands a result to the user calls `settle` first.
"""

import atexit
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.base.locks import new_lock
from labkit.base.scalars import Number
from labkit.compiler.ir.messages import Site
from labkit.runtime.cuda.cupy_device import open_gpu
from labkit.runtime.cuda.device import ALIGNMENT, Allocation, Device
from labkit.runtime.slots import record_format
from labkit.runtime.storage.scratch_pool import ScratchPool

LOG_BYTES = 64 << 20
KEPT_STAGING_BYTES = 64 << 20
_NO_LIMIT = _END_OF_LOG = 2**64 - 1

Listed = dict[int, frozenset[int]]
"""By a sparse tree's address, the nodes whose lists are up to date."""


class Status(NamedTuple):
    """As in `labkit.cuh`."""

    last_step: int = _NO_LIMIT
    returned: int = 0
    failure: int = 0
    log_words: int = 0
    log_capacity: int = 0


class Reporter(NamedTuple):
    """A kernel that can fail or print. Its workspace starts with the record of a failure."""

    name: str
    sites: Sequence[Site]
    workspace: Allocation
    workspace_bytes: int


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


class Stream:
    """The queue of launches. Hold `lock` from the first use of `steps` or `staging` until one is queued."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.lock = new_lock()
        self.steps = 1
        self.status = self.zeroed(8 * len(Status._fields))
        self.unsettled: dict[int, Reporter] = {}  # By the address of the workspace.
        self.printer: Reporter | None = None  # The kernel whose records may be in the log.
        self.listed: Listed = {}  # After the queued work.
        self._log: Allocation | None = None
        self._staging: tuple[int, Allocation] | None = None
        self.scratch = ScratchPool(lambda nbytes: (memory := self.zeroed(nbytes), memory.ptr))
        self._reset()

    def zeroed(self, nbytes: int) -> Allocation:
        nbytes = aligned(max(nbytes, 1))
        allocation = self.device.allocate(nbytes)
        self.device.zero(allocation.ptr, nbytes)
        return allocation

    def log(self) -> Allocation:
        with self.lock:
            self._log = self._log or self.device.allocate(LOG_BYTES)
            return self._log

    def staging(self, nbytes: int) -> Allocation:
        """Room for one launch's NumPy arrays. A small one is kept, since allocating waits for the device."""
        if self._staging and self._staging[0] >= nbytes:
            return self._staging[1]
        allocation = self.device.allocate(nbytes)
        if nbytes <= KEPT_STAGING_BYTES:
            self._staging = nbytes, allocation
        return allocation

    def read(self, address: int, target: NDArray[Any]) -> None:
        """Download a result, unless a launch before it has failed."""
        with self.lock:
            self.settle()
            if target.size:
                self.device.download(address, target)

    def write(self, address: int, source: NDArray[Any]) -> None:
        if source.size:
            self.device.upload(address, source)

    def synchronize(self) -> None:
        self.device.wait()
        self.settle()

    def settle(self) -> None:
        """Raise the error of a queued launch, and show what `printer` has printed.

        It waits only if there may be something to report.
        """
        with self.lock:
            printer = self.printer
            if not (self.unsettled or printer):
                return
            status = Status(*self._words(self.status.ptr, len(Status._fields)).tolist())
            failure = self._failure(status) if status.failure else None
            log = None
            if printer and status.log_words:
                log = self._words(self.log().ptr, min(status.log_words, status.log_capacity))
            if failure or status.log_words:
                self._reset()
            self.unsettled, self.printer = {}, None
        try:
            if printer and log is not None:
                _show(printer, log, complete=status.log_words <= status.log_capacity)
        finally:
            if failure:
                raise failure

    def clean(self, reporter: Reporter) -> None:
        """Reset the workspace and the scratch pool, which a launch that stopped half way leaves dirty."""
        self.listed.clear()  # The tasks that refresh them may have been skipped.
        self.scratch.discard()
        self.device.zero(reporter.workspace.ptr, reporter.workspace_bytes)

    def _reset(self) -> None:
        self.device.upload(self.status.ptr, np.array(Status(log_capacity=LOG_BYTES // 8), np.uint64))

    def _words(self, address: int, count: int) -> NDArray[np.uint64]:
        words = np.empty(count, np.uint64)
        self.device.download(address, words)
        return words

    def _failure(self, status: Status) -> Exception:
        name, sites, workspace, _ = reporter = self.unsettled[status.failure]
        site = sites[self._words(workspace.ptr, 1).item()]
        layout = record_format(site)
        error = site.exception(layout.unpack(self._words(workspace.ptr, layout.size // 8).data)[1:])
        if status.last_step + 1 < self.steps:
            error.add_note(f"`{name}` failed on the GPU, and the work queued after it was skipped.")
        self.clean(reporter)
        return error


def _show(printer: Reporter, log: NDArray[np.uint64], *, complete: bool) -> None:
    layouts = [record_format(site) for site in printer.sites]
    position, printed = 0, []
    while position < len(log) and (number := log.item(position)) != _END_OF_LOG:
        values: tuple[Number, ...] = layouts[number].unpack_from(log.data, 8 * position)[1:]
        printed.append(printer.sites[number].text(values))
        position += 1 + len(values)
    print("".join(printed), end="")
    if not complete:
        warnings.warn(
            f"`{printer.name}` filled the GPU's log: only its first {len(printed):,} prints are shown",
            RuntimeWarning,
            stacklevel=1,
        )


_opened: Stream | None = None
_opening = new_lock()


def current() -> Stream:
    """Opens the GPU on first use. Raises `CudaUnavailableError`."""
    global _opened
    with _opening:
        if _opened is None:
            _opened = Stream(open_gpu())
            atexit.register(_opened.settle)  # A script's last launch must not fail unseen.
        return _opened


def device_name() -> str | None:
    """The name of the GPU, or None if none is in use."""
    return _opened.device.name if _opened else None


def synchronize() -> None:
    """Wait for the GPU, if it is in use, and raise the error of any launch."""
    if _opened is not None:
        _opened.synchronize()
