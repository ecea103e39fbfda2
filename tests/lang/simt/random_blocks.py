"""Random loops with barriers and warp functions, each with a NumPy model that runs a block under masks."""

import random
import textwrap

import numpy as np

LOCALS = "abc"


class DivergentBarrierError(Exception):
    pass


def _shuffled(values, mask, by):
    lanes, padded = np.arange(len(values)), np.pad(np.where(mask, values, 0), (0, 64))
    return padded[np.where(lanes % 32 + by < 32, lanes + by, lanes)]


def _counted_by_warp(values, mask):
    return np.add.reduceat(mask & (values % 2 == 1), range(0, len(mask), 32)).repeat(32)[: len(mask)]


class Program:
    """A statement is its source and a function from the locals and the active threads to those that go on."""

    def __init__(self, seed):
        self.random, self.loops = random.Random(seed), 0
        self.size = self.random.choice([5, 32, 40, 64])
        self.threads = self.random.choice([2 * self.size, 2 * self.size - 3])
        self.has_barriers, self.agreeing = self.random.random() < 0.6, self.random.choice([0.3, 0.9, 1])
        body, self._run = self.statements(3, in_loop=False)
        self.source = (
            f"@ti.kernel\ndef run(same: ti.types.ndarray(), out: ti.types.ndarray(), p: int):\n"
            f"    ti.loop_config(block_dim={self.size})\n    for i in range({self.threads}):\n"
            f"        s, t = ti.simt.block.SharedArray({self.size}, int), ti.simt.block.thread_idx()\n"
            f"        a, b, c, u, r = i, t * t, 1, i // {self.size}, same[i]\n"
            f"{textwrap.indent(body, ' ' * 8)}        out[i] += a + 3 * b + 5 * c + 7 * u\n"
        )

    def expected(self, same, p):
        out = np.zeros(self.threads, np.int32)
        for first in range(0, self.threads, self.size):
            i = np.arange(first, min(first + self.size, self.threads), dtype=np.int32)
            t = i - first
            env = {
                "a": i,
                "b": t * t,
                "c": t * 0 + 1,
                "u": i // self.size,
                "r": same[i],
                "t": t,
                "p": t * 0 + p,
            }
            env |= {"out": t * 0, "break": t < 0, "continue": t < 0}
            mask = self._run(env, t >= 0)
            out[i] = env["out"] + mask * (env["a"] + 3 * env["b"] + 5 * env["c"] + 7 * env["u"])
        return out

    def value(self, *, agrees=None):
        """`u` is mostly the same in a whole block, and so is `r`, though no compiler can know it."""
        agrees = self.random.random() < self.agreeing if agrees is None else agrees
        names = [self.random.choice("upr" if agrees else "abctu") for _ in range(2)]
        text = f"({names[0]} + {names[1]} // {self.random.choice([1, 3, 32, '(p + 1)'])})"
        return text, lambda env: eval(text, {}, env)

    def statements(self, depth, *, in_loop):
        parts = [self.statement(depth, in_loop) for _ in range(self.random.randint(1, 4))]

        def run(env, mask):
            for _, part in parts:
                mask = part(env, mask)
            return mask

        return "".join(text for text, _ in parts), run

    def statement(self, depth, in_loop):
        kinds = [self.assignment] * 3 + [self.jump] + [self.branch, self.loop] * bool(depth)
        return self.random.choice(kinds)(depth, in_loop)

    def assignment(self, *_):
        name, (text, value) = self.random.choice(LOCALS), self.value(agrees=False)
        by = self.random.randint(1, 20)
        forms = [
            (f"{name} += {text}", lambda env, m: env[name] + value(env)),
            (
                f"{name} = ti.simt.warp.shfl_down_i32(-1, {text}, {by})",
                lambda e, m: _shuffled(value(e), m, by),
            ),
            (f"{name} = ti.simt.subgroup.reduce_add({text} % 2)", lambda e, m: _counted_by_warp(value(e), m)),
            ("u += p", lambda env, m: env["u"] + env["p"]),
            (f"out[i] += {text}", lambda env, m: env["out"] + value(env)),
        ]
        exchange = f"s[t] = {text}\nti.simt.block.sync()\n{name} = s[t + {by % 3}]\nti.simt.block.sync()"
        forms += [
            (exchange, lambda env, m: np.pad(value(env), (0, 2))[by % 3 :][: len(m)]),
            (
                f"{name} = ti.simt.block.sync_count_nonzero({text} % 3)",
                lambda e, m: (value(e) % 3 != 0).sum(),
            ),
        ] * self.has_barriers
        source, result = self.random.choice(forms)
        target = "out" if source.startswith("out") else "u" if source.startswith("u") else name

        def run(env, mask):
            if "block" in source and mask.any() and not mask.all():
                raise DivergentBarrierError
            env[target] = np.where(mask, result(env, mask), env[target]).astype(np.int32)
            return mask

        return source + "\n", run

    def jump(self, _, in_loop):
        word, (text, value) = self.random.choice(["break", "continue"][not in_loop :]), self.value()

        def run(env, mask):
            leaving = mask & (value(env) % 4 == 0)
            env[word] = env[word] | leaving
            return mask & ~leaving

        return f"if {text} % 4 == 0:\n    {word}\n", run

    def branch(self, depth, in_loop):
        text, value = self.value()
        sides = [self.statements(depth - 1, in_loop=in_loop) for _ in range(2)]

        def run(env, mask):
            holds = value(env) % 2 == 0
            return sides[0][1](env, mask & holds) | sides[1][1](env, mask & ~holds)

        then, otherwise = (textwrap.indent(source, "    ") for source, _ in sides)
        return f"if {text} % 2 == 0:\n{then}else:\n{otherwise}", run

    def loop(self, depth, _):
        (first, begin), (last, end), k = self.value(), self.value(), f"k{self.loops}"
        self.loops += 1
        body, run_body = self.statements(depth - 1, in_loop=True)
        head = f"for {k} in range({first} % 2, {last} % 5):\n    c += {k}\n"
        if self.random.random() < 0.4:
            head = f"{k}, e{k} = {first} % 2, {last} % 5\nwhile {k} < e{k}:\n    c += {k}\n    {k} += 1\n"

        def run(env, mask):
            outer, index, limit = (env["break"], env["continue"]), begin(env) % 2, end(env) % 5
            env["break"] = mask & False
            while (going := mask & ~env["break"] & (index < limit)).any():
                env["c"] = np.where(going, env["c"] + index, env["c"])
                run_body(env, going)
                index = index + 1
            env["break"], env["continue"] = outer
            return mask

        return head + textwrap.indent(body, "    "), run
