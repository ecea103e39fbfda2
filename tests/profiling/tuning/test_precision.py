import numpy as np
import pytest

import labkit as ti
from labkit.profiling import Experiment
from labkit.profiling.tuning import long_run
from labkit.profiling.tuning.precision import descend


def oscillators(x_type=ti.f32, v_type=ti.f32):
    x, v = ti.field(x_type, shape=64), ti.field(v_type, shape=64)
    x.from_numpy(np.linspace(-1.5, 1.5, 64, dtype=np.float32))

    @ti.kernel
    def step():
        for i in x:
            v[i] = v[i] - 0.01 * x[i]
            x[i] = x[i] + 0.01 * v[i]

    step.fields = x, v
    return step


def largest_error(steps, **types):
    runs, worst = (oscillators(**types), oscillators()), 0
    for _ in range(steps):
        for run in runs:
            run()
        for got, exact in zip(*(run.fields for run in runs), strict=True):
            worst = max(
                worst, np.linalg.norm(got.to_numpy() - exact.to_numpy()) / np.linalg.norm(exact.to_numpy())
            )
    return worst


def test_the_pasted_type_keeps_the_bound_and_one_bit_less_does_not():
    lab = Experiment(oscillators, counters="off")

    short, long = (lab.quantize("x", error=1e-2, steps=steps, watch=["x", "v"]) for steps in (1, 60))

    names = {"ti": ti}
    exec(long.code, names)
    kind = names["x_type"]
    assert kind == long.types["x"] and short.types["x"].bits < kind.bits
    assert largest_error(60, x_type=kind) == pytest.approx(long.error, rel=1e-3) and long.error <= 1e-2
    assert largest_error(60, x_type=ti.types.quant.fixed(kind.bits - 1, max_value=2.0)) > 1e-2
    assert (long.memory_bytes, long.written_bytes) == (64 * 6, 64 * 8)
    for shown in (repr(long.trials), long.trials[long.trials.holds]._repr_html_()):
        assert long.code.split(" = ")[1].split("  #")[0] in shown


def test_errors_that_add_up_take_more_bits_and_a_hopeless_field_stays():
    ladder = [ti.types.quant.fixed(bits) for bits in range(2, 20)]
    weights = {"a": 1, "b": 16, "c": 1e9}

    def holds(types):
        return sum(weights[name] * 2.0**-kind.bits for name, kind in types.items()) <= 2**-8

    found = descend(dict.fromkeys(weights, (ladder,)), holds)

    assert {name: kind.bits for name, kind in found.items()} == {"a": 9, "b": 13}


def test_the_magic_finds_integers_and_floats_and_leaves_no_trace(notebook, monkeypatch, capsys):
    monkeypatch.setattr(long_run, "MOST_KEPT_BYTES", 400)
    cell = """age = ti.field(ti.i32, shape=8)
mass = ti.field(ti.f32, shape=8)
mass.fill(1)
@ti.kernel
def step():
    for i in age:
        age[i] += 1
        mass[i] = mass[i] * 0.25
"""
    lab = notebook.lab("--quantize age,mass --error 0 --steps 20 --counters off", cell)

    assert lab.quantization.types == {
        "age": ti.types.quant.int(5, signed=False, compute=ti.i32),
        "mass": ti.types.quant.float(exp=7, frac=1, signed=False),
    }
    assert "Over 20 steps, compared after 6 of them" in capsys.readouterr().out
    assert notebook.names["age"][0] == 1 and notebook.names["age"].quant is None


@pytest.mark.parametrize(
    ("types", "arguments", "message"),
    [
        ({}, {"fields": "y"}, "'y' is not a field that the set-up declares: v, x"),
        ({}, {"fields": []}, "at least one field"),
        ({}, {"fields": "x", "watch": "y"}, "not among the results"),
        ({}, {"fields": "x", "error": float("nan")}, "relative error from 0"),
        ({"v_type": ti.types.quant.fixed(4)}, {"fields": "x"}, "as written, `v` is already"),
    ],
)
def test_what_cannot_be_done_says_why(types, arguments, message):
    with pytest.raises(ValueError, match=message):
        Experiment(lambda: oscillators(**types)).quantize(**{"error": 1e-3, "steps": 2} | arguments)


def test_a_member_of_a_struct_can_be_quantized_and_an_ndarray_cannot(notebook):
    cell = """array = ti.ndarray(ti.f32, 4)
cells = ti.Struct.field({"mass": ti.f32, "at": ti.math.ivec2}, shape=4)
cells.at.fill(3)
"""
    lab = notebook.lab("--quantize cells.at --error 0 --steps 1 --counters off", cell)

    assert lab.quantization.code.startswith("cells_at_type = ti.types.quant.int(bits=2, signed=False")
    with pytest.raises(ValueError, match="`array` is an ndarray"):
        lab.quantize("array", error=0)
