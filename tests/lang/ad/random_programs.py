"""Seeded random programs: two kernels that take `x` through `y` to `loss`, with all kinds of jumps."""

import random

N = 11

_PRELUDE = f"""
x, y = (ti.field(ti.f64, {N}, needs_grad=True, needs_dual=True) for _ in range(2))
loss = ti.field(ti.f64, (), needs_grad=True, needs_dual=True)
weight, trips = ti.field(ti.f64, {N}), ti.field(ti.i32, {N})

@ti.func
def search(a, b):
    for k in range(3):
        if a > b:
            return a * b
        a = ti.sin(a + k) + 0.3
    return a - b
"""

_UNARY = [
    "ti.sin({})",
    "ti.cos({})",
    "ti.tanh({})",
    "ti.exp(ti.sin({}))",
    "ti.sqrt(1 + {} ** 2)",
    "ti.log(2 + ti.cos({}))",
    "ti.tan(ti.sin({}))",
    "ti.asin(0.9 * ti.sin({}))",
    "ti.acos(0.9 * ti.cos({}))",
    "abs({} - 0.123)",
    "(({} + 0.0771) % 0.7)",
    "(-{})",
]
_BINARY = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "({} / (2 + ti.sin({})))",
    "ti.min({}, {} + 0.0137)",
    "ti.max({}, {} - 0.0291)",
    "ti.atan2({}, 2 + ti.sin({}))",
    "(2 + ti.sin({})) ** ti.cos({})",
    "search({}, {} + 0.0413)",
]


class _Writer:
    def __init__(self, rng, source):
        self.rng, self.source, self.lines, self.names = rng, source, [], 0

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def integer(self, scope):
        index = self.rng.choice(scope["indices"])
        return self.rng.choice([index, f"({index} + 1)", f"trips[{index} % {N}]", f"({index} * 3 + n) % {N}"])

    def value(self, scope, depth=2):
        rng = self.rng
        if depth and rng.random() < 0.75:
            if rng.random() < 0.1:
                return f"({self.value(scope, depth - 1)} if {self.test(scope)} else {self.value(scope, 0)})"
            form = rng.choice(rng.choice([_UNARY, _BINARY, _BINARY]))
            return "(" + form.format(*(self.value(scope, depth - 1) for _ in range(form.count("{}")))) + ")"
        at = self.integer(scope)
        reads = [f"{self.source}[{at}]"] * 4 + [f"x[{at}]", f"weight[{at}]", "ti.random(ti.f64)"]
        vectors = [f"{name}[{at} % 3]" for name in scope["vectors"]]
        return rng.choice(reads + 3 * (scope["locals"] + scope["shared"]) + vectors)

    def test(self, scope):
        if self.rng.random() < 0.5:
            return f"{self.integer(scope)} % 3 == {self.rng.randrange(3)}"
        return f"{self.value(scope, 1)} < {self.rng.uniform(-0.3, 0.8):.4f}"

    def block(self, depth, scope, count):
        scope = {name: list(part) for name, part in scope.items()}
        for _ in range(count):
            self.statement(depth, scope)
        return scope

    def statement(self, depth, scope):
        rng, kinds = self.rng, ["declare", "assign", "assign", "add", "add", "vector", "loss"]
        kinds += ["if", "if", "for", "for", "while", "static"] * (depth < 5) + ["jump"] * 2 * bool(
            scope["jumps"]
        )
        kind, value = rng.choice(kinds), f"ti.tanh({self.value(scope)})"
        if kind == "declare" or not scope["locals"]:
            self.emit(depth, f"{(name := self.fresh('v'))} = {value}")
            scope["locals"].append(name)
        elif kind in ("assign", "add"):
            self.emit(
                depth, f"{rng.choice(scope['locals'])} {'=' if kind == 'assign' else '+='} 0.5 * {value}"
            )
        elif kind == "vector" and scope["vectors"]:
            self.emit(depth, f"{rng.choice(scope['vectors'])}[{self.integer(scope)} % 3] = {value}")
        elif kind == "vector":
            self.emit(
                depth, f"{(name := self.fresh('u'))} = ti.Vector([{value}, 0.5, {self.value(scope, 0)}])"
            )
            scope["vectors"].append(name)
        elif kind == "loss":
            self.emit(depth, f"{rng.choice(scope['sums'])} += 0.1 * {value}")
        elif kind == "jump":
            self.emit(depth, f"if {self.test(scope)}:")
            self.block(depth + 1, scope, rng.randrange(2))
            self.emit(depth + 1, rng.choice(scope["jumps"]))
        elif kind == "if":
            for head in (f"if {self.test(scope)}:", "else:")[: rng.randint(1, 2)]:
                self.emit(depth, head)
                self.block(depth + 1, scope, rng.randint(1, 2))
        else:
            self.loop(kind, depth, scope)

    def loop(self, kind, depth, scope):
        rng, index = self.rng, self.fresh("k")
        if kind == "while":
            self.emit(depth, f"{index} = 0")
            self.emit(
                depth, f"while {index} < {self.integer(scope)} % 5 and ({index} < 1 or {self.test(scope)}):"
            )
            self.emit(depth + 1, f"{index} += 1")
        elif kind == "static":
            self.emit(depth, f"for {index} in ti.static(range(2)):")
        else:
            ranges = [
                "3",
                "n",
                f"{self.integer(scope)} % 6",
                f"-2, {self.integer(scope)} % 4 - 1",
                "n, 0, -2",
            ]
            self.emit(depth, f"for {index} in range({rng.choice(ranges)}):")
        jumps = ["break", "continue", *(["return"] * ("return" in scope["jumps"]))]
        self.block(
            depth + 1, scope | {"indices": [*scope["indices"], index], "jumps": jumps}, rng.randint(1, 3)
        )

    def kernel(self, name, target):
        """Serial code, a parallel loop that reads its locals and adds to one, and serial code again."""
        rng, sums = self.rng, ["loss[None]"]
        self.lines += ["@ti.kernel", f"def {name}(n: ti.i32):"]
        outer = {
            "indices": ["n"],
            "locals": [],
            "shared": [],
            "vectors": [],
            "jumps": ["return"],
            "sums": sums,
        }
        self.emit(1, f"first = {self.value(outer)}")
        outer["locals"].append("first")
        if rng.random() < 0.4:
            self.emit(1, "if n > 0:")
            self.block(2, outer, 2)
        self.emit(1, "total = ti.f64(0)")
        self.emit(1, f"for i in {rng.choice(['x', f'range({N})', f'range(n + {N - 5})'])}:")
        inner = outer | {"indices": ["i"], "locals": [], "shared": ["first"], "jumps": ["continue"]}
        inner = self.block(2, inner | {"sums": [*sums, "total"]}, rng.randint(3, 5))
        self.emit(2, f"{rng.choice(target)} {' + '.join(inner['locals'])}")
        self.emit(1, "loss[None] += ti.sin(total * first)")


def random_program(seed):
    """Source that defines the fields, and `forward` and `finish`, which take the number 5."""
    rng = random.Random(seed)
    first, second = _Writer(rng, "x"), _Writer(rng, "y")
    first.kernel("forward", ["y[i] =", "y[i] +=", "y[trips[i]] +="])
    second.kernel("finish", ["loss[None] +="])
    return "\n".join([_PRELUDE, *first.lines, *second.lines, ""])
