"""What a kernel writes in place of NumPy's functions, for the hints of errors."""

_SAME_NAME = ("sin", "cos", "tan", "tanh", "exp", "log", "sqrt", "floor", "ceil", "round")
IN_KERNELS = {name: f"ti.{name}" for name in _SAME_NAME} | {
    "arcsin": "ti.asin",
    "arccos": "ti.acos",
    "arctan2": "ti.atan2",
    "absolute": "abs",
    "minimum": "ti.min",
    "maximum": "ti.max",
    "power": "ti.pow",
    "where": "ti.select",
    "clip": "ti.math.clamp",
    "sign": "ti.math.sign",
    "isnan": "ti.math.isnan",
    **{name: f"v.{name}()" for name in ("norm", "sum", "min", "max")},
    **{name: f"v.{name}(w)" for name in ("dot", "cross")},
}
