import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from labkit.layouts.mesh_files.polygons import triangulate

DART = [(0, 0), (2, 1), (4, 0), (2, 3)]
COMB = [(0, 0), (5, 0), (5, 3), (4, 3), (4, 1), (3, 1), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)]
SQUARE_WITH_MIDPOINTS = [(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1)]
BRIDGED_HOLE = [(0, 0), (3, 0), (3, 3), (0, 3), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)]


def star(seed):
    angles = np.linspace(0, 2 * np.pi, 25, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)]) * np.random.default_rng(seed).uniform(
        1, 9, (25, 1)
    )


@pytest.mark.parametrize("outline", [DART, COMB, SQUARE_WITH_MIDPOINTS, BRIDGED_HOLE, star(0), star(1)])
def test_triangles_cover_the_polygon_once_from_any_corner_and_in_any_plane(outline):
    flat, corners = np.unique(np.array(outline, float), axis=0, return_inverse=True)
    x, y = np.transpose(outline)
    area = (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2
    for start in range(len(corners)):
        turn = Rotation.from_rotvec(np.random.default_rng(start).normal(size=3) * 2)
        points = turn.apply(np.pad(flat, ((0, 0), (0, 1)))) + 10

        triangles = triangulate(points, np.roll(corners, start), np.array([len(corners)]))

        a, b, c = points[triangles.T]
        areas = np.cross(b - a, c - a) @ turn.apply([0, 0, 1]) / 2
        assert len(triangles) == len(corners) - 2
        assert areas.min() > 1e-6
        assert areas.sum() == pytest.approx(area)


def test_faces_of_mixed_sizes_keep_their_order():
    points = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], float)
    triangles = triangulate(points, np.array([3, 2, 1, 0, 1, 2, 3, 2, 1, 0]), np.array([3, 4, 3]))
    assert triangles.tolist() == [[3, 2, 1], [0, 1, 2], [0, 2, 3], [2, 1, 0]]


@pytest.mark.parametrize("outline", [[(0, 0), (3, 2), (3, 0), (0, 1)], [(0, 0), (1, 0), (2, 0), (3, 0)]])
def test_an_outline_that_crosses_itself_or_has_no_area_still_gives_triangles(outline):
    points = np.pad(np.array(outline, float), ((0, 0), (0, 1)))
    assert triangulate(points, np.arange(4), np.array([4])).shape == (2, 3)
