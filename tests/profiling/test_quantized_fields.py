"""The lab's memory, counts, layouts and comparisons, on quantized fields."""

import numpy as np
import pytest

import labkit as ti
from labkit.profiling import Experiment, byte_offsets
from labkit.profiling.verdicts.scattered import values_of

quant = ti.types.quant


def particles(n=256):
    x = ti.Vector.field(3, quant.fixed(21, max_value=2.0), n)
    x.fill([0.5, -0.25, 1])

    @ti.kernel
    def move():
        for p in x:
            x[p] = 0.5 * x[p]

    return move


def test_counts_are_of_words():
    lab = Experiment(particles, counters="simulated")
    lab.sweep(without=["store_fusion"])
    results = lab.results
    assert results.memory_bytes.tolist() == [2048, 2048] and results.matches.all()
    assert results[["loads", "stores", "atomics"]].to_numpy().tolist() == [[256, 256, 0], [768, 768, 0]]


def test_presets_lay_out_words():
    lab = Experiment(particles, counters="off")
    lab.sweep(layout=["soa", "blocked:16+aosoa:4", "pointer:16"])
    results = lab.results
    assert results.error.isna().all() and results.matches.all()
    assert results.memory_bytes.tolist()[:3] == [2048, 3072, 3072]


def test_members_have_the_address_of_their_word():
    x, bits = ti.Vector.field(2, quant.int(5), 3), ti.field(quant.int(4))
    ti.root.dense(ti.i, 2).quant_array(ti.i, 2, 8).place(bits)
    assert byte_offsets(x).tolist() == [[0, 0], [2, 2], [4, 4]]
    assert byte_offsets(bits).tolist() == [0, 0, 1, 1]
    assert ti.get_addr(x, 2) - ti.get_addr(x, 0) == 4


@pytest.mark.parametrize("in_array", [False, True])
def test_the_values_of_a_vast_sparse_field_are_decoded(in_array):
    x, block = ti.field(quant.float(4, 4)), ti.root.hash(ti.i, 1 << 20).dense(ti.i, 4)
    (block.quant_array(ti.i, 4, 32) if in_array else block).place(x)
    x[-6], x[1001] = 1.5, -3
    found = values_of(x)
    order = np.argsort(found.positions[:, 0])
    assert (found.positions[order, 0].tolist(), found.values[order].tolist()) == ([-6, 1001], [1.5, -3])
