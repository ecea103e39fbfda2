"""Other versions of an experiment's program: earlier texts, another experiment, and added functions."""

import ast
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from labkit.base.nesting import room_for_nesting
from labkit.profiling.sandbox.reachability import Reached, reach
from labkit.profiling.workload import Cell, Prepared, Workload
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.arrays import is_on_device

VERSION = "lab.version"
"""The setting that makes a trial run a `Version` in place of the experiment's own workload."""
MOST_EARLIER_TEXTS = 3


class Version(NamedTuple):
    """A workload, and its name in the column `version`.

    `bindings` are bound before its set-up. An added `function` takes the place of its step, and gets its
    arrays through `asarray`.
    """

    name: str
    workload: Workload
    bindings: Mapping[str, Any] = {}
    function: Callable[..., Any] | None = None
    asarray: Callable[[Any], Any] | None = None

    @property
    def title(self) -> str:
        return f"version {self.name}" if self.name.isdecimal() else self.name

    def set_up(self, overrides: Mapping[str, Any]) -> Prepared:
        self.workload.namespace.update(self.bindings)
        prepared, function = self.workload.set_up(overrides), self.function
        if function is None:
            return prepared
        arguments = _arguments(function, reach(prepared.root), prepared.values, self.asarray or (lambda a: a))
        return Prepared(lambda: _finished(function(**arguments)), (function, arguments), prepared.values)


class History:
    """The latest texts of one notebook cell. It holds their code, and none of their data."""

    def __init__(self) -> None:
        self._texts: dict[str, Version] = {}
        self._count = 0

    def name_of(self, cell: Cell) -> str:
        """A text that comes back gets its old number."""
        known = self._texts.get(_syntax(cell))
        return known.name if known else str(self._count + 1)

    def before(self, cell: Cell) -> list[Version]:
        """The other texts, the latest first."""
        own = _syntax(cell)
        return [each for text, each in reversed(self._texts.items()) if text != own][:MOST_EARLIER_TEXTS]

    def remember(self, cell: Cell) -> None:
        version, own = Version(self.name_of(cell), cell), _syntax(cell)
        self._count += self._texts.pop(own, None) is None
        self._texts = dict([*self._texts.items(), (own, version)][-1 - MOST_EARLIER_TEXTS :])

    def forget(self, version: Version) -> None:
        self._texts = {text: each for text, each in self._texts.items() if each is not version}


@room_for_nesting()
def _syntax(cell: Cell) -> str:
    """A change of comments or spacing is no edit."""
    return ast.dump(ast.parse(cell.source))


def _arguments(
    function: Callable[..., Any], reached: Reached, values: Mapping[str, Any], asarray: Callable[[Any], Any]
) -> dict[str, Any]:
    """For each parameter, what the set-up left under that name. A field of structs becomes a dict."""
    arguments: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        members = {at.partition(".")[2]: it for at, it in reached.fields.items() if at.startswith(f"{name}.")}
        if name in reached.fields:
            arguments[name] = asarray(reached.fields[name].to_numpy())
        elif members:
            arguments[name] = {member: asarray(field.to_numpy()) for member, field in members.items()}
        elif name in reached.arrays:
            arguments[name] = asarray(reached.arrays[name])
        elif name in reached.device_arrays:
            arguments[name] = reached.device_arrays[name].owner
        elif name in reached.values or name in values:
            arguments[name] = reached.values.get(name, values.get(name))
        elif parameter.default is parameter.empty and parameter.kind < parameter.VAR_KEYWORD:
            known = ", ".join(filter(str.isidentifier, {**reached.fields, **reached.arrays, **values}))
            raise ValueError(f"the parameter `{name}` names nothing that the set-up has; it has {known}")
    return arguments


def _finished(outputs: Any) -> Any:
    """Checks what an added function returned, and waits until the GPU has computed it."""
    if not isinstance(outputs, Mapping) or not outputs or not all(isinstance(name, str) for name in outputs):
        raise TypeError('the function must return its outputs by name, as in `return {"u": array}`')
    if any(map(is_on_device, outputs.values())):
        stream.current().device.wait_for_other_streams()
        stream.synchronize()
    return outputs
