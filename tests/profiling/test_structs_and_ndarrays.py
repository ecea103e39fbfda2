import numpy as np
import pytest

import labkit as ti
from labkit.profiling import Experiment

Particle = ti.types.struct(x=ti.math.vec2, alive=ti.u8, mass=ti.f64)


def test_a_field_of_structs_takes_every_preset():
    def particles():
        p = Particle.field(shape=20)
        p.fill(Particle([1, 2], 1, 0.5))

        @ti.kernel
        def move() -> Particle:
            for i in p:
                p[i].x += p[i].alive * i
            return p[3]

        return move

    lab = Experiment(particles)
    lab.sweep(layout=["soa", "aosoa:4", "blocked:8", "pointer:4"])
    rows = lab.results.set_index("layout")
    assert rows.error.isna().all() and rows.matches.all()
    assert rows.memory_bytes["soa"] < rows.memory_bytes["as_written"] == 20 * 24


@pytest.mark.parametrize("arch", ["cpu", "cuda"])
def test_an_ndarray_from_outside_is_restored_and_compared(arch, request):
    if arch == "cuda":
        request.getfixturevalue("cuda")
    earlier = ti.ndarray(ti.math.ivec2, 6)

    @ti.kernel
    def add(a: ti.types.ndarray(), amount: int):
        for i in a:
            a[i] += amount

    def adding(amount=1):
        return lambda: add(earlier, amount)

    lab = Experiment(adding)
    lab.run(block_dim=32)
    lab.run(amount=2)
    assert lab.results.matches.tolist() == [True, True, False]
    np.testing.assert_array_equal(earlier.to_numpy(), np.ones((6, 2)))
