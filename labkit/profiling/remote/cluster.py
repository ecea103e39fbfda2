"""Runs jobs on Dask's workers, one on each at a time, and retries a job whose worker is lost."""

import collections
import contextlib
import dataclasses
import pkgutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, Future, KilledWorker, wait

from labkit.profiling import jobs
from labkit.profiling.counters.sources import Method
from labkit.profiling.remote import identity, worker
from labkit.profiling.remote.serialization import pack, pack_workload, unpack
from labkit.profiling.results.measurement import Measurement
from labkit.profiling.sandbox.isolation import Sandbox
from labkit.profiling.verdicts.comparison import same_size

PATIENCE_SECONDS = 60.0
"""How long to wait while the cluster has no worker."""
_POLL_SECONDS = 0.2
# A job that has seen this many workers die is taken to be the cause.
_MOST_LOSSES = 2

_Call = tuple[Callable[..., Any], tuple[Any, ...]]


class WorkerLostError(RuntimeError):
    """Every worker that was given a job died while it ran it."""


class Cluster:
    def __init__(self, client: Client, sandbox: Sandbox) -> None:
        if not isinstance(client, Client):
            raise jobs.CannotSendError(
                f"the client must be a dask.distributed.Client, not {type(client).__name__}"
            )
        self._client, self._token = client, uuid.uuid4().hex
        self._workload = pack_workload(sandbox)
        self._checked: set[str] = set()
        if client.status == "running":
            self._workers(may_wait=False)
        self._delivered: dict[str, Future[Any]] = {}

    def perform(self, job: Callable[..., jobs.Result], *args: Any) -> jobs.Result:
        ((_, outcome),) = self._run(collections.deque([0]), lambda _: (job, args))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome  # type: ignore[no-any-return]

    def measure_each(
        self,
        requests: Sequence[jobs.Request],
        baselines: Callable[[], list[Measurement]],
        counting: Method | None,
    ) -> Iterator[jobs.Answer]:
        """Yields the answers as they finish.

        `baselines` returns those known so far; each worker times its own copy.
        """

        def call(number: int) -> _Call:
            bare = [
                dataclasses.replace(each, kernels=(), fields=(), counts=None, against_earlier=None)
                for each in baselines()
            ]
            return worker.measure, (requests[number], bare, counting)

        queue = collections.deque(range(len(requests)))
        unfinished = set(queue)
        firsts: dict[int, jobs.Answer] = {}
        for number, outcome in self._run(queue, call):
            request = requests[number]
            answer, position = (request.failed(outcome), None) if isinstance(outcome, Exception) else outcome
            measurement = answer[0]
            measurement.changes, measurement.pinned = request.changes, request.pinned
            measurement.values |= request.changes
            measurement.baseline = None if position is None else baselines()[position]
            if measurement.step and position is None:
                firsts[number] = answer
            else:
                unfinished.remove(number)
                yield answer
            # A size's baseline is its first in the list, whichever worker is the quickest.
            for number, answer in sorted(firsts.items()):
                if any(same_size(each.shapes, answer[0].shapes) for each in baselines()):
                    del firsts[number]
                    queue.appendleft(number)
                elif number == min(unfinished):
                    unfinished.remove(number)
                    yield firsts.pop(number)

    def _run(self, queue: collections.deque[int], call: Callable[[int], _Call]) -> Iterator[tuple[int, Any]]:
        """Yields each job's number with its result or its exception, as they finish. The queue may grow."""
        running: dict[str, tuple[int, Future[Any]]] = {}
        losses = collections.Counter[int]()
        try:
            while queue or running:
                alive = self._workers(may_wait=not running)
                for address in alive:
                    if queue and address not in running:
                        number = queue.popleft()
                        running[address] = number, self._submit(address, call(number))
                with contextlib.suppress(TimeoutError):
                    wait([future for _, future in running.values()], _POLL_SECONDS, "FIRST_COMPLETED")
                for address, (number, future) in list(running.items()):
                    if address in alive and not future.done():
                        continue
                    del running[address]
                    outcome = _outcome(future)
                    if isinstance(outcome, WorkerLostError):
                        self._delivered.pop(address, None)
                        losses[number] += 1
                        if losses[number] < _MOST_LOSSES:
                            queue.appendleft(number)
                            continue
                    yield number, outcome
        finally:
            for _, future in running.values():
                future.release()

    def _workers(self, *, may_wait: bool) -> list[str]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            if self._client.status != "running":
                raise ConnectionError(f"the Dask client is {self._client.status}; the finished rows are kept")
            if (alive := self._check(list(self._client.nthreads()))) or not may_wait:
                return alive
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"the cluster has had no worker for {PATIENCE_SECONDS:g} s; the finished rows are kept"
                )
            time.sleep(_POLL_SECONDS)

    def _check(self, addresses: list[str]) -> list[str]:
        """Returns the workers that answer. Raises if one has another Python or labkit."""
        if new := [address for address in addresses if address not in self._checked]:
            # Only the standard library is sure to be there.
            name = f"{identity.__name__}:IDENTITY"
            answers = self._client.run(pkgutil.resolve_name, name, workers=new, on_error="return")
            for address, answer in sorted(answers.items()):
                if answer == identity.IDENTITY:
                    self._checked.add(address)
                elif not isinstance(answer, OSError):  # That is a worker which has just been lost.
                    raise jobs.CannotSendError(_mismatch(address, answer))
        return [address for address in addresses if address in self._checked]

    def _submit(self, address: str, call: _Call) -> Future[Any]:
        there = {"workers": [address], "pure": False}
        if address not in self._delivered:
            self._delivered[address] = self._client.submit(bytes, self._workload, **there)
        workload = self._delivered[address]
        return self._client.submit(worker.perform, self._token, workload, pack(call), **there)


def _mismatch(address: str, answer: tuple[str, ...] | Exception) -> str:
    if isinstance(answer, Exception):
        problem = f"has an older labkit or none ({type(answer).__name__}: {answer})"
    else:
        theirs = " and ".join(each for each in answer if each not in identity.IDENTITY)
        ours = " and ".join(each for each in identity.IDENTITY if each not in answer)
        problem = f"has {theirs}, but this process has {ours}"
    return f"the Dask worker {address} {problem}; install the same Python and labkit there, and restart it"


def _outcome(future: Future[Any]) -> Any:
    lost = WorkerLostError(f"{_MOST_LOSSES} workers were lost while they ran it")
    try:
        # A result that went down with its worker would never come.
        return unpack(future.result(PATIENCE_SECONDS)) if future.status in ("finished", "error") else lost
    except (KilledWorker, TimeoutError, CancelledError):
        return lost
    except Exception as error:
        return error
    finally:
        future.release()
