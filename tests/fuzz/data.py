"""The fields and arrays of a random program, and their layouts."""

from dataclasses import dataclass, field

INTEGERS = ["ti.i32"] * 6 + ["ti.i64", "ti.i64", "ti.i8", "ti.i16", "ti.u8", "ti.u16", "ti.u32", "ti.u64"]
FLOATS = ["ti.f32"] * 4 + ["ti.f64", "ti.f64", "ti.f16"]
DTYPES = {"int": INTEGERS, "float": FLOATS}
SHAPES = [(), (), (), (), (), (2,), (3,), (3,), (4,), (2, 2), (3, 3)]
SMALL_GRIDS = [(5,), (37,), (64,), (96,), (3, 32), (4, 19), (8, 8), (2, 40), (12, 4), (2, 4, 8), (3, 4, 5)]
LARGE_GRIDS = [(20011,), (16384,), (128, 128), (96, 160), (67, 201), (16, 24, 32)]


@dataclass(frozen=True)
class Slot:
    """Something that holds a value. With a `length`, it is a long local vector of such values."""

    text: str
    kind: str
    shape: tuple = ()
    writable: bool = True
    length: int = 0


@dataclass
class Grid:
    """A field or an array. The text of each of its `members` follows a subscript."""

    name: str
    group: str
    members: list
    shape: tuple
    origin: tuple
    is_array: bool = False
    is_struct: bool = False
    bits: int = 0  # Of a cell, if it is quantized.
    updates: list = field(default_factory=list)  # The atomics whose order cannot matter.


def type_text(dtype, shape):
    kind = "vector" if len(shape) == 1 else "matrix"
    return f"ti.types.{kind}({', '.join(map(str, shape))}, {dtype})" if shape else dtype


