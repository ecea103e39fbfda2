"""Random race-free kernels on random layouts, built straight in the IR.

A kernel depends on its seed alone, so one kernel can be built on many layouts. Its floats hold small
integers, so that no rounding and no order of summation can change a result.
"""

import random
from dataclasses import dataclass

import numpy as np

from labkit.base import scalars
from labkit.base.errors import OutOfRangeError
from labkit.base.scalars import f32, f64, i8, i16, i32, i64, u1, u8, u32, u64
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.loop_plan import LoopPlan
from labkit.compiler.ir.ops import Kernel, Label, Param, Region
from labkit.compiler.ir.places import ArrayPlace, Buffer, FieldPlace
from labkit.compiler.passes import dense
from labkit.compiler.passes.indexing import in_range
from labkit.layouts.nodes import BITMASKED, DENSE, HASH, POINTER
from labkit.layouts.tree import Leaf, Node, lay_out
from labkit.runtime import config, random_stream, workspace
from labkit.runtime.program import Program
from labkit.runtime.storage.memory import Storage
from labkit.runtime.transfers import access

INTEGERS = [i32] * 6 + [i64, i64, i8, i16, u8, u32, u64]
BINARY = "add add sub mul floordiv mod truncdiv truncmod min max and or xor shl shr".split()  # noqa: SIM905


