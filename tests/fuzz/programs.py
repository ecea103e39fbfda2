"""A random, well-typed and race-free program in the Taichi language, as Python source."""

import random
from contextlib import contextmanager

from tests.fuzz.data import DTYPES, Data, Slot, type_text
from tests.fuzz.expressions import STYLES, Expressions

OPERATORS = {"add": ["+=", "+=", "-="], "and": ["&="], "or": ["|="], "xor": ["^="]}


def is_large(seed):
    """Too long for the interpreter, and long enough that a second thread takes part."""
    return seed % 5 == 4


def random_program(seed):
    """It defines fields, arrays and `main(n, *arrays)`."""
    rng = random.Random(seed)
    return Writer(rng, Data(rng, large=is_large(seed))).program()


class Writer(Expressions):
    def __init__(self, rng, data):
        super().__init__(rng, data)
        self.lines, self.functions, self.indent, self.names = [], [], 0, 0
        self.jumps, self.records, self.budget = [], [], 0
        self.in_function = False
        self.arrays = [grid.name for grid in data.grids if grid.is_array]

    def program(self):
        rng = self.rng
        self.say("@ti.kernel")
        with self.block(f"def main({self.parameters(['n: ti.i32'])}) -> ti.i32:"):
            self.say("count = 1", f"mass = {self.cast(0, 'float').replace('f16', 'f32')}")
            self.length = rng.choice([3, 70])
            self.say(f"bins = ti.Vector.zero(ti.i32, {self.length})")
            for _ in range(rng.choice([1, 1, 2])):
                self.parallel_loop()
            self.say("totals[0] = mass", "totals[1] = bins.sum()", "totals[2] = bins[n % 3]", "return count")
        return "\n".join(["import labkit as ti", *self.data.lines, *self.functions, *self.lines, ""])

    def parameters(self, first):
        return ", ".join([*first, *(f"{name}: ti.types.ndarray()" for name in self.arrays)])

    def say(self, *lines):
        self.lines += ["    " * self.indent + line for line in lines]

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    @contextmanager
    def block(self, heading, counters=(), jumps=()):
        self.say(heading)
        outer = self.scope, self.records, self.jumps
        self.scope = [*self.scope, *(Slot(name, "int", writable=False) for name in counters)]
        self.records, self.jumps = list(self.records), [*self.jumps, *jumps]
        self.indent += 1
        yield
        self.indent -= 1
        self.scope, self.records, self.jumps = outer

    def parallel_loop(self):
        rng, data = self.rng, self.data
        self.inputs, self.outputs = map(data.group, rng.sample("ab", 2))
        self.updates = {grid.name: rng.choice(grid.updates) for grid in data.group("sum")}
        self.updates["count"] = rng.choice(["add", "add", "min", "max", "xor", "or"])
        self.indices, self.corner = list("ijk"[: len(data.shape)]), None
        self.budget = rng.choice([1, 3, 6, 10])
        self.styles = rng.sample(STYLES, 2) if data.is_plain else STYLES
        over = rng.choice(
            [grid.name for grid in self.inputs + self.outputs if grid.origin == data.origin] + ["seen"]
        )
        if rng.random() < 0.5:
            margins = ["", "", "", "1", "n"]
            ranges = [
                f"({low} + {rng.choice(margins) or 0}, {low + n} - {rng.choice(margins) or 0})"
                for low, n in zip(data.origin, data.shape, strict=True)
            ]
            over = f"ti.ndrange({', '.join(ranges)})" if ranges[1:] else f"range{ranges[0]}"
        if rng.random() < 0.3:
            self.say(f"ti.loop_config({rng.choice(['block_dim=8', 'block_dim=64', 'bit_vectorize=True'])})")
        with self.block(f"for {', '.join(self.indices)} in {over}:", jumps=["continue"]):
            if rng.random() < 0.5:
                corner = [f"c{index}" for index in self.indices]
                for name, low, n in zip(corner, data.origin, data.shape, strict=True):
                    self.say(
                        f"{name} = {self.below(n + rng.choice([-2, 3]) or 1)} + {low - rng.randint(0, 1)}"
                    )
                self.corner = corner
            self.statements(rng.randint(0, 2) if data.is_plain else rng.randint(1, 4))
            if data.is_plain:
                self.pick(self.stencil, self.long_sum)
                self.observe(self.scope[-1])
            self.pick(self.store, self.scatter)

    def statements(self, count):
        known = len(self.scope)
        for _ in range(count):
            self.budget -= 1
            kinds = [
                self.declare,
                self.declare,
                self.assign,
                self.assign,
                self.declare_record,
                self.declare_long,
            ]
            if not self.in_function:
                kinds += [self.store, self.store, self.scatter, self.scatter, self.reduce, self.inexact]
            if self.budget > 0 and self.indent < 5:
                kinds += [self.branch, self.branch, self.jump, self.jump, self.for_loop, self.while_loop]
                kinds += [self.call, self.call] + [self.long_sum] * 3 * (self.indent < 4)
            self.pick(*kinds)
        for slot in self.scope[known:] if not self.in_function else ():
            self.observe(slot)

    def observe(self, slot):
        whole = f"ti.cast({slot.text}{' * 2' * (slot.kind == 'float')}, ti.i32)"
        whole = f"{whole}.sum()" if slot.shape or slot.length else whole
        self.say(f"seen[{', '.join(self.indices)}] += {whole} * {self.rng.randrange(1, 99, 2)}")

    def stencil(self):
        rng, grid, name = self.rng, self.rng.choice(self.inputs), self.name("x")
        member = rng.choice(grid.members)
        dtype = rng.choice(DTYPES[member.kind])
        terms = [f"ti.cast({self.input_cell(grid)}{member.text}, {dtype})" for _ in range(rng.randint(2, 5))]
        self.say(f"{name} = {self.fitted('(' + ' + '.join(terms) + ')', member.kind)}")
        self.scope.append(Slot(name, member.kind, member.shape))

    def declare(self):
        kind, shape, name = self.rng.choice(list(DTYPES)), self.rng.choice(self.data.shapes), self.name("x")
        self.say(f"{name} = {self.storable(kind, shape)}")
        self.scope.append(Slot(name, kind, shape))

    def declare_long(self):
        rng, name = self.rng, self.name("table")
        slot = Slot(name, rng.choice(list(DTYPES)), length=rng.choice([6, 65, 70]))
        dtype = rng.choice(DTYPES[slot.kind]).replace("f16", "f32")
        self.say(f"{name} = ti.Vector.{rng.choice(['zero', 'one'])}({dtype}, {slot.length})")
        self.scope.append(slot)
        self.write(self.element(slot))

    def record(self):
        makers = [
            lambda: f"Record({', '.join(self.storable(m.kind, m.shape, 1) for m in self.data.members)})"
        ]
        makers += [lambda grid=grid: self.input_cell(grid) for grid in self.inputs if grid.is_struct] * 2
        return self.pick(*makers, *[lambda name=name: name for name in self.records])

    def declare_record(self):
        if self.records and self.rng.random() < 0.6:
            name = self.rng.choice(self.records)
            self.say(self.pick(lambda: f"{name} = {self.record()}", lambda: f"{name}.bump({self.i32()})"))
            return
        name = self.name("record")
        self.say(f"{name} = {self.record()}")
        self.records.append(name)
        self.scope += [Slot(name + m.text, m.kind, m.shape) for m in self.data.members]

    def write(self, slot):
        rng = self.rng
        if slot.shape and rng.random() < 0.5:
            slot = self.part(slot, rng.choice([(), (), (2,)]))
        if slot.kind == "int" and rng.random() < 0.4:
            self.say(f"{slot.text} {rng.choice(['+=', '-=', '^=', '|='])} {self.value('int', slot.shape, 2)}")
        else:
            self.say(
                f"{slot.text} = {self.storable(slot.kind, slot.shape, rng.randint(1, 3 - len(slot.shape)))}"
            )

    def assign(self):
        if slots := [slot for slot in self.scope if slot.writable]:
            self.write(self.element(self.rng.choice(slots)))
        else:
            self.declare()

    def store(self):
        for grid in self.rng.sample(self.outputs, self.rng.randint(1, 3)):
            if grid.is_struct and self.rng.random() < 0.5:
                self.say(f"{self.cell(grid, 'own')} = {self.record()}")
            else:
                self.write(self.member(grid, self.cell(grid, "own")))

    def update(self, target, kind, term):
        if kind in OPERATORS and self.rng.random() < 0.8:
            self.say(f"{target} {self.rng.choice(OPERATORS[kind])} {term}")
        else:
            self.say(f"ti.atomic_{kind}({target}, {term})")

    def scatter(self):
        rng, sums = self.rng, self.data.group("sum")
        for grid in rng.sample(sums, rng.randint(1, 2)):
            (member,), style = (
                grid.members,
                rng.choice(["own", "near", "corner", "corner", "periodic", "hashed", "odd"]),
            )
            at = [self.name("at") for _ in grid.shape]
            for axis, name in enumerate(at):
                self.say(f"{name} = ti.cast({self.subscript(grid, axis, style)}, ti.i32)")
            reach = rng.choice([1, 1, 2, 3])
            limits = [[low, low + n] for low, n in zip(grid.origin, grid.shape, strict=True)]
            limits[-1][1] -= reach - 1
            inside = " and ".join(
                f"{low} <= {name} < {end}" for name, (low, end) in zip(at, limits, strict=True)
            )
            with self.block(f"if {inside}:"), self.block(f"for step in ti.static(range({reach})):"):
                term = self.small(member.kind, member.shape)
                self.update(f"{grid.name}[{', '.join(at)} + step]", self.updates[grid.name], term)

    def reduce(self):
        self.pick(
            lambda: self.update("count", self.updates["count"], self.i32(2)),
            lambda: self.update("mass", "add", self.small("float", ())),
            lambda: self.update("totals[3]", "add", self.small("float", ())),
            lambda: self.update("totals[4]", "max", self.value("float", (), 2)),
            lambda: self.update(f"bins[{self.below(self.length)}]", "add", self.i32()),
        )

    def inexact(self):
        """Nothing reads `rough`, which alone is compared with a tolerance."""
        forms = [
            "ti.sin({x})",
            "ti.cos({x})",
            "ti.tanh({x})",
            "ti.exp({x} / 8)",
            "ti.log(abs({x}) + 1)",
            "{x} / {y}",
        ]
        forms += ["ti.sqrt({x})", "ti.atan2({x}, abs({y}) + 1)", "(abs({x}) + 1) ** ({y} / 8)"]
        x, y = (f"ti.cast({self.leaf('float', ())}, ti.f32)" for _ in range(2))
        form = self.rng.choice(forms).replace("/ {y}", "/ ({y} + 0.25)")
        self.say(f"rough[{', '.join(self.indices)}] = {form.format(x=x, y=y)}")

    def branch(self):
        for heading in ["if {}:", *self.rng.choice([[], [], ["else:"], ["elif {}:", "else:"]])]:
            with self.block(heading.format(self.condition(1))):
                self.statements(self.rng.randint(1, 2))

    def jump(self):
        with self.block(f"if {self.condition(1)}:"):
            self.statements(self.rng.randint(0, 1))
            jump = self.rng.choice(self.jumps)
            self.say(jump() if callable(jump) else jump)

    def for_loop(self):
        rng, names = self.rng, [self.name("t")]
        begin = rng.choice(["0", "n", self.indices[-1]])
        over = self.pick(
            lambda: f"range({begin}, {begin} + {self.below(4)})",
            lambda: f"range({rng.choice(['n', '3', self.below(5)])})",
            lambda: f"range({self.below(6)}, -1, -2)",
            lambda: f"ti.ndrange({self.below(3)}, (-1, 1))",
        )
        names += [self.name("t")] * ("ndrange" in over)
        with self.block(f"for {', '.join(names)} in {over}:", names, ["break", "continue"]):
            self.statements(rng.randint(1, 3))

    def while_loop(self):
        name = self.name("left")
        self.say(f"{name} = {self.below(4)}")
        also = f" and {self.condition(0)}" * (self.rng.random() < 0.3)
        with self.block(f"while {name} > 0{also}:", [name], ["break", "continue"]):
            self.say(f"{name} -= 1")
            self.statements(self.rng.randint(1, 3))

    def long_sum(self):
        """Along a row or a list of neighbours, which tempts the lanes onto the inner loop."""
        rng, grid, total, at = self.rng, self.rng.choice(self.inputs), self.name("total"), self.name("e")
        row = [self.subscript(grid, axis, "own") for axis in range(len(grid.shape))]
        if rng.random() < 0.5:
            owner = f"{self.indices[-1]} % 23"
            over, last = f"starts[{owner}], starts[{owner} + 1]", f"links[{at}]"
        else:
            over = rng.choice(["19", "n * 9", f"{self.indices[0]} % 32"])
            last = f"{at} + {grid.origin[-1]}" + f" + {row[0]} * 7 % 11" * (len(row) == 1)
        slot = self.member(grid, f"{grid.name}[{', '.join([*row[:0:-1], last])}]")
        slot = self.part(slot, ()) if slot.shape else slot
        dtype = rng.choice(DTYPES[slot.kind]).replace("f16", "f32")
        term = f"ti.cast({slot.text}, {dtype})"
        forms = [
            "{s} += {x}",
            "{s} += {x}",
            "{s} -= {x}",
            "{s} = ti.max({s}, {x})",
            "{s} = {x} - {s}",
            "{s} = {x}",
        ]
        forms += ["{s} ^= {x}", "{s} = {s} * 3 + {x}"] * (slot.kind == "int")
        self.say(f"{total} = ti.cast({rng.randint(0, 2)}, {dtype})")
        with self.block(f"for {at} in range({over}):", [at], ["break", "continue"]):
            with self.block(f"if {self.condition(0) if rng.random() < 0.3 else 'ti.static(True)'}:"):
                self.say(rng.choice(forms).format(s=total, x=term))
            if rng.random() < 0.4:
                effects = [self.store, self.scatter, self.reduce] * (not self.in_function)
                self.pick(self.assign, self.jump, *effects)
        self.say(f"{total} = {self.fitted(total, slot.kind)}")
        self.scope.append(Slot(total, slot.kind))

    def call(self):
        """A new function, with early returns. Its templates are a field, a flag and a local."""
        rng, name = self.rng, self.name("function")
        given, result = (
            Slot(self.name("x"), rng.choice(list(DTYPES)), rng.choice(self.data.shapes)) for _ in range(2)
        )
        shared = [*self.indices, *(self.corner or ()), "n"]
        templates = [grid.name for grid in self.inputs if not grid.is_array][:1]
        local = [slot for slot in self.scope if slot.writable and slot.text.isidentifier()][-1:]
        templates += [slot.text for slot in local]
        arguments = [
            self.storable(given.kind, given.shape),
            *shared,
            rng.choice(["True", "False"]),
            *templates,
        ]
        names = [given.text, *shared, *(f"{each}: ti.template()" for each in ["flag", *templates])]
        dtype = rng.choice(DTYPES[result.kind])

        def leave():
            return f"return ti.cast({self.storable(result.kind, result.shape, 1)}, {dtype})"

        caller = dict(vars(self))
        self.lines, self.indent, self.outputs, self.in_function = ["@ti.func"], 0, [], True
        self.scope, self.records, self.jumps = [given, *local], [], [leave]
        returns = f" -> {type_text(dtype, result.shape)}" * rng.randint(0, 1)
        with self.block(f"def {name}({self.parameters(names)}){returns}:"):
            with self.block("if ti.static(flag):"):
                self.assign()
            self.statements(rng.randint(1, 3))
            self.jump()
            self.say(leave())
        self.functions += self.lines
        vars(self).update(caller, names=self.names, budget=self.budget)
        self.say(f"{result.text} = {name}({', '.join(arguments + self.arrays)})")
        self.scope.append(result)
