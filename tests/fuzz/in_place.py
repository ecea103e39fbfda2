"""A random program whose iterations use each other's cells. It has one meaning on one thread."""

import random

from tests.fuzz.data import Data
from tests.fuzz.programs import Writer


def in_place_program(seed):
    """As `random_program`."""
    rng = random.Random(seed)
    return InPlaceWriter(rng, Data(rng, large=False)).program()


class InPlaceWriter(Writer):
    """Its loops are small, so that many are only nearly dependent, and must be right as vector code."""

    def parallel_loop(self):
        for _ in range(3):
            self.between_loops()
            self.in_place_loop()

    def between_loops(self):
        """Serial code on the shared local `count`, whose result the next loop takes."""
        self.given = self.name("given")
        forms = ["count", "count * 3", "ti.atomic_add(count, n)", "links[count % 9]", "bins[count % 3]", "n"]
        self.say(f"{self.given} = {self.rng.choice(forms)}")
        changes = ["count += 2", "count = n", "if count % 2: count -= 1", "bins[n % 3] += count", "pass"]
        self.say(self.rng.choice(changes))

    def in_place_loop(self):
        rng, data = self.rng, self.data
        self.grid = rng.choice(data.group("a") + data.group("b"))
        member = rng.choice(self.grid.members)
        self.component = member.text + (str([rng.randrange(n) for n in member.shape]) if member.shape else "")
        self.can_add = not self.grid.bits and not any("ti.u1" in line for line in data.lines)
        self.indices = list("ijk"[: len(data.shape)])
        self.favourites = rng.sample(["own", "near", "near", "near", "edge", "far", "loaded", "odd"], 2)
        ranges = [
            f"({low}, {low + n} - {rng.choice('00n')})"
            for low, n in zip(data.origin, data.shape, strict=True)
        ]
        loops = [(self.indices, f"ti.ndrange({', '.join(ranges)})")]
        if rng.random() < 0.3:
            loops = [([index], f"range{bounds}") for index, bounds in zip(self.indices, ranges, strict=True)]
        elif rng.random() < 0.6 and not self.grid.is_array:
            loops = [(self.indices, self.grid.name)]
        if rng.random() < 0.2:
            self.say(rng.choice(["ti.loop_config(bit_vectorize=True)", "ti.loop_config(block_dim=8)"]))
        self.nest(loops)

    def nest(self, loops):
        (indices, over), *inner = loops
        with self.block(f"for {', '.join(indices)} in {over}:"):
            if inner:
                return self.nest(inner)
            self.say(f"v = {' + '.join(self.indices)}")
            if self.rng.random() < 0.15:
                self.say(f"if not {self.colour()}:", "    continue")
            with self.block(f"if {self.colour() if self.rng.random() < 0.4 else 'ti.static(True)'}:"):
                self.accesses([self.load] * self.rng.choice([0, 1, 1, 2]) + [self.put])
            self.say(f"seen[{', '.join(self.indices)}] += v + {self.given}")
            self.say(self.rng.choice(["count += v", "count += v", "count = count // 2 + v", "pass", "pass"]))

    def accesses(self, steps):
        rng = self.rng
        steps += rng.choices([self.load, self.put], k=rng.choice([0, 0, 0, 1, 2]))
        for step in steps:
            headings = ["if ti.static(True):"] * 6 + [f"if {self.colour()}:", "if v % 3 == 0:"]
            with self.block(rng.choice([*headings, f"for t in range({rng.choice(['2', 'n', '40'])}):"])):
                step([self.position(axis) for axis in range(len(self.indices))])

    def colour(self):
        rng, index, total = self.rng, self.rng.choice(self.indices), " + ".join(self.indices)
        parity = rng.choice([f"({total}) % 2 == {rng.choice(['0', '1', 'n % 2'])}", f"({total} + n) & 1"])
        loaded = f"links[{index} % 300] % {rng.choice([2, 7, 7])} == 0"
        return rng.choice(
            [f"({parity})"] * 3
            + [f"({loaded} {rng.choice(['and', 'or'])} {parity})", f"({loaded})", f"({index} % 3 == n)"]
            + [f"({index} == {self.data.origin[0] + 1})", f"({index} % 4 != 0)"]
        )

    def position(self, axis):
        rng, low, n = self.rng, self.grid.origin[axis], self.grid.shape[axis]
        own = f"({self.indices[axis]} - {self.data.origin[axis]})"
        step = rng.choice([-1, -1, 1, 1, -2])
        choices = {
            "own": [own],
            "near": [f"{own} + {step}"],
            "edge": [f"ti.max(0, ti.min({own} + {step}, {n - 1}))", f"({own} + {step}) % {n}"],
            "far": [
                f"{own} + {rng.choice([-4, -5, -8, -17, 8])}",
                f"{own} - n * {rng.choice([1, 3, 8])}",
                "n",
                "1",
            ],
            "loaded": [f"links[{own}]", f"links[{own} + 50]", f"links[{own}] + 1", f"v % {n}"],
            "odd": [
                f"({own} {each})"
                for each in ("// 2", "* 2", "* 2 + 1", "^ n", "<< 30", "% 4 * n", "* -1 + 31")
            ],
        }
        return f"{rng.choice(choices[rng.choice([*self.favourites, 'own'])])} + {low}"

    def target(self, at):
        return f"{self.grid.name}[{', '.join(at)}]{self.component}"

    def load(self, at):
        self.say(f"v = v * 3 + ti.cast({self.target(at)}, ti.i32)")

    def put(self, at):
        limits = zip(at, self.grid.origin, self.grid.shape, strict=True)
        forms = ["{} = v % 8"] * 3 + [
            "{} += v % 2",
            "v += ti.cast(ti.atomic_add({}, 1), ti.i32)",
        ] * self.can_add
        with self.block(f"if {' and '.join(f'{low} <= {index} < {low + n}' for index, low, n in limits)}:"):
            self.say(self.rng.choice(forms).format(self.target(at)))
