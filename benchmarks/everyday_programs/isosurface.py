"""Metaballs become a triangle mesh by marching tetrahedra, with look-up tables and an atomic counter."""

import numpy as np

RES = 96
BALLS = 12
MAX_TRIANGLES = 400_000
LEVEL = 1.0
CORNERS = [(k & 1, k >> 1 & 1, k >> 2) for k in range(8)]
TETRAHEDRA = [(0, 1, 3, 7), (0, 3, 2, 7), (0, 2, 6, 7), (0, 6, 4, 7), (0, 4, 5, 7), (0, 5, 1, 7)]


def triangle_table():
    """For each set of inside corners, the edges that hold the vertices of up to two triangles."""
    table = np.full((16, 6, 2), -1, np.int32)
    for case in range(1, 15):
        inside = [k for k in range(4) if case >> k & 1]
        outside = [k for k in range(4) if k not in inside]
        edges = [(a, b) for a in inside for b in outside]
        if len(edges) == 4:
            edges = [edges[k] for k in (0, 1, 2, 2, 1, 3)]
        table[case, : len(edges)] = edges
    return table


def build(ti):
    vec3 = ti.math.vec3
    Ball = ti.types.struct(centre=vec3, radius=float)
    balls = Ball.field(shape=BALLS)
    density = ti.field(float, (RES + 1,) * 3)
    corners = ti.Vector.field(3, int, 8)
    tetrahedra = ti.field(int, (6, 4))
    edges = ti.Vector.field(2, int, (16, 6))
    vertices = ti.Vector.field(3, float, 3 * MAX_TRIANGLES)
    normals = ti.Vector.field(3, float, 3 * MAX_TRIANGLES)
    triangles = ti.field(int, ())
    area_by_height = ti.Vector.field(2, float, 16)

    corners.from_numpy(np.array(CORNERS, np.int32))
    tetrahedra.from_numpy(np.array(TETRAHEDRA, np.int32))
    edges.from_numpy(triangle_table())
    phases = np.random.default_rng(5).uniform(0, 6.28, (BALLS, 3))

    def place_balls(time):
        for k in range(BALLS):
            balls[k].centre = (0.5 + 0.3 * np.sin(phases[k] + time)).tolist()
            balls[k].radius = 0.05 + 0.003 * k

    @ti.func
    def potential(p):
        total = 0.0
        for k in range(BALLS):
            total += balls[k].radius ** 2 / ((p - balls[k].centre).norm_sqr() + 1e-6)
        return total

    @ti.kernel
    def sample():
        for node in ti.grouped(density):
            density[node] = potential(node / RES)

    @ti.func
    def crossing(a, b):
        t = (LEVEL - density[a]) / (density[b] - density[a])
        return (a + t * (b - a)) / RES

    @ti.func
    def polygonize(cell, tet):
        case = 0
        for k in ti.static(range(4)):
            if density[cell + corners[tetrahedra[tet, k]]] > LEVEL:
                case |= 1 << k
        first = 0
        while first < 6:
            if edges[case, first][0] < 0:
                break
            slot = ti.atomic_add(triangles[None], 1)
            if slot < MAX_TRIANGLES:
                for k in range(3):
                    edge = edges[case, first + k]
                    a = cell + corners[tetrahedra[tet, edge[0]]]
                    b = cell + corners[tetrahedra[tet, edge[1]]]
                    vertices[3 * slot + k] = crossing(a, b)
            first += 3

    @ti.kernel
    def march() -> int:
        triangles[None] = 0
        for cell in ti.grouped(ti.ndrange(RES, RES, RES)):
            inside = 0
            for offset in ti.static(CORNERS):
                if density[cell + ti.Vector(offset)] > LEVEL:
                    inside += 1
            if inside != 0 and inside != 8:
                for tet in range(6):
                    polygonize(cell, tet)
        return min(triangles[None], MAX_TRIANGLES)

    @ti.kernel
    def shade(count: int):
        for v in range(3 * count):
            slope = vec3(0)
            for d in ti.static(range(3)):
                h = 1e-3 * ti.Vector.unit(3, d, float)
                slope[d] = potential(vertices[v] - h) - potential(vertices[v] + h)
            normals[v] = slope.normalized(1e-12)

    @ti.kernel
    def measure(count: int):
        for t in range(count):
            a, b, c = vertices[3 * t], vertices[3 * t + 1], vertices[3 * t + 2]
            area = 0.5 * (b - a).cross(c - a).norm()
            up = (normals[3 * t].z + normals[3 * t + 1].z + normals[3 * t + 2].z) / 3
            area_by_height[min(int((a.z + b.z + c.z) / 3 * 16), 15)] += area * ti.Vector([1, up])

    frame = 0

    def step():
        nonlocal frame
        place_balls(0.01 * frame)
        sample()
        count = march()
        shade(count)
        area_by_height.fill(0)
        measure(count)
        frame += 1

    return step, area_by_height.to_numpy
