"""Runs cells in a Jupyter kernel of their own, under limits of time and memory."""

import contextlib
import math
import queue
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from labkit.base.processes import descendants, kill_descendants
from labkit.exercises.checks import METADATA_KEY, Verdict

_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_TO_START = 120


class Limits(NamedTuple):
    """For one notebook. The memory is what its kernel and that kernel's children have resident."""

    seconds: float = math.inf
    memory_bytes: float = math.inf


class Stopped(Exception):
    """The kernel can run no more cells. `status` is `out of time`, `out of memory` or `crashed`."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


class Outcome(NamedTuple):
    """What a cell raised, and the verdict that it showed, if any."""

    error: str | None
    verdict: Verdict | None


class Runner:
    """A started kernel. It drops the cells' outputs, so a flood of them takes no memory here."""

    def __init__(self, manager: KernelManager, client: Any, limits: Limits) -> None:
        self._manager, self._client, self._limits = manager, client, limits
        self._start = self._last_look = time.monotonic()

    def run(self, source: str) -> Outcome:
        request = self._client.execute(source, allow_stdin=False, stop_on_error=False)
        error = verdict = None
        while True:
            self._enforce_limits()
            try:
                message = self._client.get_iopub_msg(timeout=_SECONDS_BETWEEN_LOOKS)
            except queue.Empty:
                continue
            if message["parent_header"].get("msg_id") != request:
                continue
            content = message["content"]
            if message["msg_type"] == "display_data" and METADATA_KEY in content["metadata"]:
                verdict = Verdict(**content["metadata"][METADATA_KEY])
            if content.get("execution_state") == "idle":
                break
        # A magic's usage error is in the reply alone.
        reply = self._reply_to(request)
        if reply["status"] == "error":
            error = f"{reply['ename']}: {reply['evalue']}"
        return Outcome(error, verdict)

    def _reply_to(self, request: str) -> Any:
        while True:
            self._enforce_limits()
            with contextlib.suppress(queue.Empty):
                message = self._client.get_shell_msg(timeout=_SECONDS_BETWEEN_LOOKS)
                if message["parent_header"].get("msg_id") == request:
                    return message["content"]

    def _enforce_limits(self) -> None:
        now = time.monotonic()
        if now - self._last_look < _SECONDS_BETWEEN_LOOKS:
            return
        self._last_look = now
        seconds, memory_bytes = self._limits
        if not self._manager.is_alive():
            raise Stopped("crashed", "The notebook's kernel died.")
        if now - self._start > seconds:
            raise Stopped("out of time", f"The notebook ran for over {seconds:g} s.")
        if memory_bytes < math.inf and _resident_bytes(self._manager) > memory_bytes:
            raise Stopped("out of memory", f"The notebook took over {memory_bytes / 2**30:g} GiB.")


@contextlib.contextmanager
def running(folder: Path, environment: Mapping[str, str], limits: Limits) -> Iterator[Runner]:
    """A kernel that works in `folder`. It is killed at the end, with its children."""
    # Without folders to search, the only kernel is this Python's own.
    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    manager.start_kernel(
        cwd=str(folder),
        env=dict(environment),
        extra_arguments=["--HistoryManager.enabled=False"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    client = manager.client()
    try:
        client.start_channels()
        try:
            client.wait_for_ready(_SECONDS_TO_START)
        except RuntimeError as error:
            raise Stopped("crashed", f"The notebook's kernel did not start: {error}.") from None
        yield Runner(manager, client, limits)
    finally:
        client.stop_channels()
        if pid := _pid(manager):
            kill_descendants(pid)
        manager.shutdown_kernel(now=True)


def _pid(manager: KernelManager) -> int | None:
    return getattr(manager.provisioner, "pid", None)


def _resident_bytes(manager: KernelManager) -> int:
    total, kernel = 0, _pid(manager)
    for pid in (kernel, *descendants(kernel)) if kernel else ():
        with contextlib.suppress(psutil.Error):
            total += psutil.Process(pid).memory_info().rss
    return total
