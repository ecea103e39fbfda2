"""Errors for names that `ti` lacks: those of Taichi that labkit leaves out, and likely guesses."""

from typing import NoReturn

from labkit.lang.core.diagnostics import UnavailableNameError, hinted
from labkit.lang.core.numpy_names import IN_KERNELS

_LEFT_OUT = {
    "textures": "Texture Format texture rw_texture",
    "graphs and AOT": "graph aot DeviceCapability",
    "mesh builders; call `ti.Patcher.load_mesh`, and then `place` on its elements": "TetMesh TriMesh",
    "exchange with Paddle": "from_paddle to_paddle",
}
_REASONS = {
    name: f"labkit leaves out {feature}" for feature, names in _LEFT_OUT.items() for name in names.split()
}


def left_out(owner: str, name: str) -> property:
    """A member that raises. A `__getattr__` would slow down every other attribute of its class."""

    def refuse(_: object) -> NoReturn:
        raise missing_attribute(owner, name)

    return property(refuse)


def missing_attribute(owner: str, name: str) -> AttributeError:
    if name in _REASONS:
        return UnavailableNameError(f"`{owner}.{name}` is not available: {_REASONS[name]}")
    problem, hint = f"`{owner}` has no attribute `{name}`", _hint_for_guess(name) if owner == "ti" else None
    return AttributeError(hinted(problem, hint) if hint else problem)


def _hint_for_guess(name: str) -> str | None:
    if name in ("sum", "mean"):
        return "add a field's cells up in a loop, with `+=`; a vector has `v.sum()`"
    if name in IN_KERNELS:
        return f"use `{IN_KERNELS[name]}`"
    if name.upper() in ("AOS", "SOA"):
        return f"use `ti.Layout.{name.upper()}`"
    if len(name) == len(set(name)) > 1 and set(name) <= set("ijkl"):
        nodes = "".join(f".dense(ti.{axis}, n)" for axis in name)
        return f"for this order, give each axis a node of its own, as in `ti.root{nodes}`"
    return None
