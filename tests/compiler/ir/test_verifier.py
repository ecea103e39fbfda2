import pytest

from labkit.base.errors import InternalError
from labkit.base.scalars import f32, i32
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.forms import DEFINED
from labkit.compiler.ir.ops import Kernel, Label, Param
from labkit.compiler.ir.verifier import verify

N, X = Param(i32, name="n"), Param(f32, name="x")


def escapes_its_branch(b):
    with b.if_(b.arith("lt", N, 0)):
        inner = b.mul(N, N)
    b.add(inner, N)


def nests_parallel_loops(b):
    with b.for_(N, b.add(N, 1)), b.parallel([(N, N)]):
        pass


def leaves_a_parallel_loop(b):
    with b.parallel([(N, N)]):
        b.return_()


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (escapes_its_branch, "not visible"),
        (nests_parallel_loops, "nested"),
        (leaves_a_parallel_loop, "returns"),
        (lambda b: b.add(N, X), "do not fit"),
        (lambda b: b.arith("sqrt", N), "do not fit"),
        (lambda b: b.add(b.var("local", N), N), "confuses a local"),
        (lambda b: b.leave(Label("elsewhere")), "does not enclose"),
        (lambda b: b.random(f32), "a defined kernel has no such op"),
        (lambda b: b.return_([N]), "do not fit"),
    ],
)
def test_malformed_ir_is_refused_with_its_listing(build, complaint):
    b = Builder()
    build(b)
    with pytest.raises(InternalError, match=f"(?s){complaint}.*kernel broken"):
        verify(Kernel("broken", (N, X), (), (), b.body), DEFINED)
