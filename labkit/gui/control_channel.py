"""Carries input from the browser while a cell runs.

A busy kernel reads no widget messages, but its control channel has a thread of its own.
"""

import asyncio
import functools
import weakref
from typing import Any, Protocol

from labkit.base.locks import new_lock

MESSAGE_TYPE = "labkit_gui_input"


class Listener(Protocol):
    def receive_at_once(self, content: dict[str, Any]) -> None:
        """Called on the control channel's thread."""


class ControlChannel:
    def __init__(self, shell: Any) -> None:
        self.listeners: weakref.WeakValueDictionary[str, Listener] = weakref.WeakValueDictionary()
        self._kernel, self._lock = shell.kernel, new_lock()
        self._cell_runs = self._kernel.get_parent().get("msg_type") == "execute_request"
        self._kernel.control_handlers[MESSAGE_TYPE] = self._handle
        shell.events.register("pre_run_cell", lambda _: self._note_cell(True))
        shell.events.register("post_run_cell", lambda _: self._note_cell(False))

    def _handle(self, _stream: object, _identities: object, message: dict[str, Any]) -> None:
        if listener := self.listeners.get(message["content"]["id"]):
            listener.receive_at_once(message["content"])
        asyncio.get_running_loop().call_soon(self._restore_status, message)

    def _note_cell(self, runs: bool) -> None:
        with self._lock:
            self._cell_runs = runs

    def _restore_status(self, message: dict[str, Any]) -> None:
        """Reports "busy" again while a cell runs, because the kernel reports "idle" after any message."""
        with self._lock:
            if self._cell_runs:
                self._kernel.session.send(
                    self._kernel.iopub_socket, "status", {"execution_state": "busy"}, message
                )


of_shell = functools.cache(ControlChannel)
