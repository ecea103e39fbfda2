"""What store fusion, thread-safety inference and plain sums leave of the accesses, and what they mean."""

import dataclasses
import random
import re

import numpy as np
import pytest

import labkit as ti
from labkit.profiling.knobs import with_options
from labkit.runtime import config
from tests.compiler.passes.quant.watching import kernel_of, last_launch, notes_of

quant = ti.types.quant


def fields():
    v, s = ti.Vector.field(3, quant.fixed(7, scale=0.5)), ti.Vector.field(2, quant.float(4, 6))
    cells, count = ti.field(quant.int(4)), ti.field(quant.int(9))
    words = (
        ti.BitpackedFields(32).place(v),
        ti.BitpackedFields(32).place(s, shared_exponent=True).place(count),
    )
    ti.root.dense(ti.i, 64).place(*words)
    ti.root.dense(ti.i, 16).quant_array(ti.i, 4, 16).place(cells)
    return {"v": v, "s": s, "cells": cells, "count": count}


def accesses(body, *without):
    """Those of the first loop, once they are accesses to words."""
    k = kernel_of(["for i in range(64):", *("    " + line for line in body.splitlines())], **fields())
    with config.using(with_options(config.current(), without=frozenset(without))):
        listings = last_launch(lambda: k(1)).executable.recipe.listings()
    loop = listings["quantized accesses lowered"].split("task:")[1]
    return " ".join(re.findall(r"\b(?:atomic )?(load|store|swap|add|or|and|xor) @", loop))


@pytest.mark.parametrize(
    ("body", "without", "expected"),
    [
        ("v[i] = i", "", "store"),
        ("v[i] = i", "thread_safety", "store"),
        ("v[i] = i", "store_fusion", "load store load store load store"),
        ("v[i].xy = i", "", "load store"),
        ("v[i].xy = i", "thread_safety", "load swap"),
        ("v[i].xy = i", "store_fusion thread_safety", "load swap load swap"),
        ("v[i] += 0.5", "", "load store"),
        ("v[i].x = i\nv[i].y = v[i].z", "", "load store"),
        ("v[i].x = i\nv[i].y = v[i].x", "", "load store load store"),
        ("v[i].x = 1\nv[(i + n) % 64].y = 2", "", "load swap load swap"),
        ("v[i // 2].x = 1", "", "load swap"),
        ("s[i] = i", "store_fusion", "load store"),
        ("s[i // 2] += 1", "", "load swap"),
        ("count[i // 2] |= 1", "", "or"),
        ("count[i // 2] += 1", "demote_atomics", "add"),
        ("v[i // 2] += 1", "", "add add add"),
        ("v[i // 2] += 1", "demote_atomics", "load swap"),
        ("cells[i] = i", "", "store"),
        ("cells[i] += i", "", "load store"),
        ("cells[i] = i", "thread_safety", "load swap"),
        ("cells[i * 3 % 64] = i", "", "load swap"),
    ],
)
def test_accesses_that_remain(body, without, expected):
    assert accesses(body, *without.split()) == expected


@pytest.mark.parametrize(("bits", "sparse"), [(16, True), (25, False), (32, True)])
def test_plain_sums_give_the_bits_of_compare_and_swap(backend, bits, sparse):
    rng, kind = np.random.default_rng(bits), quant.fixed(bits, max_value=128.0)
    terms, at = ti.Vector.field(4, ti.f32, 203), ti.field(ti.i32, 203)
    values = rng.integers(-99, 99, (203, 4)) * kind.scale / 2  # Half of them lie between two steps.
    values[::3] = rng.uniform(-1, 1, (68, 4))
    values[:2] = [[np.nan, np.inf, -1e30, -100], [0, 1, -1, 200]]
    terms.from_numpy(values.astype(np.float32))
    at.from_numpy(np.r_[30, 30, rng.integers(0, 8, 201)].astype(np.int32))
    results = []
    for without in ((), ("demote_atomics",)):
        grid = ti.Vector.field(4, kind)
        (ti.root.pointer if sparse else ti.root.dense)(ti.i, 8).dense(ti.i, 4).place(grid)
        k = kernel_of(["for p in at:", "    grid[at[p]] += terms[p]"], grid=grid, at=at, terms=terms)
        with config.using(with_options(config.current(), without=frozenset(without))):
            notes = notes_of(lambda k=k: k(0))
        assert backend == "interpreter" or ("plain integers" in notes) == (not without)
        results.append(grid.to_numpy())
    np.testing.assert_equal(*results)
    assert results[0][30].tolist() == pytest.approx([0, 128, -128, 100], abs=0.01)


def statement(rng):
    """Cells `2 * i` and `2 * i + n` are one if n is 0, and no other iteration's in any case."""

    def cell():
        at = rng.choice(["2 * i", "2 * i", "2 * i + n"])
        return rng.choice([f"v[{at}][{rng.randrange(3)}]", f"count[{at}]", f"cells[{at}]"])

    value = rng.choice([str(rng.randint(-9, 9)), f"int({cell()}) - i"])
    return rng.choice(
        [
            *[f"{cell()} {sign} {value}" for sign in ("=", "=", "+=")],
            f"{cell()} = int(ti.atomic_{rng.choice(['add', 'min', 'mul'])}({cell()}, {value}))",
            f"if {cell()} > 0: {cell()} = {value}",
            f"if {cell()} > 3: continue",
            f"s[2 * i] += ti.Vector([{value}, 0.25])\n    {cell()} = int(s[2 * i + n].x)",
        ]
    )


@pytest.mark.parametrize("seed", range(5))
def test_random_accesses_agree_with_the_interpreter(seed):
    rng, named, results = random.Random(seed), fields(), []
    k = kernel_of(["for i in range(32):", *(f"    {statement(rng)}" for _ in range(12))], **named)
    for backend in ("interpreter", "cpu"):
        for field in named.values():
            field.from_numpy(np.random.default_rng(seed).integers(-8, 8, field.shape + field.element_shape))
        with config.using(dataclasses.replace(config.current(), backend=backend)):
            k(0)
            k(1)
        results.append([field.to_numpy() for field in named.values()])
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("in_array", [False, True])
def test_a_block_local_hint_changes_no_result(in_array):
    x, y = ti.field(quant.int(8)), ti.field(quant.int(8))
    for field in (x, y):
        block = ti.root.pointer(ti.ij, 2).dense(ti.ij, (8, 2 if in_array else 8))
        (block.quant_array(ti.j, 4, 32) if in_array else block).place(field)
    values = np.arange(256).reshape(16, 16) % 50 + 1
    x.from_numpy(values)

    @ti.kernel
    def k():
        ti.block_local(x, y)
        for i, j in x:
            y[i, j] += x[i + 1, j] - x[i, j - 1]

    k()
    padded = np.pad(values, 1)
    np.testing.assert_array_equal(y.to_numpy(), padded[2:, 1:-1] - padded[1:-1, :-2])