def random_trees(rng, leaves, kinds=(DENSE,)):
    """Deal equal-shaped leaves into trees with random blocks, orders, padding and interleaving."""
    leaves, shape, roots = list(leaves), leaves[0].shape, []
    while leaves:
        count = rng.choice([1, 1, 2, 3, len(leaves)])
        group, leaves = leaves[:count], leaves[count:]
        remaining, levels = list(shape), []
        for _ in range(rng.choice([0, 0, 1, 1, 2])):
            size = rng.choice([2, 3, 4, 4, 8, 16])
            levels.append([min(size, n) if rng.random() < 0.8 else 1 for n in remaining])
            remaining = [-(-n // block) for n, block in zip(remaining, levels[-1], strict=True)]
        children = tuple(group)
        for depth, extents in enumerate([*levels, remaining]):
            axes = list(enumerate(extents))
            if rng.random() < 0.3:
                rng.shuffle(axes)
            morton = rng.random() < 0.2
            apart = depth == 0 and levels and rng.random() < 0.3
            parts = [(child,) for child in children] if apart else [children]
            kind = rng.choice(kinds)
            children = tuple(Node(tuple(axes), part, morton and kind.has_fixed_order, kind) for part in parts)
        roots += children
    return roots


@dataclass
class Case:
    kernel: Kernel
    places: list
    storages: dict
    array: np.ndarray
    params: tuple

    def run(self, settings):
        """The results, or that a write was out of range; then the fields and the array after one launch."""
        workspace.current().random.set_state(random_stream.State(5))
        try:
            results = Program(self.kernel, self.storages, settings).launch(self.params, [self.array])
        except OutOfRangeError:
            results = "out of range"
        fields = [np.zeros(place.layout.shape, place.dtype.numpy) for place in self.places]
        for place, out in zip(self.places, fields, strict=True):
            with config.using(config.Config(backend="interpreter")):
                access.to_arrays([(self.storages[place.buffer], place.layout)], [out])
        return results, [field.tolist() for field in fields], self.array.tolist()


def random_case(seed, layout_seed, *, optimize, sparse=False):
    return _Generator(seed, layout_seed, optimize, sparse).case()


class _Generator:
    def __init__(self, seed, layout_seed, optimize, sparse):
        rng = self.rng = random.Random(seed)
        self.b = Builder(optimize=optimize)
        self.data = np.random.default_rng(seed)
        sizes = rng.choice(
            [[[5, 16, 37, 64, 100]], [[1, 3, 4, 8], [3, 8, 16, 19, 32]], [[2, 4], [3, 4], [4, 5, 8]]]
        )
        self.shape = tuple(map(rng.choice, sizes))
        self.origin = tuple(rng.choice([0, 0, 0, -3, 16]) for _ in sizes)
        main = rng.choice([i32, i32, f32, f32, f64, i64, u8, i16, u1, scalars.f16])
        summed = rng.choice([i32, f32, f64, i64, u8])
        mixed = [main if rng.random() < 0.85 else i32 for _ in range(9)]
        types = [*mixed, summed, summed, summed, rng.choice(INTEGERS)]
        leaves = [Leaf(dtype, self.shape, self.origin) for dtype in types]
        self.places, self.storages = [], {}
        kinds = (DENSE, DENSE, POINTER, POINTER, BITMASKED, HASH) if sparse else (DENSE,)
        for number, root in enumerate(random_trees(random.Random(layout_seed), leaves, kinds)):
            tree = lay_out(root, 1 << (22 if layout_seed % 4 else 30))
            buffer = Buffer(f"tree{number}", "tree", tree.nbytes)
            self.storages[buffer] = Storage(tree.nbytes, tree.heap)
            self.places += [
                FieldPlace(f"f{leaves.index(x)}", buffer, at) for x, at in tree.placements.items()
            ]
        for number, place in enumerate(self.places):
            # Loops follow fields 0 and 4, which are active everywhere. The others have holes.
            values = self.data.integers(number in (0, 4), 9, self.shape)
            values[self.data.integers(self.shape[0] + 1) :] *= number in (0, 4)
            with config.using(config.Config(backend="interpreter")):
                access.from_arrays(
                    [(self.storages[place.buffer], place.layout)], [np.asarray(values, place.dtype.numpy)]
                )
        self.array = self.data.integers(0, 9, self.shape).astype(np.int32)
        self.params = [Param(i32, name="n"), *(Param(i64, name="size") for _ in self.shape)]
        self.array_place = ArrayPlace("array", Buffer("array", "array"), i32, tuple(self.params[1:]))
        self.budget = 0

    def case(self):
        b, rng = self.b, self.rng
        self.total = b.var("total", b.const(1, i32))
        for _ in range(rng.choice([1, 1, 2])):
            self.parallel_loop()
        b.return_([b.get(self.total)])
        kernel = Kernel("fuzz", tuple(self.params), (*self.storages, self.array_place.buffer), (i32,), b.body)
        return Case(kernel, self.places, self.storages, self.array, (rng.randint(0, 4), *self.shape))

    def parallel_loop(self):
        b, rng = self.b, self.rng
        self.inputs, self.outputs = self.places[:4], self.places[4:9]
        if rng.random() < 0.3:
            self.inputs, self.outputs = self.outputs, self.inputs
        rng.choice([self.inputs, self.outputs]).append(self.array_place)
        self.kinds = [rng.choice(["add", "min", "max", "or", "xor", "and", "mul"]) for _ in range(2)]
        self.scatters_to_one_cell = rng.random() < 0.3
        follows = rng.choice([None, self.places[0], self.places[4]])
        bounds = dense.index_bounds(b, self.places[0].layout)
        if follows is None and rng.random() < 0.7:
            margins = [b.const(1, i32), b.const(0, i32), b.const(-1, i32), self.params[0]]
            bounds = [
                (b.add(low, rng.choice(margins)), b.sub(high, rng.choice(margins))) for low, high in bounds
            ]
        with b.parallel(
            bounds, LoopPlan(block_dim=rng.choice([None, 1, 32])), follows=follows
        ) as self.indices:
            self.budget = rng.choice([3, 8, 20])
            self.corner = None
            label = Label("continue")
            with b.block(label):
                if rng.random() < 0.4:
                    self.corner = [
                        self.wrapped(self.expression([], 2), axis) for axis in range(len(self.shape))
                    ]
                self.statements([], [label], rng.randint(1, 6))

    def wrapped(self, value, axis):
        return self.b.add(self.b.arith("mod", self.b.cast(value, i32), self.shape[axis]), self.origin[axis])

    def subscripts(self, scope):
        b, rng = self.b, self.rng
        style = rng.choice(["own", "near", "near", "near", "corner", "corner", "odd"])
        if style == "odd":
            return [self.odd_subscript(scope, axis) for axis in range(len(self.shape))]
        centre = self.corner if style == "corner" and self.corner else self.indices
        return [b.add(index, 0 if style == "own" else rng.choice([0, 0, 1, -1, 2, -5])) for index in centre]

    def odd_subscript(self, scope, axis):
        b, rng, index = self.b, self.rng, self.rng.choice(self.indices)
        top = self.origin[axis] + self.shape[axis] - 1
        return rng.choice(
            [
                lambda: self.expression(scope, 2),
                lambda: self.wrapped(b.add(index, 1), axis),
                lambda: b.arith("min", b.add(index, 1), top),
                lambda: b.arith("max", b.sub(index, 1), self.origin[axis]),
                lambda: b.arith("floordiv", index, 2),
                lambda: b.add(b.mul(index, 2), 1),
                lambda: b.sub(top, index),
                lambda: b.add(index, self.params[0]),
                lambda: b.const(top, i32),
            ]
        )()

    def expression(self, scope, depth):
        """An integer of any type."""
        b, rng = self.b, self.rng
        choice = (
            rng.choice(["leaf", "load", "load", "binary", "binary", "binary", "other"]) if depth else "leaf"
        )
        if choice == "leaf":
            constants = [b.const(rng.choice([0, 1, 2, 3, 4, 8, -1, -7, 2**31 - 1, -(2**31)]), i32)]
            leaf = rng.choice([*self.indices, *self.indices, self.params[0], *constants, *scope, *scope])
            return b.get(leaf) if leaf in scope and leaf.args else leaf
        if choice == "load":
            owned = rng.random() < 0.15
            place = rng.choice(self.outputs if owned else self.inputs)
            value = b.load(place, self.indices if owned else self.subscripts(scope))
            return b.cast(value, i32) if not value.dtype.is_integer or value.dtype is u1 else value
        left = self.expression(scope, depth - 1)
        if choice == "binary":
            left = b.cast(left, rng.choice([left.dtype, left.dtype, rng.choice(INTEGERS)]))
            right = (
                self.expression(scope, depth - 1) if rng.random() < 0.5 else b.const(rng.randint(-2, 9), i32)
            )
            return b.arith(rng.choice(BINARY), left, b.cast(right, left.dtype))
        return rng.choice(
            [
                lambda: b.arith(rng.choice(["neg", "abs", "not", "popcount", "clz"]), left),
                lambda: b.select(self.condition(scope), left, b.cast(self.expression(scope, 1), left.dtype)),
                lambda: b.cast(self.condition(scope), i32),
                lambda: b.cast(b.mul(b.cast(left, rng.choice([f32, f64])), 1.5), rng.choice(INTEGERS)),
                lambda: b.random(i32),
            ]
        )()

    def condition(self, scope):
        b, rng = self.b, self.rng
        if rng.random() < 0.25:
            return b.arith(rng.choice(["and", "or", "xor"]), self.condition(scope), self.condition(scope))
        if rng.random() < 0.3:
            axis = rng.randrange(len(self.shape))
            return b.within(
                self.indices[axis], self.origin[axis] + 1, self.origin[axis] + self.shape[axis] - 2
            )
        left = self.expression(scope, rng.randint(0, 2))
        right = b.cast(
            self.expression(scope, 1) if rng.random() < 0.4 else b.const(rng.randint(0, 6), i32), left.dtype
        )
        return b.arith(rng.choice(["lt", "le", "eq", "ne"]), *rng.sample([left, right], 2))

    def small(self, scope, dtype):
        value = self.expression(scope, 2)
        return self.b.cast(self.b.arith("mod", value, 5) if dtype.is_float else value, dtype)

    def statements(self, scope, labels, count):
        scope = list(scope)
        for _ in range(count):
            self.budget -= 1
            simple = [
                self.declare,
                self.assign,
                self.assign,
                self.store,
                self.store,
                self.scatter,
                self.reduce,
            ]
            nested = [self.branch, self.branch, self.jump, self.for_loop, self.while_loop, self.block]
            nested += [self.row_loop] * (len(labels) < 2)
            self.rng.choice(simple + nested * (self.budget > 0 and len(labels) < 4))(scope, labels)
        for var in scope:
            if var.args and self.rng.random() < 0.5:
                place = self.rng.choice(self.outputs)
                self.b.store(
                    place, self.indices, self.b.cast(self.b.arith("mod", self.b.get(var), 97), place.dtype)
                )

    def declare(self, scope, labels):
        scope.append(self.b.var("local", self.expression(scope, self.rng.randint(0, 2))))

    def assign(self, scope, labels):
        if variables := [op for op in scope if op.args]:
            var = self.rng.choice(variables)
            self.b.set(var, self.b.add(self.b.get(var), self.b.cast(self.expression(scope, 1), var.dtype)))
        else:
            self.declare(scope, labels)

    def store(self, scope, labels):
        rng = self.rng
        for place in self.outputs[rng.randint(0, 2) :][: rng.choice([1, 3, 6])]:
            if rng.random() < 0.3 and place.dtype is not u1:
                self.b.atomic("add", place, self.indices, self.small(scope, place.dtype))
            else:
                self.b.store(place, self.indices, self.small(scope, place.dtype))

    def scatter(self, scope, labels):
        b, rng = self.b, self.rng
        cell = (
            [b.const(low, i32) for low in self.origin]
            if self.scatters_to_one_cell
            else self.subscripts(scope)
        )
        steps = 1 if self.scatters_to_one_cell else rng.choice([1, 3])
        cells = [[*cell[:-1], b.add(cell[-1], step)] for step in range(steps)]
        inside = b.all([in_range(b, self.places[12], each) for each in cells])
        with b.if_(inside if rng.random() < 0.8 else b.const(1, u1)):
            if rng.random() < 0.3:
                b.atomic(self.kinds[0], self.places[12], cell, self.small(scope, self.places[12].dtype))
                return
            for each in cells:
                for place in self.places[9 : rng.choice([10, 12, 12])]:
                    b.atomic("add", place, each, self.small(scope, place.dtype))

    def reduce(self, scope, labels):
        self.b.atomic_local(self.kinds[1], self.total, self.small(scope, i32))

    def branch(self, scope, labels):
        b, condition = self.b, self.condition(scope)
        with b.branch(condition, taken=True) as then:
            self.statements(scope, labels, self.rng.randint(1, 3))
        otherwise = Region()
        if self.rng.random() < 0.4:
            with b.branch(condition, taken=False) as otherwise:
                self.statements(scope, labels, self.rng.randint(1, 2))
        b.join(condition, then, otherwise)

    def jump(self, scope, labels):
        with self.b.if_(self.condition(scope)):
            self.statements(scope, labels, self.rng.randint(0, 1))
            self.b.leave(self.rng.choice(labels))

    def for_loop(self, scope, labels):
        b, rng, label = self.b, self.rng, Label("for")
        begin = rng.choice([b.const(0, i32), self.indices[-1], self.params[0]])
        length = b.arith("mod", b.cast(self.expression(scope, 1), i32), 4) if rng.random() < 0.6 else 3
        with b.for_(begin, b.add(begin, length), label) as index:
            self.statements([*scope, index], [*labels, label], rng.randint(1, 3))

    def row_loop(self, scope, labels):
        """A sum along a row, which tempts the lanes onto the inner loop."""
        b, rng = self.b, self.rng
        self.declare(scope, labels)
        var, kind = scope[-1], rng.choice(["add", "add", "sub", "max", "xor", "mul"])
        end = rng.choice([b.const(35, i32), b.mul(self.params[0], 9), b.add(self.indices[0], 2)])
        with b.for_(b.const(self.origin[-1], i32), end) as index:
            cell = (
                [*self.indices[:0:-1], index] if self.shape[1:] else [b.add(b.mul(self.indices[0], 7), index)]
            )
            term = b.cast(b.cast(b.load(rng.choice(self.inputs), cell), i32), var.dtype)
            with b.if_(
                self.condition([*scope[: rng.choice([-1, -1, None])], index])
                if rng.random() < 0.3
                else b.const(1, u1)
            ):
                b.set(var, b.arith(kind, *rng.sample([b.get(var), term], 2)))
            if rng.random() < 0.4:
                self.rng.choice([self.assign, self.store, self.scatter, self.reduce, self.jump])(
                    [*scope[:-1], index], labels * 4
                )
        b.atomic_local(self.kinds[1], self.total, b.cast(b.get(var), i32))

    def while_loop(self, scope, labels):
        b, label = self.b, Label("while")
        left = b.var("left", b.arith("mod", b.cast(self.expression(scope, 1), i32), 4))
        with b.loop(label):
            with b.if_(b.arith("le", b.get(left), 0)):
                b.leave(label)
            b.set(left, b.sub(b.get(left), 1))
            self.statements(scope, [*labels, label], self.rng.randint(1, 3))

    def block(self, scope, labels):
        label = Label("block")
        with self.b.block(label):
            self.statements(scope, [*labels, label], self.rng.randint(1, 3))


def random_plan(rng):
    """Each choice is left to the cost model half of the time."""
    choices = {
        "tile": [(2,), (3,), (4, 8), (16,)],
        "block_dim": [1, 7, 48, 4096],
        "privatize": [False, True],
        "vector_loop": ["outer", "inner"],
        "lanes": [1, 2, 4, 8, 16, 32],
        "unroll": [1, 2, 3],
        "versions": ["one", "vector_edges", "scalar_edges"],
    }
    return LoopPlan(**{name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.5})