class Data:
    """Loops read one of the groups `a` and `b` anywhere, own cells of the other, and scatter to `sum`."""

    def __init__(self, rng, *, large):
        self.rng, self.lines, self.grids = rng, [], []
        self.shape = rng.choice(LARGE_GRIDS if large else SMALL_GRIDS)
        self.origin = tuple(rng.choice([0, 0, 0, 0, 0, -16, 32]) for _ in self.shape)
        self.is_plain = rng.random() < 0.6  # As people write: mostly scalars, in short expressions.
        self.shapes = SHAPES + [()] * 20 * self.is_plain
        self.quantized_share = rng.choice([0, 0, 0.3, 0.9])
        self.nodes = rng.choice([["dense"], ["dense"], ["dense", "pointer", "pointer", "bitmasked", "hash"]])
        self.declare_struct()
        for group in ("a", "b", "sum"):
            for number in range(3):
                self.declare(f"{group}{number}", group)
        self.lay_out([grid for grid in self.grids if not grid.is_array])
        self.lines += [
            f"seen = ti.field(ti.i32, {self.shape}, offset={self.origin})",
            f"rough = ti.field({rng.choice(['ti.f32', 'ti.f64'])}, {self.shape}, offset={self.origin})",
            f"wild = ti.field({rng.choice(FLOATS)}, 41)",
            f"starts = ti.field({rng.choice(['ti.i32', 'ti.i32', 'ti.i64', 'ti.u16'])}, 24)",
            "links = ti.field(ti.i32, 300)",
            "totals = ti.field(ti.f64, 8)",
        ]

    def group(self, name):
        return [grid for grid in self.grids if grid.group == name]

    def declare_struct(self):
        rng, kind = self.rng, self.rng.choice(list(DTYPES))
        self.members = [Slot(".p", "int"), Slot(".q", "float"), Slot(".v", kind, rng.choice(SHAPES[5:]))]
        self.lines += ["@ti.dataclass", "class Record:"]
        for member in self.members:
            self.lines += [
                f"    {member.text[1:]}: {type_text(rng.choice(DTYPES[member.kind]), member.shape)}"
            ]
        self.lines += [
            "    @ti.func",
            "    def bump(self, by):",
            "        self.p += by",
            "        return self.p",
        ]

    def declare(self, name, group):
        rng = self.rng
        kind, shape = rng.choice(list(DTYPES)), rng.choice(self.shapes)
        dtype = rng.choice(DTYPES[kind])
        grid = Grid(name, group, [Slot("", kind, shape)], self.shape, self.origin)
        self.grids.append(grid)
        others = ["min", "max"] + ["and", "or", "xor", "mul"] * (kind == "int")
        grid.updates = others + ["add"] * 10 * (dtype != "ti.f16")
        if group == "sum" and rng.random() < 0.4:
            grid.shape = rng.choice([(1,), (7,), (32,), (4, 8)])
            grid.origin = (0,) * len(grid.shape)
        if rng.random() < self.quantized_share:
            shape = shape if len(shape) == 1 and group != "sum" else ()
            grid.members = [Slot("", kind, shape)]
            self.lines += [f"{name} = ti.field({type_text(self.quantized(grid), shape)})"]
        elif rng.random() < 0.2:
            grid.is_array, grid.origin = True, (0,) * len(grid.shape)
            self.lines += [f"{name} = ti.ndarray({type_text(dtype, shape)}, {grid.shape})"]
        elif group != "sum" and rng.random() < 0.25:
            grid.is_struct, grid.members = True, self.members
            self.lines += [f"{name} = Record.field()"]
        else:
            dtype = "ti.u1" if kind == "int" and group != "sum" and rng.random() < 0.1 else dtype
            self.lines += [f"{name} = ti.field({type_text(dtype, shape)})"]

    def quantized(self, grid):
        """A type that holds the program's floats exactly. It records the bits that a cell needs."""
        rng, member = self.rng, grid.members[0]
        if member.kind == "int":
            bits = rng.choice([1, 1, 2, 4, 5, 8, 13, 16] + [21, 32, 40] * (not member.shape))
            text = f"int({bits}, signed={bits > 1 and rng.random() < 0.5})"
        elif grid.group == "sum" or rng.random() < 0.5:
            bits = 28 if grid.group == "sum" else rng.choice([7, 8, 11, 16])
            text = f"fixed({bits}, scale=0.5, compute={rng.choice(['ti.f32', 'ti.f64'])})"
        else:
            bits, text = 14, "float(5, 9)"
        grid.bits = bits * (*member.shape, 1)[0]
        return f"ti.types.quant.{text}"

    def lay_out(self, grids):
        """Only fields of one group share a sparse tree, so no loop activates cells of its own inputs."""
        rng = self.rng
        if rng.random() < 0.3:
            rng.shuffle(grids)
        while grids:
            first = grids[0]
            batch = [g for g in grids if (g.shape, g.origin) == (first.shape, first.origin)]
            batch = batch[: rng.choice([1, 1, 2, 3])]
            grids = [grid for grid in grids if grid not in batch]
            nodes = self.nodes if all(grid.group == first.group for grid in batch) else ["dense"]
            extents, tail = list(first.shape), ""
            if len(batch) == 1 and first.bits and first.members[0] == Slot("", "int"):
                bits = first.bits
                for word in (rng.choice([32, 64]), 16, 8):
                    if not tail and word // bits > 1 and extents[-1] % (word // bits) == 0:
                        extents[-1] //= word // bits
                        tail = f".quant_array(ti.axes({len(extents) - 1}), {word // bits}, {word})"
            placed = first.name if tail else ", ".join(self.packed(batch))
            self.lines += [
                f"ti.root{self.levels(extents, nodes)}{tail}.place({placed}, offset={first.origin})"
            ]

    def levels(self, extents, nodes):
        rng, text = self.rng, ""
        axes = f"ti.axes({', '.join(map(str, range(len(extents))))})"
        for _ in range(rng.choice([0, 1, 1, 2])):
            block = [
                rng.choice([size for size in (1, 2, 3, 4, 4, 8, 8, 16) if n % size == 0]) for n in extents
            ]
            extents = [n // size for n, size in zip(extents, block, strict=True)]
            text = f".{rng.choice(['dense', *nodes])}({axes}, {tuple(block)}){text}"
        node = rng.choice(nodes)
        if node == "dense" and rng.random() < 0.2:
            return "".join(f".dense(ti.axes({at}), {n})" for at, n in [*enumerate(extents)][::-1]) + text
        return (
            f".{node}({axes}, {tuple(extents)}){'.morton()' * (node != 'hash' and rng.random() < 0.1)}{text}"
        )

    def packed(self, batch):
        names, word, used, size = [], None, 0, 0
        for grid in batch:
            if not grid.bits or self.rng.random() < 0.2:
                names.append(grid.name)
                continue
            bits = grid.bits
            if used + bits > size:
                size = self.rng.choice([size for size in (8, 16, 32, 64, 64) if size >= bits])
                word, used = f"word_{grid.name}", 0
                names.append(word)
                self.lines += [f"{word} = ti.BitpackedFields({size})"]
            used += bits
            shared = bits in (28, 42, 56) and grid.members[0].shape and self.rng.random() < 0.5
            shared = shared and any(
                line.startswith(f"{grid.name} =") and "quant.float" in line for line in self.lines
            )
            self.lines += [f"{word}.place({grid.name}{', shared_exponent=True' * bool(shared)})"]
        return names
