"""Encoding against the rational model: for every code up to 12 bits, and by properties above."""

import dataclasses
import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import labkit as ti
from tests.compiler.passes.quant import model

quant = ti.types.quant
SPECIAL = [0.0, -0.0, np.nan, np.inf, -np.inf, 1e-45, -1e-45, 1e-38, 3e38, -3e38]


@ti.kernel
def round_trip(fields: ti.template(), given: ti.types.ndarray(), out: ti.types.ndarray()):
    for i in range(given.shape[1]):
        for n in ti.static(range(len(fields))):
            fields[n][i] = given[n, i]
        for n in ti.static(range(len(fields))):
            out[n, i] = fields[n][i]


def stored(kinds, values, *, shared=False, skipped_bits=0):
    """Row n of `values` goes through type n. `skipped_bits` moves a type across the middle of its word."""
    fields = tuple(ti.field(kind) for kind in kinds)
    node = ti.root.dense(ti.i, values.shape[1])
    for members in [fields] if shared else zip(fields):
        filler = [ti.field(quant.int(skipped_bits))] if skipped_bits else []
        node.place(ti.BitpackedFields(64).place(filler).place(members, shared_exponent=shared))
    out = np.empty_like(values)
    round_trip(fields, values, out)
    return out


def with_neighbours(values, dtype):
    with np.errstate(over="ignore"):
        values = np.asarray(values, dtype)
        return np.concatenate(
            [values, np.nextafter(values, dtype(np.inf)), np.nextafter(values, dtype(-np.inf))]
        )


def exactly(values):
    floats = np.array([float(value) for value in values])
    assert all(a == b for a, b in zip(values, floats.tolist(), strict=True))
    return floats


def check_every_code(kind):
    """Each value, each point half way between two, and the floats beside those."""
    grid = exactly(model.every_value(kind))
    loads, halves = grid.astype(np.float32), (grid[1:] + grid[:-1]) / 2  # A double holds these exactly.
    probes = with_neighbours([*grid, *halves, *SPECIAL], np.float32)
    x = np.nan_to_num(probes.astype(np.float64))
    nearest = np.where(x > 0, halves.searchsorted(x, "right"), halves.searchsorted(x, "left"))
    above = loads.searchsorted(x, "left").clip(0, len(grid) - 1)
    below = (loads.searchsorted(x, "right") - 1).clip(0)
    kinds = [dataclasses.replace(kind, rounding=rounding) for rounding in model.ROUNDINGS]
    found = stored(kinds, np.tile(probes, (3, 1)))
    np.testing.assert_array_equal(found, loads[[nearest, np.where(x > 0, below, above), above]], repr(kind))


@pytest.mark.parametrize("bits", range(1, 13))
def test_every_fixed_point_code(bits):
    for signed, max_value in itertools.product((True, False), (4.0, 0.3)):
        check_every_code(quant.fixed(bits, signed, max_value))


@pytest.mark.parametrize("exp", range(2, 9))
def test_every_float_code(exp):
    for signed, frac in itertools.product((True, False), range(1, 13 - exp)):
        check_every_code(quant.float(exp, frac, signed))


@pytest.mark.parametrize("signed", [True, False])
def test_every_integer_code_wraps(signed):
    kinds, values = (
        [quant.int(bits, signed, ti.i32) for bits in range(1, 13)],
        np.arange(-5000, 5000, dtype=np.int32),
    )
    for kind, found in zip(kinds, stored(kinds, np.tile(values, (12, 1)), skipped_bits=27), strict=True):
        codes = model.code_range(kind)
        np.testing.assert_array_equal(found, (values - codes[0]) % len(codes) + codes[0])


@pytest.mark.parametrize("rounding", model.ROUNDINGS)
def test_every_pair_under_a_shared_exponent(rounding):
    kinds = [quant.float(2, 3, rounding=rounding), quant.float(2, 2, False, rounding=rounding)]
    sizes = with_neighbours([0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6, 7], np.float32)
    check_shared(
        kinds, np.array(list(itertools.product([*sizes, *-sizes], [*sizes, -1, np.nan])), np.float32).T
    )


