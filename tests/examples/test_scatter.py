import numpy as np
import pytest

from labkit.bench.programs.scatter import reference
from labkit.examples.scatter import METHODS, Scatter, cloud


@pytest.mark.parametrize("method", METHODS)
def test_the_wide_support_agrees_with_numpy_and_conserves(method):
    x, v = cloud(8, per_cell=3)
    scatter = Scatter(x, v, 8, method, support=5)
    scatter.transfer()
    grid = scatter.grid.to_numpy()
    assert np.allclose(grid, reference(x, v, 8, 5), atol=1e-5)
    assert grid.sum(axis=(0, 1, 2)) == pytest.approx([*v.sum(axis=0), len(x)], abs=1e-3)


def test_a_particle_whose_support_would_leave_the_grid_is_refused():
    with pytest.raises(ValueError, match="2 cells from its faces"):
        Scatter(np.ones((1, 3)), np.ones((1, 3)), 8, "naive")
