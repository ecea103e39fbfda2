"""Lets a notebook see the order of cells in memory, and the order in which a loop visits them."""

from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import NDArray

from labkit.lang.fields.field import Field
from labkit.layouts.active_cells import cell_addresses
from labkit.profiling.knobs import with_options
from labkit.runtime import config


def byte_offsets(field: Field) -> NDArray[np.int64]:
    """Where each cell lies, from the start of its tree, which is the start of a cache line.

    A vector or matrix field has one more axis, for its components. An inactive cell has -1.
    """
    offsets = [
        cell_addresses(scalar.storage.for_reading(), scalar.placement) for scalar in field.scalar_fields()
    ]
    if numbering := field.scalar_fields()[0].numbering:
        offsets = [each[numbering.order.slots] for each in offsets]
    return offsets[0] if len(offsets) == 1 else np.stack(offsets, axis=-1)


def one_at_a_time() -> AbstractContextManager[None]:
    """Inside, a parallel loop runs on one thread and one lane, so an atomic counter records its order."""
    return config.using(with_options(config.current(), threads=1, lanes=1))
