"""Taichi's inner modules, such as `ti.lang.impl`, with the names that programs take from them.

Each also has the public names of `ti`, so `ti.lang.matrix.Matrix` needs no entry.
"""

import operator
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from labkit.base.scalars import SCALAR_TYPES, DataType
from labkit.lang.ad.kernel_grad import Kernel
from labkit.lang.api import archs, compound, linalg, math, profiler, startup, types
from labkit.lang.core import tracing
from labkit.lang.fields.arrays import ArrayArgument, ArrayType
from labkit.lang.functions.func import Func
from labkit.lang.functions.signatures import template
from labkit.lang.values import arithmetic, dtypes, functions, matrix_type, struct
from labkit.lang.values.matrix import elementwise


class _TypeClass(type):
    """A class of Taichi's that stands for some of labkit's types. Calling it makes one."""

    make: Callable[..., Any]
    includes: Callable[[Any], bool]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.make(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return cls.includes(value)


class MatrixType(metaclass=_TypeClass):
    @staticmethod
    def make(n: int, m: int, ndim: int, dtype: Any) -> compound.MatrixType:
        return compound.MatrixType((n, m)[:ndim], dtype)

    @staticmethod
    def includes(value: Any) -> bool:
        return isinstance(value, matrix_type.MatrixType)


class VectorType(metaclass=_TypeClass):
    make = staticmethod(compound.vector)

    @staticmethod
    def includes(value: Any) -> bool:
        return isinstance(value, matrix_type.MatrixType) and value.ndim == 1


class StructType(metaclass=_TypeClass):
    make = staticmethod(compound.struct)

    @staticmethod
    def includes(value: Any) -> bool:
        return isinstance(value, struct.StructType)


class _Runtime:
    """What `get_runtime()` gives."""

    sync = staticmethod(startup.sync)
    default_fp, default_ip, default_up = (
        property(partial(lambda spec, _: dtypes.resolve(spec), spec)) for spec in (float, int, dtypes.uint)
    )

    @property
    def prog(self) -> SimpleNamespace:
        """Never None, because kernels run without `ti.init` too."""
        return SimpleNamespace(config=lambda: startup.cfg, synchronize=startup.sync)

    @property
    def inside_kernel(self) -> bool:
        return in_taichi_scope()


def in_taichi_scope() -> bool:
    return tracing.active.get() is not None


def to_numpy_type(dt: Any) -> type[np.generic]:
    kind: type[np.generic] = dtypes.resolve(dt).numpy.type
    return kind


def to_pytorch_type(dt: Any) -> Any:
    import torch

    return getattr(torch, dtypes.resolve(dt).numpy.name)


def to_taichi_type(dt: Any) -> DataType:
    """The scalar type for one of NumPy's or PyTorch's."""
    is_torch = type(dt).__module__ == "torch"
    return dtypes.resolve(np.dtype(str(dt).removeprefix("torch.")) if is_torch else dt)


def _operations() -> dict[str, Callable[..., Any]]:
    """The operators as functions, which apply to each entry of a vector or matrix."""
    scalar: dict[str, Callable[..., Any]] = {
        **{
            name: getattr(operator, name)
            for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "neg")
        },
        **{f"cmp_{name}": getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
        **{
            name: getattr(arithmetic, name)
            for name in ("bit_and", "bit_or", "bit_xor", "bit_not", "logical_not")
        },
        "bit_shl": operator.lshift,
        "bit_sar": operator.rshift,
        "logical_and": lambda a, b: arithmetic.select(a, b, a),
        "logical_or": lambda a, b: arithmetic.select(a, a, b),
    }
    lifted = {name: _entry_by_entry(function) for name, function in scalar.items()}
    return lifted | {"ifte": functions.select, "clz": math.clz, "popcnt": math.popcnt}


def _entry_by_entry(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: elementwise(function, *operands)


def _primitive_types() -> dict[str, Any]:
    reals = [*(each for each in SCALAR_TYPES.values() if each.is_float), float]
    integers = [*(each for each in SCALAR_TYPES.values() if not each.is_float), int, bool]
    return {
        "real_types": reals,
        "integer_types": integers,
        "all_types": reals + integers,
        "real_type_ids": list(map(id, reals)),
        "integer_type_ids": list(map(id, integers)),
        "type_ids": list(map(id, reals + integers)),
    }


def _members() -> dict[str, Mapping[str, Any]]:
    """The names of each module, after those of its parent."""
    of_types = {name: getattr(types, name) for name in types.__all__}
    of_profiler = {name: each for name, each in vars(profiler).items() if "profiler" in name.lower()}
    of_matrix = {"MatrixType": MatrixType, "VectorType": VectorType}
    settings = {
        "current_cfg": lambda: startup.cfg,
        "default_cfg": lambda: startup.cfg,
        "get_runtime": _Runtime,
    }
    return {
        **{
            f"lang.{name}": {}
            for name in (
                "_ndarray",
                "_ndrange",
                "enums",
                "exception",
                "field",
                "mesh",
                "runtime_ops",
                "snode",
            )
        },
        "_funcs": {},
        "math.mathimpl": vars(math),
        "lang.any_array": {"AnyArray": ArrayArgument},
        "lang.expr": {"Expr": arithmetic.Expr},
        "lang.impl": {**settings, "inside_kernel": in_taichi_scope, "Expr": arithmetic.Expr},
        "lang.kernel_impl": {"Kernel": Kernel, "Func": Func},
        "lang.matrix": of_matrix,
        "lang.misc": {
            "is_arch_supported": archs.is_arch_supported,
            "is_extension_supported": archs.is_extension_supported,
            "get_host_arch_list": lambda: [archs.cpu],
        },
        "lang.ops": _operations(),
        "lang.struct": {"StructType": StructType},
        "lang.util": {
            "to_numpy_type": to_numpy_type,
            "to_pytorch_type": to_pytorch_type,
            "to_taichi_type": to_taichi_type,
            "has_pytorch": lambda: find_spec("torch") is not None,
            "cook_dtype": dtypes.resolve,
            "in_taichi_scope": in_taichi_scope,
            "in_python_scope": lambda: not in_taichi_scope(),
        },
        "types.annotations": {**of_types, "Template": template},
        "types.compound_types": of_types,
        "types.ndarray_type": {**of_types, "NdarrayType": ArrayType},
        "types.primitive_types": {**of_types, **_primitive_types()},
        "types.utils": of_types,
        **{f"profiler.{name}_profiler": of_profiler for name in ("kernel", "memory", "scoped")},
        "profiler.kernel_metrics": vars(profiler),
        **{
            f"linalg.{name}": vars(linalg)
            for name in ("matrixfree_cg", "sparse_cg", "sparse_matrix", "sparse_solver")
        },
        "experimental": {},
        "_lib": {},
        "_lib.core": {
            "Arch": archs.Arch,
            "DataType": DataType,
            "arch_name": lambda arch: arch.name,
            "host_arch": lambda: archs.cpu,
            "data_type_size": lambda dtype: dtype.numpy.itemsize,
            **{f"with_{arch.name}": partial(archs.is_arch_supported, arch) for arch in archs.gpu},
        },
    }


def _public(module: ModuleType, name: str) -> Any:
    ti = sys.modules["labkit"]
    if name == "__all__":
        names = {name: each for name, each in (vars(ti) | vars(module)).items() if name[0] != "_"}
        return [name for name, each in names.items() if not isinstance(each, ModuleType)]
    if name[0] == "_" or name not in dir(ti):
        raise AttributeError(f"`ti{module.__name__.removeprefix('labkit')}` has no `{name}` in labkit")
    return getattr(ti, name)


def install() -> None:
    """Make the modules, as attributes of their parents and as what `import` finds."""
    for path, members in _members().items():
        module = sys.modules[f"labkit.{path}"] = ModuleType(f"labkit.{path}")
        vars(module).update({name: each for name, each in members.items() if name[0] != "_"})
        vars(module)["__getattr__"] = partial(_public, module)
        parent, _, name = module.__name__.rpartition(".")
        setattr(sys.modules[parent], name, module)
