"""What `ti.simt` refuses, how it meets gradients, and the names under which programs import it."""

import importlib

import pytest

import labkit as ti
from labkit.base.taichi_alias import standing_in

LOOP = "for i in range(4):\n    "


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ti.simt.block.sync()", "`ti.simt.block.sync` needs the threads of a parallel loop"),
        (f"ti.loop_config(serialize=True)\n{LOOP}ti.simt.warp.ballot(i)", "needs the threads"),
        (f"s = ti.simt.block.SharedArray(4, int)\n{LOOP}s[i] = 1\nx[0] = s[0]", "needs the threads"),
        (f"ti.loop_config(block_dim=2048)\n{LOOP}ti.simt.block.sync()", "at most 1024 threads"),
        ("for i in sparse:\n    x[0] = ti.global_thread_idx()", "over a sparse or quantized field"),
        (f"{LOOP}s = ti.simt.block.SharedArray(i, int)", "known while compiling"),
        (f"{LOOP}s = ti.simt.block.SharedArray((4, 0), int)", "positive sizes"),
        (f"{LOOP}s = ti.simt.block.SharedArray(1 << 40, int)", "far more than any GPU"),
        (f"{LOOP}ti.simt.block.SharedArray(4, int)[i, i] = 1", "has 1 axis but is indexed with 2"),
        (f"{LOOP}ti.simt.warp.shfl_up_f32(-1, v[i], 1)", "the value must be a scalar"),
        (f"{LOOP}ti.simt.warp.shfl_up_f32(-1, x[i], 0.5)", "the offset must be an integer"),
        (f"{LOOP}ti.simt.subgroup.reduce_xor(x[i])", "takes integers"),
    ],
)
def test_a_mistake_is_named(run_body, body, message):
    sparse = ti.field(ti.i32)
    ti.root.pointer(ti.i, 4).place(sparse)
    with pytest.raises(ti.TaichiCompilationError, match=message):
        run_body(body, sparse=sparse)


def test_python_cannot_call_it():
    with pytest.raises(ti.TaichiSyntaxError, match=r"`ti.simt.block.sync` can only be used inside"):
        ti.simt.block.sync()


def test_a_gpu_says_how_much_shared_memory_it_has(run_body, emulator):
    with pytest.raises(ti.TaichiCompilationError, match=r"take 240,000 bytes, but a block on sm_90 has room"):
        run_body(f"{LOOP}ti.simt.block.SharedArray(60000, ti.f32)[i] = 1")


def test_a_gradient_raises_unless_the_program_gives_it():
    x, y = (ti.field(ti.f32, 8, needs_grad=True) for _ in range(2))
    loss = ti.field(ti.f32, (), needs_grad=True)

    @ti.kernel
    def mirror(source: ti.template(), target: ti.template()):
        for i in source:
            target[i] += ti.simt.warp.shfl_sync_f32(-1, source[i], 7 - i)

    @ti.kernel
    def weigh():
        for i in y:
            loss[None] += i * y[i]

    forward = ti.ad.grad_replaced(lambda: mirror(x, y))
    ti.ad.grad_for(forward)(lambda: mirror(y.grad, x.grad))

    refusal = pytest.raises(ti.TaichiCompilationError, match=r"differentiate a loop that uses `ti\.simt`")
    with refusal:
        mirror.grad(x, y)
    with refusal, ti.ad.Tape(loss):
        mirror(x, y)
    with ti.ad.Tape(loss):
        forward()
        weigh()
    assert x.grad.to_numpy().tolist() == [7 - i for i in range(8)]


def test_programs_import_it_under_taichi_s_names():
    with standing_in():
        for package in ("taichi.simt", "taichi.lang.simt"):
            assert importlib.import_module(package) is ti.simt
            assert importlib.import_module(f"{package}.warp") is ti.simt.warp
