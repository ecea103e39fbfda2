"""A box of tetrahedra, and its surface."""

import itertools
from collections import Counter

import numpy as np


class TetMesh:
    def __init__(self, cells, dx):
        shape = [c + 1 for c in cells]
        self.vertices = np.indices(shape).reshape(3, -1).T * dx
        tets = []
        for cell in np.ndindex(*cells):
            # Each order of the axes is a path between opposite corners of the cube, and one tetrahedron.
            for order in itertools.permutations(np.eye(3, dtype=int)):
                tets.append(np.ravel_multi_index(np.cumsum([cell, *order], axis=0).T, shape))
        self.tets = np.array(tets)
        inverted = np.linalg.det(self.vertices[self.tets[:, 1:]] - self.vertices[self.tets[:, :1]]) < 0
        self.tets[inverted] = self.tets[inverted][:, [1, 0, 2, 3]]

    def surface(self):
        faces = self.tets[:, [[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]]].reshape(-1, 3)
        count = Counter(frozenset(f) for f in faces)
        return np.array([f for f in faces if count[frozenset(f)] == 1])
