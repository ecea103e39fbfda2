"""Runs a program under the profiler, counts its frames, and stops it.

Only the first launch of each kernel reaches Python's side of the profiler. Calls are recorded in frames
1, 2, 4, 8 and so on, so that a recent frame is at hand however the program ends.
"""

import inspect
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from types import FrameType
from typing import Any

from labkit.base.scalars import Number
from labkit.gui import ui
from labkit.gui.canvas import Canvas
from labkit.gui.gui import GUI
from labkit.gui.screens import FrameFolder
from labkit.gui.viewer import ClosedError, Viewer
from labkit.profiling.counters.time_model.prediction import Seconds
from labkit.profiling.programs.calls import Recorder
from labkit.profiling.programs.frame import Frame
from labkit.profiling.programs.interception import Function, intercepting
from labkit.profiling.programs.script import Script, own_settings
from labkit.profiling.sandbox.reachability import is_users_module
from labkit.profiling.times.profiler import Profile, Profiler
from labkit.profiling.tracebacks import hiding_our_frames
from labkit.runtime import config
from labkit.runtime.cpu.executable import CpuExecutable
from labkit.runtime.launch_hook import LaunchHook, observing
from labkit.runtime.program import Launch, Program

_DRAWING_CLASSES = (Viewer, GUI, Canvas, ui.Window, ui.Canvas, ui.Scene, ui.Gui)


@dataclass(frozen=True)
class ProgramRun:
    """`error` is what ended the program, unless it finished, exited with 0, or `was_stopped` by a limit.

    `programs` are the CPU's, by their numbers in the `profile`. `kernel_seconds` and `launches` cover all.
    """

    script: Path
    error: BaseException | None
    was_stopped: bool
    frames: int
    seconds: float
    drawing_seconds: float
    compile_seconds: float
    kernel_seconds: Seconds[str]
    launches: Counter[Program]
    programs: Sequence[Program]
    profile: Profile
    frame: Frame | None


class _Stopped(BaseException):
    """Unwinds the program. As an interrupt does, it passes `except Exception`."""


