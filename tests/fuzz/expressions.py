"""Random expressions, as text.

Integers may be anything, and wrap. A stored float is a multiple of 1/2 of at most 16, and no expression
passes 1024, so even `f16` is exact, and neither fused nor reordered arithmetic can change a result.
"""

from tests.fuzz.data import DTYPES, FLOATS, INTEGERS, Slot

STYLES = ["own", "near", "near", "corner", "corner", "clamped", "periodic", "odd", "odd"]
EXTREMES = [127, 128, 255, 32767, 65535, 2**31 - 1, -(2**31) + 1, 2**30]


class Expressions:
    """`scope` has the locals, `indices` the loop's, and `inputs` what may be read at any cell."""

    def __init__(self, rng, data):
        self.rng, self.data, self.styles = rng, data, STYLES
        self.scope, self.indices, self.inputs, self.outputs, self.corner = [], [], [], [], None

    def pick(self, *makers):
        return self.rng.choice(makers)()

    def cast(self, text, kind):
        return f"ti.cast({text}, {self.rng.choice(DTYPES[kind])})"

    def i32(self, depth=1):
        return f"ti.cast({self.value('int', (), depth)}, ti.i32)"

    def below(self, limit):
        return f"({self.i32(self.rng.randint(0, 1))} % {limit})"

    def fitted(self, text, kind):
        """Fit to be stored."""
        return (
            text if kind == "int" else self.rng.choice([f"({text} % 8)", f"ti.max(ti.min({text}, 16), -16)"])
        )

    def storable(self, kind, shape, depth=2):
        return self.fitted(self.value(kind, shape, depth), kind)

    def small(self, kind, shape):
        return self.cast(f"(ti.cast({self.value('int', shape, 1)}, ti.i32) % 4 - 1)", kind)

    def subscript(self, grid, axis, style):
        rng, low, n = self.rng, grid.origin[axis], grid.shape[axis]
        at = axis - len(grid.shape) if len(grid.shape) <= len(self.indices) else 0
        shift, step = low - self.data.origin[at], rng.choice([0, 0, 1, -1, 1, -1, 2, -5])
        own = f"{self.indices[at]} + {shift}" if shift else self.indices[at]
        if style == "own":
            return own
        if style == "near":
            return f"{own} + {step}"
        if style == "corner" and self.corner:
            return f"{self.corner[at]} + {shift + rng.randint(0, 2)}"
        if style == "clamped":
            return f"ti.max({low}, ti.min({own} + {step}, {low + n - 1}))"
        if style == "periodic":
            return f"({own} + {step - low + rng.choice([0, n])}) % {n} + {low}"
        if style == "hashed":
            return f"{self.below(n)} + {low}"
        return self.pick(
            lambda: self.value("int", (), 1),
            lambda: f"{self.below(n + 4)} + {low - 2}",
            lambda: f"links[{own}]",
            lambda: f"({own}) {rng.choice(['// 2', '* 2', '* 3 + 1', '+ n', '^ 1', '>> 2', '& 7'])}",
            lambda: f"{2 * low + n - 1} - ({own})",
            lambda: rng.choice(self.indices),
            lambda: str(low + rng.randrange(n)),
        )

    def cell(self, grid, *styles):
        style = self.rng.choice(styles)
        return f"{grid.name}[{', '.join(self.subscript(grid, at, style) for at in range(len(grid.shape)))}]"

    def input_cell(self, grid):
        return self.cell(grid, *self.styles)

    def member(self, grid, cell):
        member = self.rng.choice(grid.members)
        return Slot(cell + member.text, member.kind, member.shape)

    def element(self, slot):
        """The slot itself, unless it is a long vector."""
        if not slot.length:
            return slot
        at = self.pick(lambda: self.below(slot.length), lambda: self.rng.randrange(slot.length))
        return Slot(f"{slot.text}[{at}]", slot.kind)

    def part(self, slot, shape):
        """Components of a vector or a matrix, by constant or run-time indices or by a swizzle."""
        rng = self.rng
        if not shape:
            at = [self.below(n) if rng.random() < 0.35 else str(rng.randrange(n)) for n in slot.shape]
            return Slot(f"{slot.text}[{', '.join(at)}]", slot.kind)
        if len(slot.shape) == 1:
            return Slot(
                f"{slot.text}.{''.join(rng.sample('xyzw'[: slot.shape[0]], shape[0]))}", slot.kind, shape
            )
        return Slot(f"{slot.text}[{rng.randrange(slot.shape[0])}, :{shape[0]}]", slot.kind, shape)

    def leaf(self, kind, shape):
        rng = self.rng
        source = rng.choice(["local"] * 4 + ["input"] * 3 + ["output", "index", "constant"])
        if source == "local" and self.scope:
            slot = self.element(rng.choice([s for s in self.scope if s.shape == shape] or self.scope))
        elif source == "input":
            grid = rng.choice(self.inputs)
            slot = self.member(grid, self.input_cell(grid))
        elif source == "output" and self.outputs:
            grid = rng.choice(self.outputs)
            slot = self.member(grid, self.cell(grid, "own"))
        elif source == "constant":
            number = rng.randint(-8, 8) / 2 if kind == "float" else rng.choice([*range(-3, 9), *EXTREMES])
            slot = Slot(self.cast(number, kind), kind)
        else:
            slot = Slot(rng.choice([*self.indices, *self.indices, "n"]), "int")
        if slot.shape != shape:
            if shape and not (len(shape) == 1 and slot.shape and slot.shape[0] >= shape[0]):
                return self.built(shape, lambda: self.leaf(kind, ()))
            slot = self.part(slot, shape)
        if slot.kind == kind:
            return self.cast(slot.text, kind) if "[" in slot.text and kind == "int" else slot.text
        return self.cast(slot.text if kind == "int" else f"ti.cast({slot.text}, ti.i32) % 16", kind)

    def built(self, shape, entry):
        if len(shape) == 1:
            return f"ti.Vector([{', '.join(entry() for _ in range(shape[0]))}])"
        rows = [self.built(shape[1:], entry) for _ in range(2)]
        return (
            f"{rows[0]}.outer_product(ti.Vector({[1, -1, 0][: shape[0]]}))"
            if shape[0] > 2
            else (f"ti.Matrix.{self.rng.choice(['rows', 'cols'])}([{', '.join(rows)}])")
        )

    def value(self, kind, shape, depth):
        rng = self.rng
        if depth == 0 or rng.random() < (0.55 if self.data.is_plain else 0.2):
            return self.leaf(kind, shape)

        def operand():
            return self.value(kind, shape, depth - 1)

        def other():
            return self.value(kind, rng.choice([shape, ()]), depth - 1)

        def factor(of):
            return self.small(kind, of) if kind == "float" else self.leaf(kind, of)

        makers = [
            lambda: f"({operand()} {rng.choice('+-')} {other()})",
            lambda: f"({operand()} {rng.choice('+-')} {rng.randint(0, 4)})",
            lambda: f"({operand()} * {factor(())})",
            lambda: f"ti.{rng.choice(['min', 'max'])}({operand()}, {other()})",
            lambda: f"{rng.choice(['-', 'abs'])}({operand()})",
            lambda: f"ti.select({self.condition(depth - 1)}, {operand()}, {operand()})",
            lambda: self.cast(operand(), kind),
        ]
        if len(shape) == 2:
            makers += [lambda: f"({operand()}).transpose()"]
        if shape and shape[0] < 4:
            makers += [lambda: f"({factor((shape[0],) * 2)} @ {self.leaf(kind, shape)})"]
        if shape:
            makers += [lambda: f"ti.select({operand()} < {other()}, {operand()}, {other()})"]
        else:
            some = (rng.randint(2, 4),)
            makers += [
                lambda: f"({operand()} if {self.condition(depth - 1)} else {operand()})",
                lambda: f"({self.leaf(kind, some)}).{rng.choice(['sum', 'max', 'min'])}()",
                lambda: f"({self.leaf(kind, some)}).dot({factor(some)})",
            ]
        if kind == "float":
            makers += [lambda: f"ti.{rng.choice(['floor', 'ceil', 'round'])}({operand()})"]
            return self.pick(
                *makers, lambda: f"({operand()} {rng.choice(['//', '%'])} {rng.choice([2, 4, -2])})"
            )
        return self.pick(*makers, *self.integer_makers(shape, operand, other))

    def integer_makers(self, shape, operand, other):
        rng = self.rng
        makers = [
            lambda: f"({operand()} {rng.choice('&|^*')} {other()})",
            lambda: (
                f"({operand()} {rng.choice(['//', '%', '&', '*'])} {rng.choice([2, 3, 4, 7, 32, -1, -3])})"
            ),
            lambda: f"({operand()} {rng.choice(['//', '%'])} ({other()} | 1))",
            lambda: f"ti.raw_{rng.choice(['div', 'mod'])}({operand()}, {other()} | 1)",
            lambda: f"({operand()} {rng.choice(['<<', '>>'])} {rng.choice([1, 3, 7, self.below(8)])})",
            lambda: rng.choice(["(~{})", "(({}) ** 2)", "ti.bit_shr({}, 3)", "ti.math.popcnt({})"]).format(
                operand()
            ),
            lambda: self.cast(self.value("float", shape, 1), "int"),
        ]
        if shape:
            return makers
        divisor = f"(links[{rng.choice(self.indices)}] % 3)"
        return [
            *makers,
            lambda: self.cast(self.condition(1), "int"),
            lambda: self.cast(self.wild(), "int"),
            lambda: f"({operand()} {rng.choice(['and', 'or'])} {operand()})",
            lambda: f"({operand()} // {divisor} if {divisor} else 5)",
            lambda: f"ti.random({rng.choice(['ti.i32', 'ti.u32', 'ti.i64'])})",
        ]

    def wild(self):
        """One correctly rounded operation on floats that may be huge, tiny, infinite or NaN."""
        rng = self.rng
        x, y = (f"wild[({rng.choice(self.indices)} + {rng.randrange(41)}) % 41]" for _ in range(2))
        forms = [
            "{x}",
            "({x} + {y})",
            "({x} * {y})",
            "({x} - {x})",
            "({x} * 0)",
            "ti.min({x}, {y})",
            "ti.max({x}, 1)",
        ]
        forms += ["ti.floor({x})", "ti.ceil({x})", "ti.round({x})", f"ti.cast({{x}}, {rng.choice(FLOATS)})"]
        forms += [f"ti.cast(ti.cast({{x}}, {rng.choice(INTEGERS)}), {rng.choice(FLOATS)})"]
        return rng.choice(forms).format(x=x, y=y)

    def condition(self, depth):
        rng, kind = self.rng, self.rng.choice(["int", "int", "float"])
        compare, axis = rng.choice(["<", "<=", ">", ">=", "==", "!="]), rng.randrange(len(self.indices))
        low, n = self.data.origin[axis], self.data.shape[axis]
        makers = [
            lambda: f"({self.value(kind, (), depth)} {compare} {self.value(kind, (), depth)})",
            lambda: f"({self.value(kind, (), depth)} {compare} {rng.randint(-1, 5)})",
            lambda: f"({self.below(3)} {compare} 1)",
            lambda: f"({low} < {self.indices[axis]} < {low + n - 1})",
            lambda: f"({self.indices[axis]} {compare} {low + rng.choice([0, 1, n // 2, n - 1])})",
            lambda: f"({self.wild()} {compare} {self.wild()})",
        ]
        if depth:
            makers += [
                lambda: (
                    f"({self.condition(depth - 1)} {rng.choice(['and', 'or'])} {self.condition(depth - 1)})"
                ),
                lambda: f"(not {self.condition(depth - 1)})",
                lambda: f"({self.leaf(kind, (2,))} {compare} 1).{rng.choice(['any', 'all'])}()",
            ]
        return self.pick(*makers)
