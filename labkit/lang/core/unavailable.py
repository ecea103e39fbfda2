"""The names of Taichi that labkit leaves out."""

from typing import NoReturn

from labkit.lang.core.diagnostics import UnavailableNameError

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
    return AttributeError(f"`{owner}` has no attribute `{name}`")
