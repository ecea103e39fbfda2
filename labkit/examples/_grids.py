"""The layouts that the grid applications share. Their kernels are the same in all of them."""

import numpy as np

import labkit as ti

GRIDS = ("dense", "pointer", "bitmasked", "hash")
GROUPINGS = ("soa", "aos")


def check_choice(name, value, choices):
    if value not in choices:
        raise ValueError(f"{name} is one of {', '.join(map(str, choices))}, not {value!r}")


def make_blocks(grid, shape, side):
    """A node of the kind `grid`, with one cell for each block of `side` cells along every axis."""
    check_choice("grid", grid, GRIDS)
    if any(size < side or size % side for size in shape):
        raise ValueError(f"the sides of the grid must be multiples of {side}, not {shape}")
    return getattr(ti.root, grid)(ti.axes(*range(len(shape))), [size // side for size in shape])


def place(parent, axes, side, fields, grouping="soa"):
    """Put dense cells under `parent`: an array for each component, or one array for them all."""
    check_choice("grouping", grouping, GROUPINGS)
    scalars = []
    for field in fields:
        if isinstance(field, ti.MatrixField):
            scalars += [field.get_scalar_field(i, j) for i, j in np.ndindex(field.n, field.m)]
        else:
            scalars.append(field)
    for group in [scalars] if grouping == "aos" else [[scalar] for scalar in scalars]:
        parent.dense(axes, side).place(*group)


@ti.kernel
def load(field: ti.template(), values: ti.types.ndarray()):
    """Write the values that are not zero to a scalar field, which activates only their blocks."""
    for cell in ti.grouped(values):
        if values[cell] != 0:
            field[cell] = values[cell]


def shell(n, inner, outer):
    """The cells of an n x n x n grid at a distance from its centre between these fractions of its side."""
    x = ((np.arange(n, dtype=np.float32) + 0.5) / n - 0.5) ** 2
    squared = x[:, None, None] + x[:, None] + x
    return (inner**2 <= squared) & (squared < outer**2)
