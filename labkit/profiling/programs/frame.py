"""One frame of a program, as a step that the lab can run again and again."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from labkit.lang.fields.field import Field
from labkit.profiling.programs.calls import Call, main_loop, repeat
from labkit.profiling.programs.script import Script
from labkit.profiling.sandbox.reachability import Names, reach
from labkit.runtime import config, workspace

LONGEST_SECONDS = 0.02
"""Of a frame's kernels. Sliders and searches are slow on a longer step."""
_LEAST_COVER = 0.9


@dataclass(frozen=True)
class Frame:
    """The `calls` of frame `number`. Make it under the program's settings.

    It `is_whole` if it has all the calls between two `show`s. The `variables` name the fields.
    """

    script: Script
    number: int
    calls: Sequence[Call]
    is_whole: bool
    variables: dict[str, Any]
    is_main_loop: bool = False
    settings: config.Config = field(default_factory=config.current)
    space: workspace.Workspace = field(default_factory=workspace.current)

    @property
    def launches(self) -> Counter[str]:
        return Counter(name for call in self.calls for name in call.kernels)

    @property
    def description(self) -> str:
        count, part = self.launches.total(), "one pass of the main loop of " * self.is_main_loop
        return f"{part}frame {self.number}, with {count:,} launch{'es' * (count != 1)}"

    def main_loop(self, kernel_seconds: Mapping[str, float], next_kernel: str = "") -> "Frame":
        """Itself if no call repeats. The program was stopped just before `next_kernel`, if that is given."""
        if not (loop := main_loop(self.calls, kernel_seconds)):
            return self
        # It must go on from where the program stopped, or it might add to a grid that is not cleared.
        first = next((at for at, call in enumerate(loop) if call.kernels[:1] == [next_kernel]), 0)
        return replace(self, calls=[*loop[first:], *loop[:first]], is_main_loop=True)

    def shortened(self, launch_seconds: Mapping[str, float]) -> "Frame":
        """Its main loop, if it is long and that loop's kernels take nearly all of its time."""
        seconds = {name: count * launch_seconds.get(name, 0) for name, count in self.launches.items()}
        if self.is_main_loop or sum(seconds.values()) <= LONGEST_SECONDS:
            return self
        loop = self.main_loop(seconds)
        return (
            loop
            if sum(map(seconds.__getitem__, loop.launches)) >= _LEAST_COVER * sum(seconds.values())
            else self
        )

    @functools.cached_property
    def data(self) -> dict[str, Any]:
        """The fields and arrays that the calls can reach, by the program's names for them."""
        used, known = reach(self.calls), reach(Names(self.variables, tuple(self.variables)))
        names = {id(each): name for name, each in (known.fields | known.arrays).items()}
        data: dict[str, Any] = {}
        for path, each in (used.fields | used.arrays).items():
            name = names.get(id(each)) or path
            data[f"unnamed[{len(data)}]" if name in data or name.startswith("[") else name] = each
        return data

    @property
    def fields(self) -> dict[str, Field]:
        return {name: each for name, each in self.data.items() if isinstance(each, Field)}

    @property
    def step(self) -> Callable[[], None]:
        """The lab does not look into our own functions, so it finds the fields only under their names."""
        return functools.partial(lambda _: repeat(self.calls), Names(self.data, tuple(self.data)))

    @contextmanager
    def entered(self) -> Iterator[None]:
        """With the modules, the settings and the gradient fields of the program."""
        with (
            self.script.entered(),
            config.using(self.settings),
            workspace.using(gradients=self.space.gradients),
        ):
            yield
