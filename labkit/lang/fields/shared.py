"""`ti.simt.block.SharedArray`: memory that the threads of one block share."""

import math
import operator
from typing import Any

from labkit.base.errors import TaichiTypeError
from labkit.compiler.ir.places import Buffer, FieldPlace
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields.cells import index_ops
from labkit.lang.fields.declaring import component_names
from labkit.lang.values import dtypes
from labkit.lang.values.matrix import ARRAY_LIKE
from labkit.lang.values.matrix_type import MatrixType
from labkit.lang.values.references import Cell, Reference, gather
from labkit.layouts.placement import Level, Placement

_MOST_BYTES = 1 << 24


class SharedArray:
    """An array of scalars, vectors or matrices, of which each block has its own. It starts as zeros."""

    def __init__(self, shape: Any, dtype: Any) -> None:
        tracing.current("`SharedArray`")
        try:
            self.shape = tuple(map(operator.index, shape if isinstance(shape, ARRAY_LIKE) else [shape]))
        except TypeError:
            problem = "the shape of a `SharedArray` must be integers that are known while compiling"
            raise TaichiTypeError(
                hinted(problem, "use a global, a template or `n = ti.static(64)`")
            ) from None
        self.dtype = dtype
        self._element = dtype.shape if isinstance(dtype, MatrixType) else ()
        self._scalar = dtype.dtype if isinstance(dtype, MatrixType) else dtypes.resolve(dtype)
        self._cell_bytes = math.prod(self._element) * self._scalar.nbytes
        self._nbytes = math.prod(self.shape) * self._cell_bytes
        self._places: list[FieldPlace] = []
        if min(self.shape, default=0) < 1:
            raise ValueError(f"the shape of a `SharedArray` must be positive sizes, not {self.shape}")
        if self._nbytes > _MOST_BYTES:
            problem = f"a `SharedArray` of {self._nbytes:,} bytes is far more than any GPU gives a block"
            raise ValueError(hinted(problem, "keep these values in a field"))

    def __repr__(self) -> str:
        return f"<SharedArray of shape {self.shape}>"

    def cell(self, key: Any, name: str) -> Reference:
        """`name` is what the source calls the array. Messages show the first that it gets."""
        tracing.current().join_block("a `SharedArray`")
        if not self._places:
            buffer, size = Buffer(name, "shared", self._nbytes), self._scalar.nbytes
            levels = (Level(tuple(enumerate(self.shape)), False, self._cell_bytes),)
            for at, component in enumerate(component_names(self._element)):
                layout = Placement(self._scalar, self.shape, (0,) * len(self.shape), levels, at * size)
                self._places.append(FieldPlace(name + component, buffer, layout))
        indices = index_ops(key, len(self.shape), name)
        return gather(self._element, [Cell(place, indices) for place in self._places])
