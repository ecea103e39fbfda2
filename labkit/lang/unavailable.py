"""The names of Taichi that labkit leaves out, or does not have yet."""

from labkit.lang.mistakes import UnavailableNameError

_LEFT_OUT = {
    "GGUI": "ui",
    "textures": "Texture Format texture rw_texture",
    "graphs and AOT": "graph aot DeviceCapability",
    "sparse matrices": "linalg sparse sparse_matrix_builder",
    "thread-level intrinsics": "simt global_thread_idx",
    "logging": "set_logging_level is_logging_effective",
    "references to the arguments of functions (use `ti.template()`)": "ref",
    "exchange with PyTorch and Paddle": "from_torch to_torch from_paddle to_paddle",
}
_NOT_YET = {
    "eigenvalues, solvers and sorting": "eig sym_eig solve algorithms",
}
_REASONS = {
    name: reason.format(feature)
    for features, reason in ((_LEFT_OUT, "labkit leaves out {}"), (_NOT_YET, "labkit does not have {} yet"))
    for feature, names in features.items()
    for name in names.split()
}


def missing_attribute(owner: str, name: str) -> AttributeError:
    if name in _REASONS:
        return UnavailableNameError(f"`{owner}.{name}` is not available: {_REASONS[name]}")
    return AttributeError(f"`{owner}` has no attribute `{name}`")
