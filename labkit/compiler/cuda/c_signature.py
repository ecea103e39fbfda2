"""The parameters of a task's function, and the frame from which a launch takes them.

The frame is a row of 8-byte slots, each with its value in its first bytes: the step, the kernel's
parameters, the addresses of its buffers, and then the addresses in `SERVICES`.
"""

from labkit.compiler.cuda.c_text import FunctionText
from labkit.compiler.cuda.sharing import Sharing
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.places import ArrayPlace, Buffer, Place, base_name
from labkit.compiler.schedule.gpu_target import MAX_PARAMETER_BYTES, MAX_STATIC_SHARED_BYTES

SERVICES = ("status", "printed", "failure", "results", "partials", "frame")
"""`frame` is a copy of the frame on the device, for a task in a graph or with too many parameters."""


def _pointer_key(place: Place) -> object:
    """The components of a field share a pointer. Two pointers reach one cell only if arrays overlap."""
    return place.buffer, base_name(place), place.dtype


def _is_shared(place: Place) -> bool:
    return place.buffer.kind == "shared"


def _in_words(buffer: Buffer) -> int:
    return -(-buffer.nbytes // 8)


class CSignature:
    """The parameters of a task's function. It takes only those that its body uses."""

    def __init__(self, kernel: Kernel, task: ops.Task, sharing: Sharing) -> None:
        self.text = FunctionText()
        order = ("step", *kernel.params, *kernel.buffers, *SERVICES)
        self._slots: dict[object, int] = {thing: slot for slot, thing in enumerate(order)}
        self._taken: dict[object, tuple[int, str, str]] = {}
        self._shared: dict[Buffer, tuple[str, str]] = {}
        places = {op.place for op in task.body.walk() if isinstance(op, ops.Access)}
        self._written = {_pointer_key(place) for place in places if place.resource in sharing.written}
        # `__restrict__` would also let the compiler move an access across a barrier.
        aliased = {ArrayPlace, *sharing.volatile, *sharing.synchronized}
        self._aliased = {_pointer_key(place) for place in places if place.resource in aliased}
        shared = sum(
            {place.buffer: _in_words(place.buffer) for place in places if _is_shared(place)}.values()
        )
        self.dynamic_bytes = 8 * shared if 8 * shared > MAX_STATIC_SHARED_BYTES else 0

    def fixed(self, name: str) -> str:
        """The step, or one of `SERVICES`."""
        self._taken[name] = self._slots[name], {"step": "u64", "status": "Status*"}.get(name, "u64*"), name
        return name

    def param(self, param: Op) -> str:
        assert isinstance(param, ops.Param)
        if param not in self._taken:
            self._taken[param] = self._slots[param], str(param.dtype), self.text.users_name(param.name)
        return self._taken[param][2]

    def pointer(self, place: Place) -> str:
        if _is_shared(place):
            return self._shared_array(place)
        key = _pointer_key(place)
        if key not in self._taken:
            type_ = f"{'const ' * (key not in self._written)}{place.dtype}*"
            type_ += " __restrict__" * (key not in self._aliased)
            self._taken[key] = self._slots[place.buffer], type_, self.text.users_name(base_name(place))
        return self._taken[key][2]

    def _shared_array(self, place: Place) -> str:
        """The places in a shared buffer have one type."""
        if place.buffer not in self._shared:
            name, length = self.text.fresh("shared"), place.buffer.nbytes // place.dtype.nbytes
            declaration = f"__shared__ {place.dtype} {name}[{length}]"
            if self.dynamic_bytes:
                start = sum(map(_in_words, self._shared))
                declaration = f"{place.dtype}* const {name} = ({place.dtype}*)(dynamic_shared + {start})"
            self._shared[place.buffer] = name, f"    {declaration};"
        return self._shared[place.buffer][0]

    def variables(self) -> dict[str, str]:
        """The type of each parameter and shared array, by its name."""
        taken = {name: type_.removesuffix(" __restrict__") for _, type_, name in self._taken.values()}
        return taken | {name: f"{line.split()[1]}*" for name, line in self._shared.values()}

    def finish(self, loaded: int) -> tuple[list[str], list[int], list[str]]:
        """The parameters, the slot of each, and the statements that must open the body.

        So many of the first slots are `loaded` from `frame`, or all if the parameters would be too large.
        """
        taken, shared = sorted(self._taken.values()), [line for _, line in self._shared.values()]
        if 8 * len(taken) > MAX_PARAMETER_BYTES:
            loaded = len(self._slots)
        loads = [
            f"    {type_} {name} = from_word<{type_.removesuffix(' __restrict__')}>(frame[{slot}]);"
            for slot, type_, name in taken
            if slot < loaded
        ]
        passed = [each for each in taken if each[0] >= loaded]
        passed += [(self._slots["frame"], "const u64* __restrict__", "frame")] * bool(loads)
        return [f"{type_} {name}" for _, type_, name in passed], [each[0] for each in passed], shared + loads
