import numpy as np
import pytest
from scipy.signal import convolve2d

from labkit.examples.life import Life
from labkit.profiling import memory_bytes


def next_generation(board):
    around = convolve2d(board, np.ones((3, 3), int), mode="same") - board
    return ((around == 3) | ((around == 2) & (board == 1))).astype(int)


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("packed", [False, True])
def test_the_generations_are_numpys(packed, backend):
    life = Life(96, packed)
    expected = life.board.to_numpy().astype(int)
    assert 0.25 < expected.mean() < 0.35

    life.step(9)
    for _ in range(9):
        expected = next_generation(expected)

    assert np.array_equal(life.board.to_numpy(), expected)
    assert life.population() == expected.sum() > 0


@pytest.mark.parametrize(("packed", "bytes_per_cell"), [(False, 2), (True, 0.25)])
def test_both_boards_together_take_the_stated_memory(packed, bytes_per_cell):
    life = Life(1024, packed)
    assert memory_bytes(life.board, life.spare) / 1024**2 == pytest.approx(bytes_per_cell, rel=0.01)


def test_a_side_must_be_whole_words():
    with pytest.raises(ValueError, match="multiple of 32, and 100 is not"):
        Life(100)
