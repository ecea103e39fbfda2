"""Random programs of two more kinds: nests of loops that end at different times, and serial loop nests."""

import random

from tests.fuzz.data import DTYPES, Data, Slot
from tests.fuzz.in_place import InPlaceWriter
from tests.fuzz.programs import Writer, is_large


def divergent_program(seed):
    """As `random_program`."""
    rng = random.Random(seed)
    return _DivergentWriter(rng, Data(rng, large=is_large(seed))).program()


def serial_program(seed):
    """As `in_place_program`."""
    rng = random.Random(seed)
    return _SerialWriter(rng, Data(rng, large=False)).program()


class _DivergentWriter(Writer):
    def statements(self, count):
        if self.indent == 2 and not self.in_function and self.rng.random() < 0.8:
            super().statements(1)
            self.nest(self.rng.randint(1, 3))
        super().statements(min(count, 2))

    def nest(self, depth):
        rng, name, total = self.rng, self.name("round"), self.name("x")
        self.say(f"{total} = {self.below(5)}")
        self.scope.append(Slot(total, "int"))
        if rng.random() < 0.3:
            self.stack()
        with self.block(f"if {self.condition(0) if rng.random() < 0.3 else 'ti.static(True)'}:"):
            is_while = rng.random() < 0.5
            self.say(f"{name} = {self.below(7)}" if is_while else "pass")
            heading = (
                f"while {name} > 0:" if is_while else f"for {name} in range({rng.choice(['5', 'n + 3'])}):"
            )
            with self.block(heading, [name], ["break", "continue"]):
                self.say(f"{name} -= 1" if is_while else "pass", f"{total} = ({total} * 3 + {name}) % 7")
                self.pick(self.jump, self.assign, self.declare)
                if depth > 1:
                    self.nest(depth - 1)
                self.say(f"if ({self.indices[-1]} * 5 + {total}) % 4 == 0:", "    break")
                super().statements(rng.randint(0, 1))
        self.observe(self.scope[-1])

    def stack(self):
        slot = Slot(self.name("stack"), "int", length=20)
        self.say(f"{slot.text} = ti.Vector.one({self.rng.choice(DTYPES['int'])}, 20)")
        self.scope.append(slot)
        self.write(self.element(slot))

    def subscript(self, grid, axis, style):
        rng, low, n = self.rng, grid.origin[axis], grid.shape[axis]
        if style not in ("clamped", "periodic", "near"):
            return super().subscript(grid, axis, style)
        step = rng.choice(["1", "-1", "n", "links[2] % 3"])
        at = f"({super().subscript(grid, axis, 'own')} - {low} + {step})"
        size = rng.choice([f"{n}", f"({n} - n)"])
        forms = [
            f"{at} % {size}",
            f"({at} + {size}) % {size}",
            f"ti.min({at}, {size} - 1)",
            f"ti.max({at}, n)",
        ]
        forms += [f"({at} if {at} < {size} else {at} - {size})", f"ti.select({at} < 0, {size} - 1, {at})"]
        return f"{rng.choice(forms).replace(f'% {size}', f'% ti.max({size}, 1)')} + {low}"


class _SerialWriter(InPlaceWriter):
    def nest(self, loops):
        if self.indent == 1:
            bounds = zip(self.indices, self.data.origin, self.data.shape, strict=True)
            loops = [([at], f"range({low}, {low + n} - {self.rng.choice('0n')})") for at, low, n in bounds]
            loops = [(["_"], "range(n % 2 + 1)"), *loops]
            self.say("ti.loop_config(serialize=True)")
        super().nest(loops)

    def put(self, at):
        """Some stores are unconditional, as those that an iteration hands to the next one are."""
        if self.rng.random() < 0.5:
            return super().put(at)
        own = [
            f"{index} - {start} + {low}"
            for index, start, low in zip(self.indices, self.data.origin, self.grid.origin, strict=True)
        ]
        self.load([*own[:-1], f"{own[-1]} - 1"])
        if self.grid.shape == self.data.shape:
            self.say(f"{self.target(own)} = v % 8")
