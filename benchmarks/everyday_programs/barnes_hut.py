"""A galaxy by Barnes-Hut: a quadtree is built by serial insertion, and each star walks it with a stack."""

import numpy as np

N = 16384
MAX_NODES = 8 * N
MAX_DEPTH = 20
STACK = 64
EMPTY, BRANCH = -1, -2
THETA, SOFTENING, DT = 0.6, 1e-4, 1e-4


def build(ti):
    pos, vel = ti.Vector.field(2, ti.f32), ti.Vector.field(2, ti.f32)
    mass = ti.field(ti.f32)
    ti.root.dense(ti.i, N).place(pos, vel, mass)
    acc = ti.Vector.field(2, ti.f32, N)

    node_mass, node_size, node_star = ti.field(ti.f32), ti.field(ti.f32), ti.field(ti.i32)
    node_moment, node_children = ti.Vector.field(2, ti.f32), ti.field(ti.i32)
    table = ti.root.dense(ti.i, MAX_NODES)
    table.place(node_mass, node_size, node_star, node_moment)
    table.dense(ti.jk, 2).place(node_children)
    node_count = ti.field(ti.i32, ())

    rng = np.random.default_rng(2)
    r, angle = 0.4 * rng.random(N) + 0.005, rng.uniform(0, 2 * np.pi, N)
    outward = np.stack([np.cos(angle), np.sin(angle)], 1)
    pos.from_numpy((0.5 + r[:, None] * outward).astype(np.float32))
    vel.from_numpy((1.5 * outward[:, ::-1] * (-1, 1)).astype(np.float32))
    mass.from_numpy((rng.uniform(0.5, 1.5, N) / N).astype(np.float32))

    @ti.func
    def new_node(size):
        node = min(ti.atomic_add(node_count[None], 1), MAX_NODES - 1)
        node_mass[node] = 0
        node_moment[node] = [0, 0]
        node_size[node] = size
        node_star[node] = EMPTY
        for which in ti.static(ti.grouped(ti.ndrange(2, 2))):
            node_children[node, which] = EMPTY
        return node

    @ti.func
    def child_of(node, which):
        child = node_children[node, which]
        if child == EMPTY:
            child = new_node(node_size[node] / 2)
            node_children[node, which] = child
        return child

    @ti.func
    def deposit(node, star):
        node_mass[node] += mass[star]
        node_moment[node] += mass[star] * pos[star]

    @ti.func
    def insert(star):
        node, depth = 0, 0
        centre = ti.Vector([0.5, 0.5])
        while depth < MAX_DEPTH:
            resident = node_star[node]
            if resident == EMPTY:
                node_star[node] = star
                deposit(node, star)
                break
            if resident != BRANCH:
                moved = child_of(node, ti.cast(pos[resident] > centre, ti.i32))
                node_star[moved] = resident
                deposit(moved, resident)
                node_star[node] = BRANCH
            deposit(node, star)
            which = ti.cast(pos[star] > centre, ti.i32)
            centre += (which - 0.5) * node_size[node] / 2
            node = child_of(node, which)
            depth += 1

    @ti.kernel
    def build_tree():
        node_count[None] = 0
        new_node(1.0)
        star = 0
        while star < N:
            insert(star)
            star += 1

    @ti.func
    def pull(offset):
        return offset / (offset.norm_sqr() + SOFTENING) ** 1.5

    @ti.kernel
    def gravity():
        for star in pos:
            stack = ti.Vector.zero(ti.i32, STACK)
            top = 1
            total = ti.Vector([0.0, 0.0])
            while top > 0:
                top -= 1
                node = stack[top]
                if node_star[node] == star or node_mass[node] == 0:
                    continue
                offset = node_moment[node] / node_mass[node] - pos[star]
                if node_star[node] != BRANCH or node_size[node] < THETA * offset.norm():
                    total += node_mass[node] * pull(offset)
                else:
                    for i, j in ti.ndrange(2, 2):
                        if node_children[node, i, j] != EMPTY:
                            stack[top] = node_children[node, i, j]
                            top += 1
            acc[star] = total

    @ti.kernel
    def move():
        for star in pos:
            vel[star] += DT * acc[star]
            pos[star] += DT * vel[star]
            for d in ti.static(range(2)):
                if not 0 < pos[star][d] < 1:
                    vel[star][d] *= -1

    def step():
        build_tree()
        gravity()
        move()

    return step, acc.to_numpy