class _Watcher(LaunchHook):
    def __init__(self, script: Script, most_frames: int | None) -> None:
        self.profiler = Profiler(config.available_cores())
        self.ignored: set[Program] = set()
        self.launches_before: dict[Program, int] = {}
        self.gpu_seconds = Seconds[str]()
        self.frames, self.drawing_seconds, self.compile_seconds = 0, 0.0, 0.0
        self.frame: Frame | None = None
        self.next_kernel = ""
        self._script, self._most_frames = script, most_frames
        self._viewers: list[Viewer] = []
        self._is_drawing = self._stops_at_frame = self._stops_at_launch = False
        self._recorder: Recorder | None = Recorder()

    @contextmanager
    def watching(self, most_seconds: float | None) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(self.profiler.running())
            stack.enter_context(observing(self))
            for owner in _DRAWING_CLASSES:
                for name, member in list(vars(owner).items()):
                    if inspect.isfunction(member) and name[0] != "_" and name != "animate":
                        stack.enter_context(intercepting(owner, name, self._draw))
            for owner in (GUI, ui.Window):
                stack.enter_context(intercepting(owner, "__init__", self._open))
            # Compressing pictures that nobody asked for would be the largest part of many a profile.
            stack.enter_context(intercepting(FrameFolder, "present", lambda *_: None))
            stack.callback(self._finish)
            if most_seconds:
                for delay, at_once in ((most_seconds, False), (2 * most_seconds, True)):
                    timer = threading.Timer(min(delay, threading.TIMEOUT_MAX), self._expire, [at_once])
                    timer.start()
                    stack.callback(timer.cancel)
            if self._recorder:
                self._recorder.start()
            yield

    def launch(self, launch: Launch) -> tuple[Number, ...]:
        program = launch.program
        if program not in self.launches_before:
            self.launches_before[program] = program.launches - 1
            self.compile_seconds += program.compile_seconds * (program.launches == 1)
            self.profiler.note(program)
            if self._recorder and not self.frames:
                self._recorder.start()  # The main loop may begin after any number of calls.
        if self._stops_at_launch:
            self.launches_before[program] += 1
            self.next_kernel = self.next_kernel or program.name
            raise _Stopped
        results = launch.run()
        if not isinstance(program.executable, CpuExecutable):
            self.gpu_seconds[program.name] += launch.seconds
        elif not self._stops_at_launch:
            self.ignored.add(program)
        return results

    def _expire(self, at_once: bool) -> None:
        self._stops_at_frame = True
        if at_once or not self._viewers:
            self._stops_at_launch = True
            self.ignored.clear()

    def _draw(self, function: Function, owner: object, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_drawing:
            return function(owner, *args, **kwargs)
        frame = getattr(owner, "frame", 0)
        self._is_drawing, started = True, perf_counter()
        try:
            result = function(owner, *args, **kwargs)
        finally:
            self._is_drawing = False
            self.drawing_seconds += perf_counter() - started
        if isinstance(owner, Viewer) and owner.frame > frame:
            self._next_frame()
        return result

    def _open(self, function: Function, viewer: Viewer, /, *args: Any, **kwargs: Any) -> None:
        self._draw(function, viewer, *args, **kwargs)
        self._viewers.append(viewer)

    def _next_frame(self) -> None:
        self._keep_frame(ends_in_show=True)
        self.frames += 1
        if self._stops_at_frame or self.frames == self._most_frames:
            self._expire(at_once=True)
            raise _Stopped
        # A frame without a launch, as when the program is paused or has two windows, is no use.
        if (self.frames + 1).bit_count() == 1 or self._recorder:
            self._recorder = Recorder()
            self._recorder.start()

    def _keep_frame(self, *, ends_in_show: bool) -> None:
        if recorder := self._recorder:
            recorder.stop()
            if any(call.kernels for call in recorder.calls):
                self._recorder = None
                if ends_in_show or self.frame is None or not self.frame.is_whole:
                    is_whole = recorder.is_whole and ends_in_show and self.frames > 0
                    variables = _variables(sys._getframe()) | vars(self._script.main)
                    self.frame = Frame(self._script, self.frames + 1, recorder.calls, is_whole, variables)

    def _finish(self) -> None:
        self._keep_frame(ends_in_show=False)
        for viewer in self._viewers:
            viewer.close()


def _variables(frame: FrameType | None) -> dict[str, Any]:
    """The locals of the script's running functions. Those of an outer one win."""
    found: dict[str, Any] = {}
    while frame and frame.f_code is not Script.run.__code__:
        if is_users_module(frame.f_globals.get("__name__", "")):
            found |= frame.f_locals
        frame = frame.f_back
    return found if frame else {}


def run_program(
    path: Path, arguments: Sequence[str], frames: int | None, seconds: float | None
) -> ProgramRun:
    """Runs the script until it ends, or has shown that many `frames`, or has run for that many `seconds`."""
    script, error, was_stopped = Script(path, arguments), None, False
    with own_settings(), script.entered():
        watcher = _Watcher(script, frames)
        with watcher.watching(seconds):
            started = perf_counter()
            try:
                hiding_our_frames(script.run)()
            except _Stopped:
                was_stopped = True
            except ClosedError:
                pass
            except BaseException as raised:
                raised.with_traceback(
                    raised.__traceback__ and raised.__traceback__.tb_next
                )  # Without this frame.
                error = None if isinstance(raised, SystemExit) and not raised.code else raised
            elapsed = perf_counter() - started
        profile, kernel_seconds = watcher.profiler.profile(), watcher.gpu_seconds
        for key, task in profile.tasks.items():
            kernel_seconds[key.kernel] += task.seconds
    frame = watcher.frame
    if frame and not frame.is_whole:
        frame = frame.main_loop(kernel_seconds, watcher.next_kernel)
    return ProgramRun(
        path,
        error,
        was_stopped,
        watcher.frames,
        elapsed,
        watcher.drawing_seconds,
        watcher.compile_seconds,
        kernel_seconds,
        +Counter({each: each.launches - before for each, before in watcher.launches_before.items()}),
        [each for each in watcher.launches_before if isinstance(each.executable, CpuExecutable)],
        profile,
        frame,
    )
