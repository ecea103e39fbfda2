"""Brings the lists of active blocks up to date, as the previous step of a simulation would have."""

import dataclasses
from collections.abc import Iterable

from labkit.base.scalars import i64
from labkit.compiler.options import Options
from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.frontend.intrinsics import grouped
from labkit.lang.functions.signatures import template
from labkit.lang.kernels.kernel import Kernel
from labkit.runtime import config


@Kernel
def _count_active(x: template()) -> i64:  # type: ignore[valid-type]
    count = i64(0)
    for _ in grouped(x):
        count += 1
    return count  # type: ignore[no-any-return]


def sparse_paths(fields: Iterable[Field]) -> list[ScalarField]:
    """Returns one scalar field for each innermost sparse node."""
    paths = {
        (scalar.storage, *(node.number for _, node in scalar.placement.sparse_nodes)): scalar
        for field in fields
        for scalar in field.scalar_fields()
        if scalar.placement.is_sparse and scalar.storage.alive
    }
    return list(paths.values())


def list_active_cells(scalars: Iterable[ScalarField]) -> list[int]:
    """Builds each field's list of active cells and returns its length. One thread keeps the order fixed."""
    with config.using(dataclasses.replace(config.current(), options=Options())):
        return [_count_active(scalar) for scalar in scalars]
