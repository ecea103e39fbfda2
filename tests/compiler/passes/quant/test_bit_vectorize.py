"""Loops over bits, against NumPy and against the same loops run cell by cell."""

import dataclasses
import random

import numpy as np
import pytest

import labkit as ti
from labkit.profiling.knobs import with_options
from labkit.runtime import config
from tests.compiler.passes.quant.watching import kernel_of, notes_of

BIT = ti.types.quant.int(1, signed=False)


def boards(count, word=32, top="dense", signed=False, offset=None, blocks=(3, 2), words=2):
    fields = [ti.field(dataclasses.replace(BIT, signed=signed, compute=ti.i32)) for _ in range(count)]
    block = getattr(ti.root, top)(ti.ij, blocks)
    for field in fields:
        block.dense(ti.ij, (4, words)).quant_array(ti.j, word, word).place(field, offset=offset)
    return fields


@ti.kernel
def evolve(old: ti.template(), new: ti.template()):
    ti.loop_config(bit_vectorize=True)
    for i, j in old:
        around = 0
        for a, b in ti.static(ti.ndrange((-1, 2), (-1, 2))):
            around += old[i + a, j + b]
        new[i, j] = around == 3 or (around == 4 and old[i, j] == 1)


def life(cells):
    padded, (n, m) = np.pad(cells, 1), cells.shape
    around = sum(padded[a : a + n, b : b + m] for a in range(3) for b in range(3))
    return (around == 3) | ((around == 4) & (cells == 1))


