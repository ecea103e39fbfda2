"""Finds the system's numbers for the threads that run kernels, which hardware counters attach to."""

import threading
from ctypes import CFUNCTYPE, c_bool, c_int64, c_void_p

from labkit.runtime.cpu.support import support

_TASK = CFUNCTYPE(None, c_void_p, c_int64)
_PATIENCE_SECONDS = 30


def worker_ids(threads: int) -> list[int]:
    """The caller's and then the workers'. It shares out a task in which each waits for all the others."""
    native, ids, everyone = support(), [0] * threads, threading.Barrier(threads)

    def report(_frame: int | None, worker: int) -> None:
        ids[worker] = threading.get_native_id()
        everyone.wait(_PATIENCE_SECONDS)

    task = _TASK(report)
    share = CFUNCTYPE(None, c_int64, _TASK, c_void_p, c_int64, c_int64, c_int64)(
        native.addresses["labkit_share"]
    )
    with native.lock:
        native.start_threads(threads)
        try:
            share(0, task, None, threads, 1, threads)
            report(None, 0)
        except BaseException:
            everyone.abort()
            raise
        finally:
            CFUNCTYPE(c_bool)(native.addresses["labkit_end_task"])()
    return ids
