"""A bounding volume hierarchy, built in NumPy and walked with a stack."""

from enum import IntEnum

import numpy as np
import taichi as ti
from geometry import INF, Hit, Sphere, Triangle

STACK_SIZE = 24


class Kind(IntEnum):
    INNER = 0
    SPHERE = 1
    TRIANGLE = 2


AABB = ti.types.struct(lo=ti.math.vec3, hi=ti.math.vec3)
Node = ti.types.struct(box=AABB, kind=ti.i8, left=ti.i32, right=ti.i32)


@ti.func
def hits_box(box, origin, inverse, t_max):
    t0, t1 = (box.lo - origin) * inverse, (box.hi - origin) * inverse
    return max(ti.min(t0, t1).max(), 0) <= min(ti.max(t0, t1).min(), t_max)


@ti.data_oriented
class BVH:
    def __init__(self, spheres, triangles):
        self.spheres = Sphere.field(shape=len(spheres))
        self.triangles = Triangle.field(shape=(len(triangles),))
        self.shapes = {Kind.SPHERE: self.spheres, Kind.TRIANGLE: self.triangles}
        leaves = []
        for kind, shapes in ((Kind.SPHERE, spheres), (Kind.TRIANGLE, triangles)):
            for i, shape in enumerate(shapes):
                self.shapes[kind][i] = shape
                leaves.append((*shape.bounds(), kind, i))

        self.nodes = Node.field()
        ti.root.dense(ti.i, 2 * len(leaves) - 1).place(self.nodes)
        rows = []
        self._build(leaves, rows)
        lo, hi, kind, left, right = map(np.array, zip(*rows, strict=True))
        self.nodes.from_numpy(
            {
                "box": {"lo": lo.astype(np.float32), "hi": hi.astype(np.float32)},
                "kind": kind.astype(np.int8),
                "left": left.astype(np.int32),
                "right": right.astype(np.int32),
            }
        )

    def _build(self, leaves, rows):
        index = len(rows)
        rows.append((*leaves[0], -1))
        if len(leaves) > 1:
            lo = np.min([leaf[0] for leaf in leaves], axis=0)
            hi = np.max([leaf[1] for leaf in leaves], axis=0)
            axis = np.argmax(np.std([leaf[0] + leaf[1] for leaf in leaves], axis=0))
            leaves.sort(key=lambda leaf: leaf[0][axis] + leaf[1][axis])
            half = len(leaves) // 2
            children = self._build(leaves[:half], rows), self._build(leaves[half:], rows)
            rows[index] = (lo, hi, Kind.INNER, *children)
        return index

    @ti.func
    def intersect(self, ray, t_max=INF):
        hit = Hit(t=t_max, material=-1)
        inverse = 1.0 / ray.direction
        stack = ti.Vector([0] * STACK_SIZE, ti.i32)
        top = 1
        while top:
            top -= 1
            node = self.nodes[stack[top]]
            if not hits_box(node.box, ray.origin, inverse, hit.t):
                continue
            if node.kind == Kind.INNER:
                stack[top], stack[top + 1] = node.right, node.left
                top += 2
            for kind, shapes in ti.static(list(self.shapes.items())):
                if node.kind == kind:
                    shape = shapes[node.left]
                    if (t := shape.intersect(ray)) < hit.t:
                        hit.t = t
                        hit.material = shape.material
                        hit.set_face_normal(ray, shape.normal(ray.at(t)))
        return hit.material >= 0, hit
