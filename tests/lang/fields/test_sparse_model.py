"""Random trees, under random writes, reads and deactivations, against a dictionary."""

import itertools
import math
import random
from dataclasses import dataclass, field

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import labkit as ti
from labkit.runtime import config
from tests.compiler.stages import options

KINDS = ["dense", "pointer", "pointer", "bitmasked", "bitmasked", "hash"]


@dataclass(eq=False)
class Step:
    """One node, with the coordinates of its active cells."""

    kind: str
    extents: tuple
    node: object
    active: set = field(default_factory=set)


class Model:
    """Two fields of two axes, whose paths share their first nodes."""

    def __init__(self, rng):
        self.rng = rng
        self.has_list = rng.random() < 0.3
        shared = self.steps(ti.root, rng.randint(1, 2), False)
        self.paths = [
            shared + self.steps(shared[-1].node, rng.randint(0, 2), self.has_list) for _ in range(2)
        ]
        self.fields = [ti.field(dtype) for dtype in (ti.i32, rng.choice([ti.u8, ti.f64]))]
        for path, made in zip(self.paths, self.fields, strict=True):
            path[-1].node.place(made)
        self.values = [{}, {}]

    def steps(self, parent, count, with_list):
        rng, steps = self.rng, []
        for _ in range(count):
            kind, extents = rng.choice(KINDS), (rng.choice([1, 2, 3, 4]), rng.choice([1, 2, 3, 4, 8]))
            if self.has_list:
                parent, extents = getattr(parent, kind)(ti.i, extents[0]), (extents[0], 1)
            else:
                parent = getattr(parent, kind)(ti.ij, extents)
            steps.append(Step(kind, extents, parent.morton(rng.random() < 0.2) if kind != "hash" else parent))
        if with_list:
            steps.append(
                Step("dynamic", (1, 11), parent.dynamic(ti.j, 11, chunk_size=rng.choice([1, 4, 16])))
            )
        return steps

    def keys(self, which, cell):
        """Each sparse node on a field's path, with the coordinates of the node's cell that holds `cell`."""
        path = self.paths[which]
        for depth, step in enumerate(path, 1):
            scales = [math.prod(below.extents[axis] for below in path[depth:]) for axis in range(2)]
            if step.kind != "dense":
                yield step, tuple(at // scale for at, scale in zip(cell, scales, strict=True))

    def is_active(self, which, cell):
        return all(key in step.active for step, key in self.keys(which, cell))

    def add(self, which, cell):
        self.values[which][cell] = self.values[which].get(cell, 0) + 1
        for step, (i, j) in self.keys(which, cell):
            step.active |= {(i, k) for k in range(j + 1)} if step.kind == "dynamic" else {(i, j)}

    def deactivate(self, step, keys):
        step.active = {key for key in step.active if (key[:1] if step.kind == "dynamic" else key) not in keys}
        for which, path in enumerate(self.paths):
            self.values[which] = {c: v for c, v in self.values[which].items() if self.is_active(which, c)}
            for upper, lower in itertools.combinations([each for each in path if each.kind != "dense"], 2):
                between = path[path.index(upper) + 1 : path.index(lower) + 1]
                scales = [math.prod(each.extents[axis] for each in between) for axis in range(2)]
                lower.active = {
                    (i, j) for i, j in lower.active if (i // scales[0], j // scales[1]) in upper.active
                }

    def cells(self, which):
        """Some cells near the origin; outside the shape too, where a hash node allows that."""
        top, shape = self.paths[which][0], self.fields[which].shape
        reach = [2 if top.kind == "hash" and not (axis and self.has_list) else 0 for axis in range(2)]
        return list(
            itertools.product(*(range(-r * n // 2, n + r) for r, n in zip(reach, shape, strict=True)))
        )


@ti.kernel
def add_at(x: ti.template(), cells: ti.types.ndarray()):
    for n in range(cells.shape[0]):
        x[cells[n, 0], cells[n, 1]] += 1


@ti.kernel
def deactivate_at(node: ti.template(), axes: ti.template(), keys: ti.types.ndarray()):
    for n in range(keys.shape[0]):
        ti.deactivate(node, [keys[n, axis] for axis in ti.static(range(axes))])


@ti.kernel
def visit(x: ti.template(), out: ti.types.ndarray()) -> int:
    count = 0
    for i, j in x:
        slot = ti.atomic_add(count, 1)
        out[slot, 0], out[slot, 1], out[slot, 2] = i, j, int(x[i, j])
        out[slot, 3] = int(x[i - 1, j + 1])
    return count


def check(model, which):
    x, values, cells = model.fields[which], model.values[which], model.cells(which)
    out = np.zeros((4 * len(cells) + 64, 4), np.int32)
    visited = {(i, j): (value, near) for i, j, value, near in out[: visit(x, out)].tolist()}
    assert visit(x, out) == len(visited)
    assert {cell for cell in cells if model.is_active(which, cell)} == visited.keys() & set(cells)
    assert all(model.is_active(which, cell) for cell in visited)
    assert visited == {(i, j): (values.get((i, j), 0), values.get((i - 1, j + 1), 0)) for i, j in visited}
    assert x.to_numpy().tolist() == [
        [values.get((i, j), 0) for j in range(x.shape[1])] for i in range(x.shape[0])
    ]


def play(seed):
    rng = random.Random(seed)
    model = Model(rng)
    for _ in range(7):
        which = rng.randrange(2)
        cells = rng.choices(model.cells(which), k=rng.choice([1, 5, 30]))
        sparse = [step for step in model.paths[which] if step.kind != "dense"]
        action = rng.choice(
            ["add", "add", "add", "python", "deactivate", "deactivate", "all"] if sparse else ["add"]
        )
        if action == "add":
            add_at(model.fields[which], np.array(cells, np.int32))
        elif action == "python":
            model.fields[which][cells[0]] += 1
            cells = cells[:1]
        else:
            step = rng.choice(sparse)
            keys = [dict(model.keys(which, cell))[step] for cell in cells]
            if action == "all":
                step.node.deactivate_all()
                keys = list(step.active)
            else:
                deactivate_at(step.node, 1 if model.has_list else 2, np.array(keys, np.int32))
            model.deactivate(step, {key[:1] if step.kind == "dynamic" else key for key in keys})
            cells = []
        for cell in cells:
            model.add(which, cell)
        check(model, rng.randrange(2))
    check(model, 0)
    check(model, 1)


def test_random_trees_agree_with_a_dictionary(backend):
    @settings(max_examples={"cpu": 10, "interpreter": 3}.get(backend, 3))
    @given(st.integers(0, 10**6))
    def run(seed):
        with options(threads=2, without=frozenset({"serial_short_loops"})):
            play(seed)

    assert config.current().backend == backend
    run()
