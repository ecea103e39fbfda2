"""Source code means the same on the interpreter, in scalar and vector code, and on CUDA."""

import pytest

from labkit.compiler.analysis import loop_patterns
from labkit.compiler.cpu import iteration_order, vector_ops
from labkit.compiler.options import Options
from labkit.compiler.passes.reductions.copies import SumCopies
from tests.fuzz.calls import program_with_calls
from tests.fuzz.comparison import CUDA, EAGER, INTERPRETER, Way, faults, ways, ways_on_one_thread
from tests.fuzz.in_place import in_place_program
from tests.fuzz.irregular import divergent_program, serial_program
from tests.fuzz.programs import random_program

THREADED = Way("threaded", options=Options(threads=2, without=frozenset({"serial_short_loops"})))
permute = vector_ops.permute


@pytest.mark.parametrize("seed", [2, 3, 9, 17, 22, 7013])
def test_cpu_code_agrees_and_aarch64_code_is_valid(seed):
    source = random_program(seed)
    assert not list(faults(source, seed, ways(seed), aarch64=seed % 3 == 0)), source


@pytest.mark.parametrize("seed", [1, 3, 5, 85])
def test_dependent_iterations_agree_on_one_thread(seed):
    source = in_place_program(seed)
    assert not list(faults(source, seed, ways_on_one_thread(seed))), source


@pytest.mark.parametrize(("seed", "in_place"), [(3, False), (6, False), (5, True)])
def test_real_functions_agree_with_inlined_ones(seed, in_place):
    source, chosen = (
        program_with_calls(seed, in_place=in_place),
        (ways_on_one_thread if in_place else ways)(seed),
    )
    assert not list(faults(source, seed, chosen, aarch64=seed == 3)), source


def test_loops_that_end_at_different_times_agree():
    source = divergent_program(12)
    assert not list(faults(source, 12, [INTERPRETER, Way("eager", thresholds=EAGER)])), source


@pytest.mark.parametrize("seed", [2, 7])
def test_serial_nests_agree(seed):
    source = serial_program(seed)
    assert not list(faults(source, seed, [INTERPRETER, Way("vector")])), source


def test_a_missed_dependence_is_noticed(monkeypatch):
    monkeypatch.setattr(iteration_order, "conflict_tests", lambda *_: [])
    ((_, fault),) = faults(in_place_program(1), 1, [INTERPRETER, Way("vector")])
    assert fault.startswith("wrong result")


def test_cuda_agrees_with_the_interpreter(cuda):
    source = random_program(26)
    assert not list(faults(source, 26, [INTERPRETER, CUDA])), source


@pytest.mark.parametrize(
    ("seed", "breakage"),
    [
        (2, (SumCopies, "merge", lambda *_, **__: None)),
        (3, (loop_patterns, "_combining_kind", lambda *_: "max")),
        (2, (vector_ops, "permute", lambda b, picks: permute(b, picks[::-1]))),
    ],
    ids=["copies are not merged", "a sum becomes a maximum", "lanes are reversed"],
)
def test_a_broken_pass_is_noticed(seed, breakage, monkeypatch):
    monkeypatch.setattr(*breakage)
    ((way, fault),) = faults(random_program(seed), seed, [INTERPRETER, THREADED])
    assert way is THREADED and fault.startswith("wrong result")
