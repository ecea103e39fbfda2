"""Keeps long float sums accurate where a parallel loop scatters them. It runs just before lowering.

An f32 cell stops growing at 2**24 times its terms. Widening every cell would slow all scatters, though few
have such a hot cell. So the updates stay as they are, and a small sample of the iterations does more:

    for each iteration:
      x[k] += term
      if the iteration is sampled:
        if k has been sampled several times:  move what x[k] holds to an f64 total in a table
    add each total to its cell, rounding once

A cell is sampled in proportion to its terms, so it sums blocks of about the sampling period. Where a
field or array has few cells for the loop's length, what they held before goes to the totals first.
"""

from labkit.compiler.passes.reductions.hot_cells.sampling import sum_hot_cells

__all__ = ["sum_hot_cells"]
