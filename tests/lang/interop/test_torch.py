import copy
import subprocess
import sys
import weakref

import numpy as np
import pytest

import labkit as ti
from labkit.profiling import Experiment

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

Array = ti.types.ndarray()


@ti.kernel
def square(x: Array, y: Array):
    for at in ti.grouped(x):
        y[at] = x[at] * x[at]


@ti.kernel
def total(x: Array, loss: Array):
    for i in x:
        loss[None] += x[i]


def numbers(*shape, **options):
    return torch.arange(1.0, 1 + np.prod(shape)).reshape(shape).clone().requires_grad_(bool(options))


def test_labkit_does_not_import_torch_or_scipy():
    code = "import labkit, sys; assert not {'torch', 'scipy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "sliced": lambda a: a[1:, ::2],
    "0-d": lambda a: a[1, 2],
    "empty": lambda a: a[:0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_is_written_in_place(view):
    x, got, want = numbers(3, 4), torch.zeros(3, 4), torch.zeros(3, 4)
    square(view(x), view(got))
    view(want).copy_(view(x) ** 2)
    assert got.equal(want)


@pytest.mark.parametrize("dtype", ["float16", "float64", "bool", "uint8", "int64"])
def test_types(dtype):
    x = torch.tensor([0, 1, 3]).to(getattr(torch, dtype))
    square(x, y := torch.zeros_like(x))
    assert y.equal(x * x)


def test_elements_and_their_gradients(backend):
    @ti.kernel
    def apply(m: ti.types.ndarray(ti.math.mat2, 1), v: ti.types.ndarray(ti.math.vec2, 1), out: Array):
        for i in v:
            out[i] = (m[i] @ v[i]).norm_sqr()

    m, v = numbers(3, 2, 2, grad=True), numbers(2, 3).T.requires_grad_()
    out = torch.zeros(3, requires_grad=True)
    want = (m @ v[..., None]).square().sum((1, 2))
    apply(m, v, out)
    assert out.equal(want) and not m.grad.any()
    v.grad, out.grad = torch.zeros(3, 4)[:, ::2], torch.tensor(1.0).expand(3)  # Each has its own strides.
    apply.grad(m, v, out)
    assert all(map(torch.equal, (m.grad, v.grad), torch.autograd.grad(want.sum(), (m, v))))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_tensor_that_is_passed_twice_gets_both_gradients(dtype):
    @ti.kernel
    def neighbours(a: Array, b: Array, out: Array):
        for i in out:
            out[i] = a[i] * b[i + 1]

    x, out = (numbers(n).to(dtype).requires_grad_() for n in (40, 39))
    out.grad = torch.ones_like(out)
    neighbours.grad(x, x, out)
    assert x.grad.equal(torch.autograd.grad((x[:-1] * x[1:]).sum(), x)[0])


def test_a_tensor_that_moves_is_followed_and_one_that_is_dropped_is_freed():
    x, y = numbers(4), torch.zeros(4)
    square(x, y)
    x.data, y.data = numbers(2) + 1, torch.zeros(2)
    square(x, y)
    assert y.tolist() == [4, 9]
    memory = weakref.ref(x.untyped_storage())
    del x
    assert memory() is None


def test_a_kernel_reaches_the_gradient_unless_its_annotation_declines():
    @ti.kernel
    def descend(x: ti.types.ndarray(needs_grad=True), untouched: ti.types.ndarray(needs_grad=False)):
        for i in x:
            x[i] -= x.grad[i]

    x, other = numbers(2, grad=True), numbers(2, grad=True)
    (x * x).sum().backward()
    descend(x, other)
    assert x.tolist() == [-1, -2] and other.grad is None
    with pytest.raises(TypeError, match="requires_grad=True"):
        descend(numbers(2), other)


def test_a_gradient_made_during_inference_can_be_trained():
    x = numbers(2, grad=True)
    with torch.inference_mode():
        square(x, torch.zeros(2))
    x.sum().backward()
    assert x.grad.tolist() == [1, 1]


def test_a_tensor_that_no_kernel_can_take_is_refused():
    resized = numbers(2, grad=True)
    resized.grad, resized.data = torch.zeros(2), torch.zeros(5)
    for tensor, message in [
        (torch.zeros(2, dtype=torch.bfloat16), "bfloat16"),
        (torch.zeros(2, dtype=torch.complex64), "c8"),
        (torch.zeros(2).to_sparse(), "sparse"),
        (torch.zeros(2, device="meta"), "meta"),
        (resized, r"`x.grad` must be float32 of shape \(5,\)"),
    ]:
        with pytest.raises(ti.TaichiRuntimeTypeError, match=message):
            square(tensor, torch.zeros(2))


def test_fields_of_every_kind_go_to_torch_and_back(backend):
    scalars, vectors = ti.field(ti.f32, (2, 3), needs_grad=True), ti.Vector.field(2, ti.i32, 3)
    cases = [(scalars, (2, 3)), (scalars.grad, (2, 3)), (vectors, (3, 2)), (ti.field(ti.f64, ()), ())]
    cases += [(ti.Matrix.field(2, 2, ti.f16, 1), (1, 2, 2)), (ti.ndarray(ti.math.vec2, 3), (3, 2))]
    for field, shape in cases:
        field.from_torch(given := numbers(*shape, grad=True).double())
        got = field.to_torch(device="cpu")
        assert got.shape == shape and got.numpy().dtype == field.dtype.numpy and got.double().equal(given)
    assert vectors.to_torch(keep_dims=True).shape == (3, 2, 1)
    assert vectors.to_torch(device="meta").is_meta
    scalars.from_torch(numbers(3, 2).T.bfloat16())
    scalars[0, 0], vectors[1] = torch.tensor(7.0), torch.tensor([8, 9])
    assert scalars.to_torch().tolist() == [[7, 3, 5], [2, 4, 6]] and vectors[1].to_list() == [8, 9]


def test_a_field_of_structs_is_a_dict_and_a_bad_member_writes_nothing():
    cells = ti.Struct.field({"mass": ti.f32, "at": ti.math.ivec2}, shape=2)
    cells.from_torch({"mass": numbers(2), "at": numbers(2, 2)})
    with pytest.raises(ValueError, match="shape"):
        cells.from_torch({"mass": torch.zeros(2), "at": torch.zeros(3)})
    with pytest.raises(TypeError, match="takes a PyTorch tensor"):
        cells.mass.from_torch(np.zeros(2))
    assert {k: v.tolist() for k, v in cells.to_torch().items()} == {"mass": [1, 2], "at": [[1, 2], [3, 4]]}


def function_with(backward):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            square(x, y := torch.zeros_like(x, requires_grad=True))
            ctx.save_for_backward(x, y)
            return y

        @staticmethod
        def backward(ctx, dy):
            return backward(*ctx.saved_tensors, dy)

    return Square.apply


def on_aliases(x, y, dy):
    x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
    y.grad = dy
    square.grad(x, y)
    return x.grad


def returning_the_attribute(x, y, dy):
    y.grad = dy.contiguous()
    square.grad(x, y)
    return x.grad


def returning_nothing(x, y, dy):
    returning_the_attribute(x, y, dy)


def clearing_the_attribute(x, y, dy):
    x.grad.zero_()
    dx = returning_the_attribute(x, y, dy).clone()
    x.grad.zero_()
    return dx


@pytest.mark.parametrize(
    ("backward", "is_leaf", "want"),
    [
        (on_aliases, True, [2, 4, 6]),
        (on_aliases, False, [2, 4, 6]),
        (returning_the_attribute, False, [2, 4, 6]),
        (returning_the_attribute, True, [4, 8, 12]),  # As in Taichi: torch adds the attribute to itself.
        (returning_nothing, True, [2, 4, 6]),
        (clearing_the_attribute, True, [2, 4, 6]),
        (clearing_the_attribute, False, [2, 4, 6]),
    ],
)
def test_the_usual_ways_to_write_a_function(backward, is_leaf, want):
    x = numbers(3, grad=True)
    function_with(backward)(x if is_leaf else x * 1).sum().backward()
    assert x.grad.tolist() == want


def test_a_gradient_that_two_branches_share_survives_the_first():
    x = numbers(3, grad=True)
    ((x + function_with(on_aliases)(x)) * numbers(3)).sum().backward()
    assert x.grad.tolist() == [3, 10, 21]


def test_gradcheck_passes_through_a_kernel(backend):
    x = numbers(3, 2).double().T.requires_grad_()
    assert torch.autograd.gradcheck(function_with(on_aliases), [x])


def test_a_network_trains_through_a_simulation_in_fields():
    steps, n = 8, 16
    push, height = ti.field(ti.f32, n, needs_grad=True), ti.field(ti.f32, (steps + 1, n), needs_grad=True)

    @ti.kernel
    def advance(t: int):
        for i in push:
            height[t + 1, i] = height[t, i] + 0.2 * (push[i] - ti.sin(height[t, i]))

    class Simulation(torch.autograd.Function):
        @staticmethod
        def forward(ctx, given):
            push.from_torch(given)
            for t in range(steps):
                advance(t)
            return height.to_torch()

        @staticmethod
        def backward(ctx, d_height):
            push.grad.fill(0)
            height.grad.from_torch(d_height)
            for t in reversed(range(steps)):
                advance.grad(t)
            return push.grad.to_torch()

    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    targets = torch.linspace(-1, 1, n)
    for _ in range(150):
        net.zero_grad()
        loss = (Simulation.apply(net(targets[:, None])[:, 0])[-1] - targets).square().mean()
        loss.backward()
        for weights in net.parameters():
            weights.data -= 0.1 * weights.grad
    assert loss.item() < 1e-3


def test_a_tape_adds_to_the_gradients_of_tensors(backend):
    x, y, loss = numbers(3, grad=True), torch.zeros(3, requires_grad=True), torch.ones((), requires_grad=True)
    for times in (1, 2):
        with ti.ad.Tape(loss):
            square(x, y)
            total(y, loss)
        assert loss.item() == 14 and x.grad.equal(2 * times * x)


def test_a_tape_fills_the_gradient_that_a_tensor_has_when_it_ends():
    x, loss = numbers(3, grad=True), numbers(grad=True)
    with ti.ad.Tape(loss):
        total(x, loss)
        x.grad = None  # As an optimizer's `zero_grad` does.
    assert x.grad.tolist() == [1, 1, 1]
    with pytest.raises(ti.TaichiRuntimeError, match="another layout"), ti.ad.Tape(loss):
        total(x, loss)
        x.grad = torch.zeros(6)[::2]


def test_a_tape_mixes_fields_and_the_output_of_a_network():
    weights, loss = numbers(2, grad=True), ti.ndarray(ti.f32, (), needs_grad=True)
    hidden, y = 3 * weights, ti.ndarray(ti.f32, 2, needs_grad=True)
    with ti.ad.Tape(loss):
        square(hidden, y)
        total(y, loss)
    hidden.backward(hidden.grad)
    assert weights.grad.tolist() == [18, 36]


@pytest.mark.parametrize("between", [lambda y: 2 * y, lambda y: y[1:]], ids=["product", "slice"])
def test_a_tape_raises_where_torch_computes_between_its_kernels(between):
    x, y, loss = numbers(3, grad=True), numbers(3, grad=True), numbers(grad=True)
    with pytest.raises(ti.TaichiRuntimeError, match="torch made `x`"), ti.ad.Tape(loss):
        square(x, y)
        total(between(y), loss)


def test_a_tape_raises_for_other_lost_derivatives_and_for_a_bad_loss():
    x, y, loss = numbers(3, grad=True), torch.zeros(3), numbers(grad=True)
    with pytest.raises(ti.TaichiRuntimeError, match="has no grad"), ti.ad.Tape(loss):
        square(x, y)
        total(y[1:], loss)
    with pytest.raises(ti.TaichiAssertionError, match="overwritten"), ti.ad.Tape(loss):
        square(x, y.requires_grad_())
        x.detach().zero_()
    for bad, message in [(x, "single element"), (torch.zeros(()), "requires_grad")]:
        with pytest.raises(ti.TaichiRuntimeError, match=message), ti.ad.Tape(bad):
            pass


def test_the_lab_restores_and_compares_tensors_and_their_gradients():
    x, y, half = numbers(4, grad=True), numbers(4, grad=True), torch.ones(2, dtype=torch.bfloat16)
    net = torch.nn.Linear(2, 2)

    @ti.kernel
    def add(x: Array, y: Array):
        for i in x:
            y[i] += x[i] * x[i]

    def adding(seed=1.0, calls=1):
        def step():
            for _ in range(calls):
                add(x, y)
            y.grad.fill_(seed)
            add.grad(x, y)
            half.add_(1)
            net.weight.data += torch.rand(2, 2)

        return step

    lab = Experiment(adding)
    weights, random = copy.deepcopy(net.weight), torch.get_rng_state()
    lab.run(block_dim=32)
    lab.run(calls=2)
    lab.run(seed=2.0)
    rows = lab.results[lab.results.kernel == "add"]
    assert rows.matches.tolist() == [True, True, False, False]
    assert "differs in y;" in rows.match_note.iloc[2] and "differs in x.grad" in rows.match_note.iloc[3]
    assert y.tolist() == [2, 6, 12, 20] and x.grad.tolist() == [2, 4, 6, 8] and half.tolist() == [2, 2]
    assert net.weight.equal(weights) and torch.get_rng_state().equal(random)


def test_the_lab_repeats_the_random_numbers_of_a_set_up_that_imports_torch(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.delitem(sys.modules, "torch")

    def squaring():
        sys.modules["torch"] = torch
        x, y = torch.rand(4), torch.zeros(4)
        return lambda: square(x, y)

    lab = Experiment(squaring)
    lab.run(block_dim=32)
    assert lab.results.matches.tolist() == [True, True]
