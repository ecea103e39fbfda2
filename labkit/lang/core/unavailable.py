"""The names of Taichi that labkit leaves out."""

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


def missing_attribute(owner: str, name: str) -> AttributeError:
    if name in _REASONS:
        return UnavailableNameError(f"`{owner}.{name}` is not available: {_REASONS[name]}")
    return AttributeError(f"`{owner}` has no attribute `{name}`")
