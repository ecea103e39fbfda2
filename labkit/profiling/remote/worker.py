"""The functions that a Dask worker runs."""

import dataclasses
import socket
from collections.abc import Sequence

from distributed import get_worker

from labkit.profiling import jobs
from labkit.profiling.counters.sources import Method
from labkit.profiling.machine import describe_machine
from labkit.profiling.remote.serialization import pack, unpack, unpack_workload
from labkit.profiling.results.measurement import Host, Measurement
from labkit.profiling.sandbox.isolation import Sandbox, exclusive

_latest: dict[str, Sandbox] = {}
"""The experiment that this process last worked for, by its token."""


def perform(token: str, workload: bytes, call: bytes) -> bytes:
    """Runs one packed job. The lock keeps several threads or clients to one job at a time."""
    with exclusive:
        if token not in _latest:
            _latest.clear()
            _latest[token] = unpack_workload(workload)
        job, args = unpack(call)
        return pack(job(_latest[token], *args))


def measure(
    sandbox: Sandbox, request: jobs.Request, baselines: Sequence[Measurement], counting: Method | None
) -> tuple[jobs.Answer, int | None]:
    """Times and counts a configuration, and returns it without its IR, with its baseline's position."""
    measurement, traits = jobs.time_one(sandbox, request, baselines)
    if counting and measurement.kernels:
        jobs.add_counts(sandbox, counting, measurement, lambda *_: None)
    sent = dataclasses.replace(
        measurement,
        baseline=None,
        kernels=tuple(dataclasses.replace(each, listings=(), cuda_c=()) for each in measurement.kernels),
        host=Host(socket.gethostname(), get_worker().address, describe_machine()),
    )
    return (sent, traits), baselines.index(measurement.baseline) if measurement.baseline else None
