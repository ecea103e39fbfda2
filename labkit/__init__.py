"""The `ti` namespace: `import labkit as ti` takes the place of `import taichi as ti`."""

# ruff: noqa: F401

import pkgutil as _pkgutil
import sys as _sys
from typing import Any as _Any

from labkit import lang
from labkit.base.errors import (
    TaichiAssertionError,
    TaichiCompilationError,
    TaichiIndexError,
    TaichiNameError,
    TaichiRuntimeError,
    TaichiRuntimeTypeError,
    TaichiSyntaxError,
    TaichiTypeError,
)
from labkit.base.scalars import f16, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64
from labkit.lang import ad, particles
from labkit.lang.ad.kernel_grad import Kernel as _Kernel
from labkit.lang.api import algorithms, linalg, math, profiler, quant, simt, sparse, types
from labkit.lang.api import inner_names as _inner_names
from labkit.lang.api.archs import (
    amdgpu,
    arm64,
    cpu,
    cuda,
    dx11,
    dx12,
    extension,
    gles,
    gpu,
    metal,
    opengl,
    vulkan,
    x64,
    x86_64,
)
from labkit.lang.api.compound import Matrix, Struct, Vector, dataclass
from labkit.lang.api.simt.block import global_thread_idx
from labkit.lang.api.startup import (
    CRITICAL,
    DEBUG,
    ERROR,
    INFO,
    TRACE,
    WARN,
    cfg,
    init,
    is_logging_effective,
    reset,
    set_logging_level,
    sync,
)
from labkit.lang.api.types import (
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint1,
    uint8,
    uint16,
    uint32,
    uint64,
)
from labkit.lang.core.diagnostics import KernelWarning, PrecisionWarning
from labkit.lang.core.unavailable import missing_attribute as _missing_attribute
from labkit.lang.fields.arranging import root
from labkit.lang.fields.bitpacking import BitpackedFields
from labkit.lang.fields.caching import assume_in_range, block_local, cache_read_only, mesh_local
from labkit.lang.fields.cells import get_addr
from labkit.lang.fields.declaring import Layout, field
from labkit.lang.fields.field import Field, MatrixField, ScalarField
from labkit.lang.fields.ndarray import MatrixNdarray, Ndarray, ScalarNdarray, VectorNdarray, ndarray
from labkit.lang.fields.shapes import axes
from labkit.lang.fields.snode import FieldsBuilder, SNode
from labkit.lang.fields.sparse import (
    activate,
    append,
    deactivate,
    deactivate_all_snodes,
    is_active,
    length,
    no_activate,
    rescale_index,
)
from labkit.lang.fields.struct_field import StructField
from labkit.lang.frontend.elements import mesh_patch_idx
from labkit.lang.frontend.intrinsics import (
    atomic_add,
    atomic_and,
    atomic_max,
    atomic_min,
    atomic_mul,
    atomic_or,
    atomic_sub,
    atomic_xor,
    bit_vectorize,
    block_dim,
    grouped,
    loop_config,
    ndrange,
    static,
    static_assert,
    static_print,
    stop_grad,
)
from labkit.lang.functions.func import Func as _Func
from labkit.lang.functions.func import PyFunc as _PyFunc
from labkit.lang.functions.func import RealFunc as _RealFunc
from labkit.lang.functions.func import data_oriented
from labkit.lang.functions.signatures import ref, template
from labkit.lang.linalg.decompositions import polar_decompose, svd
from labkit.lang.linalg.eigen import eig, sym_eig
from labkit.lang.linalg.solve import solve
from labkit.lang.meshes.mesh import Mesh
from labkit.lang.meshes.patcher import Patcher
from labkit.lang.values.functions import (
    abs,
    acos,
    asin,
    atan2,
    bit_cast,
    bit_shr,
    cast,
    ceil,
    cos,
    exp,
    floor,
    frexp,
    log,
    max,
    min,
    one,
    pow,
    randn,
    random,
    raw_div,
    raw_mod,
    round,
    rsqrt,
    select,
    sin,
    sqrt,
    tan,
    tanh,
    zero,
)
from labkit.runtime.fusion.block import FusedBlock as _FusedBlock

__version__ = (1, 7, 4)  # Of the language, which programs test. The package's metadata has labkit's own.

kernel, func, real_func, pyfunc = _Kernel, _Func, _RealFunc, _PyFunc
inv, Tape, fused = Matrix.inverse, ad.Tape, _FusedBlock
MeshInstance, sparse_matrix_builder = Mesh, types.sparse_matrix_builder

i, j, k, l = axes(0), axes(1), axes(2), axes(3)  # noqa: E741
ij, ik, il, jk, jl, kl = i + j, i + k, i + l, j + k, j + l, k + l
ijk, ijl, ikl, jkl, ijkl = ij + k, ij + l, ik + l, jk + l, ij + kl

# Users reach these as `ti.math` and so on, and import from them under those names.
_sys.modules.update(
    {
        f"labkit.{name}": globals()[name]
        for name in ("ad", "algorithms", "linalg", "math", "particles", "profiler", "sparse", "types")
    }
)
lang.simt = simt
_sys.modules.update(
    {
        f"labkit.{package}simt{part}": _sys.modules[simt.__name__ + part]
        for package in ("", "lang.")
        for part in ("", *(f".{name}" for name in simt.__all__))
    }
)
_inner_names.install()


def load_ipython_extension(shell: _Any) -> None:
    """`%load_ext labkit` adds the `%%tikernel` magic."""
    from labkit import magic

    magic.load_ipython_extension(shell)


_LOADED_ON_FIRST_USE = {
    "GUI": "labkit.gui.gui:GUI",
    "tools": "labkit.tools",
    "ui": "labkit.ui",
    **{name: f"labkit.io.arguments:{name}" for name in ("rgb_to_hex", "hex_to_rgb")},
    **{name: f"labkit.tools:{name}" for name in ("imread", "imwrite", "imshow", "imresize")},
    **{name: f"labkit.tools:{name}" for name in ("PLYWriter", "VideoManager")},
}


def __dir__() -> list[str]:
    return sorted({*globals(), *_LOADED_ON_FIRST_USE})


def __getattr__(name: str) -> _Any:
    if name in _LOADED_ON_FIRST_USE:
        return _pkgutil.resolve_name(_LOADED_ON_FIRST_USE[name])
    raise _missing_attribute("ti", name)
