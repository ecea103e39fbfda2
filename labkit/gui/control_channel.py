"""Carries input from the browser while a cell runs.

A busy kernel reads no widget messages, but its control channel has a thread of its own. Where a front end
keeps widgets from that channel, their messages are taken from the kernel's queue instead.
Both ways use inner parts of ipykernel, so `pyproject.toml` bounds its version.
"""

import asyncio
import functools
import threading
import weakref
from importlib.metadata import version
from typing import Any, Protocol

import zmq

from labkit.base.locks import new_lock

MESSAGE_TYPE = "labkit_gui_input"
_HAS_QUEUE = version("ipykernel").startswith("6.")


class Listener(Protocol):
    def receive_at_once(self, content: dict[str, Any]) -> None:
        """Called on the control channel's thread, or by `read_ahead`."""


class ControlChannel:
    def __init__(self, shell: Any) -> None:
        self.listeners: weakref.WeakValueDictionary[str, Listener] = weakref.WeakValueDictionary()
        self._kernel, self._lock = shell.kernel, new_lock()
        self._cell_runs = self._kernel.get_parent().get("msg_type") == "execute_request"
        self._kernel.control_handlers[MESSAGE_TYPE] = self._handle
        shell.events.register("pre_run_cell", lambda _: self._note_cell(True))
        shell.events.register("post_run_cell", lambda _: self._note_cell(False))

    def read_ahead(self) -> None:
        """Delivers the listeners' widget messages that wait for the running cell to end. All else waits on.

        It does nothing on ipykernel 7, which has no such queue.
        """
        kernel = self._kernel
        if not _HAS_QUEUE or threading.current_thread() is not threading.main_thread():
            return
        kernel.shell_stream.flush(zmq.POLLIN)
        waiting = kernel.msg_queue._queue  # Nothing else leaves it, so an interrupt here loses no cell.
        for entry in list(waiting):
            _number, dispatch, arguments = entry
            if dispatch == kernel.dispatch_shell and self._deliver(*arguments):
                waiting.remove(entry)

    def _deliver(self, frames: list[Any]) -> bool:
        """Returns True if the message was a listener's."""
        session = self._kernel.session
        try:
            # Reading the content here would make the kernel refuse the message later, as a replay.
            message = session.deserialize(session.feed_identities(frames, False)[1], False, False)
            content = session.unpack(message["content"]) if message["msg_type"] == "comm_msg" else {}
        except (ValueError, TypeError):
            return False  # The kernel will report it.
        listener = self.listeners.get(content.get("comm_id", ""))
        if listener is None or content["data"].get("method") != "custom":
            return False
        listener.receive_at_once(content["data"]["content"])
        # The sender waits for this.
        session.send(self._kernel.iopub_socket, "status", {"execution_state": "idle"}, message)
        self._restore_status(message)
        return True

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