def check_shared(kinds, values):
    found = stored(kinds, np.ascontiguousarray(values), shared=True)
    for given_values, got in zip(values.T.tolist(), found.T.tolist(), strict=True):
        assert got == model.stored_together(kinds, given_values), (kinds, given_values)


def probes_for(kind, sizes, seed):
    """Random values of about these sizes, values of few digits, which are often halves, and odd ones."""
    rng, dtype = np.random.default_rng(seed), kind.compute.numpy.type
    with np.errstate(over="ignore"):
        rough = np.exp2(rng.uniform(*sizes, 24)) * rng.choice([-1, 1], 24)
        fractions, exponents = np.frexp(rough)
        digits = getattr(kind, "frac", kind.bits) + rng.integers(-1, 3, 24)
        short = np.ldexp(np.round(np.ldexp(fractions, digits)), exponents - digits)
    return with_neighbours([*rough, *short, *SPECIAL], dtype)


roundings, seeds = st.sampled_from(model.ROUNDINGS), st.integers(0, 1 << 30)
computes = st.sampled_from([ti.f32, ti.f64])


@settings(max_examples=30)
@given(
    st.integers(13, 64), st.booleans(), st.sampled_from([1.0, 64.0, 20.0, 0.7]), computes, roundings, seeds
)
def test_wide_fixed_point(bits, signed, max_value, compute, rounding, seed):
    kind = quant.fixed(bits, signed, max_value, compute, rounding=rounding)
    probes = probes_for(kind, np.log2([max_value / 2**13, 2 * max_value]), seed)
    (found,) = stored([kind], probes[None], skipped_bits=seed % (65 - bits))
    # Other steps than powers of two are divided by in f64, whose own last digit shows in very wide types.
    is_exact = max_value in (1, 64) or (compute is ti.f32 and bits <= 24)
    for value, got in zip(probes.tolist(), found.tolist(), strict=True):
        wanted = model.stored_fixed(kind, value)
        slack = abs(wanted) * Fraction(1, 2 ** (23 if compute is ti.f32 else 51)) * (not is_exact)
        assert abs(Fraction(got) - wanted) <= slack, (kind, value)


@st.composite
def floats(draw, most_frac):
    compute, signed = draw(computes), draw(st.booleans())
    exp = draw(st.integers(2, 8 if compute is ti.f32 else 11))
    frac = draw(st.integers(2, min(most_frac, (23 if compute is ti.f32 else 52) + signed)))
    return quant.float(exp, frac, signed, compute, rounding=draw(roundings))


@settings(max_examples=20)
@given(floats(53), seeds)
def test_wide_floats(kind, seed):
    least, most = model.exponent_range(kind)
    probes = np.concatenate(
        [probes_for(kind, sizes, seed) for sizes in ((least, most + 2), (least - kind.frac, least))]
    )
    (found,) = stored([kind], probes[None], skipped_bits=seed % (65 - kind.bits))
    assert found.tolist() == [model.stored_float(kind, value) for value in probes.tolist()]


@settings(max_examples=12)
@given(floats(26), st.integers(2, 23), st.booleans(), roundings, seeds)
def test_shared_exponents(kind, frac, signed, rounding, seed):
    kinds = [kind, quant.float(kind.exp, frac, signed, kind.compute, rounding=rounding)]
    least, most = model.exponent_range(kind)
    for middle in (least, most):
        check_shared(
            kinds,
            np.stack([probes_for(each, (middle - 6, middle + 2), seed + n) for n, each in enumerate(kinds)]),
        )


def test_back_ends_encode_alike(backend):
    kinds = [
        quant.fixed(21, max_value=2.0),
        quant.fixed(10, False, 20.0, rounding="toward_zero"),
        quant.fixed(32, False, rounding="upward"),
        quant.float(5, 10),
        quant.float(8, 7, False, rounding="upward"),
    ]
    probes = probes_for(kinds[0], (-20, 6), 0)
    for kind, found in zip(kinds, stored(kinds, np.tile(probes, (5, 1)), skipped_bits=25), strict=True):
        expected = model.stored_float if hasattr(kind, "exp") else model.stored_fixed
        assert found.tolist() == [expected(kind, value) for value in probes.tolist()]
    check_shared([quant.float(8, 14)] * 4, np.stack([np.roll(probes, n) for n in range(4)]))
