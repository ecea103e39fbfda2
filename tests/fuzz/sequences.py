"""Random sequences of launches and Python accesses, run with and without `ti.fused`."""

import dataclasses
import linecache
import random
from contextlib import nullcontext
from unittest import mock

import numpy as np

import labkit as ti
from labkit.compiler.options import Options
from labkit.compiler.schedule import cost_model
from labkit.runtime import config, workspace
from labkit.runtime.random_stream import RandomStream

FIELDS = "abcd"


def small_thresholds(slab_bytes=256):
    """Makes the planner treat small fields as it would large ones."""
    return mock.patch.multiple(
        cost_model, MIN_PLANNED_WORK=0, MIN_WAVEFRONT_BYTES=0, MIN_FUSED_BYTES=0, SLAB_BYTES=slab_bytes
    )


def _loop(rng, shape):
    n, depth = shape[0], len(shape)
    rest, others = ", j, k"[: 3 * (depth - 1)], [(0, size) for size in shape[1:]]
    out, x, y = rng.sample(FIELDS, 3)
    reach = rng.choice((1, 1, 2, 3))

    def over(low, high):
        return f"for i{rest} in ti.ndrange(*{[(low, high), *others]}):"

    whole, row = f"for i{rest} in {out}:", f"for _i{rest} in ti.ndrange(*{[(0, 1), *others]}):"
    zeros = ", 0" * (depth - 1)
    return rng.choice(
        3 * [[whole, f"    {out}[i{rest}] = {x}[i - {reach}{rest}] + 3 * {y}[i + 1{rest}] + p"]]
        + 2 * [[whole, f"    {out}[i{rest}] += {x}[i{rest}] ^ p"]]
        + [
            [over(2, n - 3), f"    {out}[i + 1{rest}] = {x}[i + {reach}{rest}] - {out}[i + 1{rest}]"],
            [whole, f"    {out}[i{rest}] = {x}[max(i - 2, 0){rest}] - {x}[min(i + 1, {n - 1}){rest}]"],
            [whole, f"    {out}[i{rest}] = {x}[(i + 1) % {n}{rest}]"],
            [whole, f"    {out}[i{rest}] = {x}[{n - 1} - i{rest}] + {y}[7{zeros}]"],
            [whole, f"    {out}[i{rest}] = p", f"    {x}[i{rest}] = {y}[i{rest}] + ti.random(ti.i32)"],
            [over(1, n - 1), f"    {out}[i{rest}] = {x}[i{rest}] - {y}[i{rest}] * p"],
            [whole, f"    if {x}[i{rest}] & 1:", f"        {out}[i{rest}] = i"],
            [whole, f"    if i % 2: {out}[i{rest}] = {out}[i - 1{rest}] + {out}[i + 1{rest}]"],
            [over(1, n - 1), f"    {out}[i - 1{rest}] += {x}[i{rest}]", f"    {out}[i + 1{rest}] += p"],
            [over(0, n), f"    for s in range(-2, 3): {out}[i{rest}] += {x}[i + s{rest}]"],
            [row, f"    {out}[0{rest}] = {out}[{reach}{rest}]",
             f"    {out}[{n - 1}{rest}] = {out}[{n - 2}{rest}]"],
            [row, f"    {out}[0{rest}] = {out}[{n - 2}{rest}]"],
            [row, f"    {out}[{n // 2}{rest}] = {rng.choice((x, out))}[{n // 2 + reach}{rest}]"],
            [f"{out}[{rng.randrange(n)}{zeros}] += p"],
            [f"{out}[p{zeros}] += 1"],
            [whole, f"    total[None] += {out}[i{rest}]"],
            [whole, f"    {out}[i{rest}] += total[None]"],
        ]
        + 3 * (depth == 2) * [
            [
                f"for i in range({min(shape)}):",
                f"    {out}[i, 0], {out}[0, i] = {out}[i, 1], {out}[1, i] + 1",
                f"    {out}[{n - 1}, i] = {out}[{n - 2}, i]",
            ]
        ]
    )  # fmt: skip


def random_sequence(seed):
    """The source of a module, whose `run` gives all that Python has seen."""
    rng = random.Random(seed)
    shape = rng.choice([(400,), (90, 20), (64, 64), (70, 5, 9)])
    lines = [f"{', '.join(FIELDS)} = fields = [ti.field(ti.i32, {shape}) for _ in range(4)]"]
    lines += ["total = ti.field(ti.i32, ())"]
    for number in range(4):
        body = [line for _ in range(rng.choice((1, 1, 2, 3))) for line in _loop(rng, shape)]
        lines += ["@ti.kernel", f"def k{number}(p: ti.i32):", *(f"    {line}" for line in body)]
    lines += ["def run(turn):", "    seen = []"]
    for _ in range(rng.randrange(6, 24)):
        x, y = rng.sample(FIELDS, 2)
        cell = [rng.randrange(size) for size in shape]
        python = [f"{x}.fill(5)", f"{x}.copy_from({y})", f"seen.append({x}{cell})", f"{x}{cell} = 9"]
        launch = f"k{rng.randrange(4)}({rng.randrange(60)} + turn)"
        lines += [f"    {rng.choices([launch, *python], [20, 2, 2, 0.5, 0.5])[0]}"]
    return "\n".join([*lines, "    return seen"]) + "\n"


def outcome(source, seed, *, fused):
    """What Python saw in three runs, the fields after them, and the block's notes."""
    rng, name = random.Random(seed), f"<sequence {seed}>"
    without = frozenset(() if fused else ["fuse_loops"])
    settings = dataclasses.replace(config.current(), options=Options(rng.choice((1, 2, 3)), without=without))
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    with (
        config.using(settings),
        small_thresholds(rng.choice((1, 256, 2048))),
        workspace.using(random=RandomStream()),
    ):
        exec(compile(source, name, "exec"), module := {"ti": ti})
        for at, field in enumerate(module["fields"]):
            field.from_numpy(np.random.default_rng(at).integers(0, 1000, field.shape, np.int32))
        with ti.fused() if fused else nullcontext() as block:
            seen = []
            for turn in range(3):
                seen += module["run"](turn)
                ti.sync()
        fields = [field.to_numpy().tolist() for field in (*module["fields"], module["total"])]
    return (seen, fields), block.notes if fused else []
