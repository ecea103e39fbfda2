"""Random programs in which stretches of statements have moved into real functions, some of them recursive."""

import random
import re
from contextlib import contextmanager

from tests.fuzz.data import Data
from tests.fuzz.in_place import InPlaceWriter
from tests.fuzz.programs import Writer, is_large


def program_with_calls(seed, *, in_place=False):
    """As `random_program`, or as `in_place_program`. It means the same with `ti.func` for `ti.real_func`."""
    rng = random.Random(seed)
    writer = (_InPlace if in_place else _RaceFree)(rng, Data(rng, large=is_large(seed) and not in_place))
    source = writer.program().replace("\n@ti.func\n", "\n@ti.real_func\n")
    return f"from labkit.lang.functions.func import RealFunc\n{source}"


class _Outlining(Writer):
    @contextmanager
    def outlined(self):
        """What is said inside becomes a function that takes the caller's variables by reference."""
        rng = self.rng
        if rng.random() < 0.55:
            yield
            return
        known = [re.match(r"\w+", slot.text)[0] for slot in self.scope] + self.records + self.arrays
        known += [*self.indices, *(getattr(self, "corner", None) or ()), "n", "v", "count", "mass", "bins"]
        caller = self.lines, self.indent, self.jumps
        self.lines, self.indent, self.jumps = [], 1, ["return"]
        with self.block("if ti.static(True):"):
            self.say("pass")
            yield
        body, name = self.lines, self.name("outlined")
        self.lines, self.indent, self.jumps = caller
        words = set(re.findall(r"(?<![.\w])\w+", "\n".join(body)))
        taken = [each for each in dict.fromkeys(known) if each in words]
        parameters = ", ".join(["depth: int", *(f"{each}: ti.template()" for each in taken)])
        is_recursive = rng.random() < 0.35
        if is_recursive:
            again = [f"    if depth > 0: {name}({', '.join(['depth - 1', *taken])})"]
            body = rng.choice([again + body, body + again])
        self.functions += [
            "@RealFunc" if is_recursive else "@ti.real_func",
            f"def {name}({parameters}):",
            *body,
        ]
        for _ in range(rng.choice([1, 1, 2])):
            # The compiler cannot tell that the second form is the loop's index.
            form = rng.choice(["{0}", "{0}", "({0} if n < 9 else 0)"])
            arguments = [form.format(each) if each in self.indices else each for each in taken]
            depth = rng.choice(["1", "n % 2", f"{self.indices[-1]} % 3"])
            self.say(f"{name}({', '.join([depth, *arguments])})")


class _RaceFree(_Outlining):
    def statements(self, count):
        with self.outlined():
            super().statements(count)

    def store(self):
        with self.outlined():
            super().store()

    def scatter(self):
        with self.outlined():
            super().scatter()


class _InPlace(_Outlining, InPlaceWriter):
    def load(self, at):
        with self.outlined():
            super().load(at)

    def put(self, at):
        with self.outlined():
            super().put(at)