def check_life(old, new, hole=False):
    cells, active = np.random.default_rng(0).integers(0, 2, old.shape), np.ones(old.shape, bool)
    active[4:8, : old.shape[1] // 2] = not hole
    old.from_numpy(cells * active)
    notes = notes_of(lambda: evolve(old, new))
    np.testing.assert_array_equal(new.to_numpy(), life(cells * active) * active)
    return notes


@pytest.mark.parametrize(
    ("word", "top", "words"),
    [
        (8, "dense", 3),
        (16, "pointer", 1),
        (32, "pointer", 16),
        (32, "bitmasked", 3),
        (64, "pointer", 2),
        (64, "dense", 20),
    ],
)
def test_life_crosses_words_and_blocks(word, top, words):
    notes = check_life(*boards(2, word, top, offset=(-3, 5), words=words), hole=top != "dense")
    assert f"handles the {word} cells of a word" in notes
    assert "atomic" not in notes and "swap" not in notes and (words < 16 or "gather" not in notes)


def test_life_on_every_back_end(backend):
    check_life(*boards(2, 8, "pointer"), hole=True)


def test_life_into_another_tree_activates_it():
    check_life(*boards(1), *boards(1, top="pointer"))


@pytest.mark.parametrize(
    "without", [{"bit_vectorize"}, {"bit_vectorize", "thread_safety"}, {"simplify_before"}]
)
def test_life_under_ablations(without):
    with config.using(with_options(config.current(), without=frozenset(without))):
        notes = check_life(*boards(2, top="pointer"))
    assert ("handles" in notes, "swap" in notes) == (
        "bit_vectorize" not in without,
        "thread_safety" in without,
    )


def hinted(body, loop, **names):
    head = ["ti.loop_config(bit_vectorize=True)", f"for i, j in {loop}:"]
    return kernel_of([*head, *("    " + line for line in body.splitlines())], **names)


def compare_with_cell_by_cell(body, loop="x", **layout):
    """Gives the notes of the loop as it is compiled by default."""
    x, y, z = boards(3, **layout)
    total, plain = ti.field(int, ()), ti.field(int, x.shape)
    k, results = hinted(body, loop, x=x, y=y, z=z, total=total, plain=plain), []
    for without in ({"bit_vectorize", "thread_safety"}, ()):
        total[None] = 0
        for seed, field in enumerate((x, y, z, plain)):
            field.from_numpy(np.random.default_rng(seed).integers(0, 2, x.shape))
        with config.using(with_options(config.current(), without=frozenset(without))):
            notes = notes_of(lambda: k(37))
        results.append([z.to_numpy(), total[None]])
    np.testing.assert_equal(*results, body)
    return notes


@pytest.mark.parametrize(
    ("body", "loop"),
    [
        ("z[i, j] = x[i, j - 33] ^ y[i + 1, j + 64] ^ x[i, 7]", "x"),
        ("z[i, j] = ~x[i, j]", "ti.ndrange((1, 5), (3, n + 40))"),
        ("z[i, j + 5] = x[i, j]", "ti.ndrange(12, (-5, 100))"),
        ("if 0 < i < 11 and 0 < j < 127 and j < n:\n    z[i, j] = x[i, j + 1]", "x"),
        ("if x[i, j]:\n    continue\nz[i, j] ^= y[i, j]\nif y[i, j - 1]:\n    z[i, j] &= x[i, j + 2]", "z"),
        (
            "a = 0\nif x[i, j]:\n    z[i, j] = 0\n    a = 5\n"
            "elif y[i, j]:\n    z[i, j] |= 1\ntotal[None] += a - 2",
            "x",
        ),
        ("if x[i, j] and y[i, j]:\n    total[None] = n", "x"),
        ("if x[i, j]:\n    z[0, j] = 1", "x"),
        ("z[i, j] = (i + j) % 4 == 1", "plain"),
    ],
)
def test_statements(body, loop):
    assert "handles the 32 cells" in compare_with_cell_by_cell(body, loop)


def expression(rng, depth):
    if not depth:
        cells = [f"{rng.choice('xy')}[i + {rng.randint(-1, 1)}, j + {rng.randint(-9, 9)}]"] * 6
        return rng.choice([*cells, str(rng.randint(-3, 5)), "(j & 3)", "(n % 4)"])
    forms = [f"({{}} {sign} {{}})" for sign in ["+", "+", "-", "*", "&", "|", "^"]]
    forms += [f"int({{}} {sign} {{}})" for sign in ["<", "<=", "==", "!="]]
    forms += [
        "(~{} + {})",
        "abs({} - {})",
        "min({}, {})",
        "max({}, {})",
        "({} // 2 + {} % 4)",
        "ti.select({}, {}, 2)",
    ]
    forms += ["int(ti.u8({} + x[i, j]) > 3 * {})"]
    return rng.choice(forms).format(expression(rng, depth - 1), expression(rng, depth - 1))


@pytest.mark.parametrize("seed", range(6))
def test_random_arithmetic(seed):
    rng = random.Random(seed)
    body = "\n".join(f"total[None] += {expression(rng, 2)} * {3**n}" for n in range(5))
    body += f"\nz[i, j] = {expression(rng, 2)} > 0"
    assert "handles" in compare_with_cell_by_cell(body, word=[8, 32, 64][seed % 3], signed=seed % 2 == 1)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("z[i, j] = x[i, j] + plain[i, j] == 1", "`plain` is not an array of bits"),
        ("z[i, j] = x[i, (j + 1) % 128]", "plus a constant"),
        ("z[i, j] = x[i, j] * 0.7 > y[i, j] * 0.5", "a float"),
        ("z[i, j] = (x[i, j] + y[i, j] + 2) % 3", "`mod`"),
        ("for m in range(n):\n    z[i, j] ^= x[i, j + m]", "inner loop"),
        ("if j < 127:\n    z[i, j] |= x[i, j]\n    z[i, j + 1] |= y[i, j]", "1 bits off"),
    ],
)
def test_other_loops_run_cell_by_cell_and_say_why(body, reason):
    notes = compare_with_cell_by_cell(body)
    assert "cell by cell, because" in notes and reason in notes


def test_a_write_out_of_range_names_its_first_cell():
    x, z = boards(2)
    x[2, 99] = x[2, 101] = 1
    k = hinted("if x[i, j]:\n    z[i, j + 32] = 1", "x", x=x, z=z)
    with pytest.raises(IndexError, match=r"\[2, 131\]"):
        k(0)


def test_the_published_hint_is_the_same():
    old, new = boards(2)

    @ti.kernel
    def invert():
        ti.bit_vectorize(32)
        for i, j in old:
            new[i, j] = 1 - old[i, j]

    assert "handles the 32 cells of a word" in notes_of(invert)
    assert new.to_numpy().all()
