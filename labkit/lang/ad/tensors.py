"""PyTorch tensors under autodiff: as the loss of a tape, between its kernels, and in `kernel.grad`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, cast

from numpy.typing import NDArray

from labkit.base.errors import TaichiRuntimeError, describe
from labkit.compiler.autodiff.footprint import FieldUse
from labkit.lang.ad.derivatives import Derivative, Gradient, TapedKernel
from labkit.lang.core.diagnostics import hinted
from labkit.lang.core.differentiation import Call
from labkit.lang.fields.arrays import as_launch_array, launch_gradient, may_overlap
from labkit.runtime import tensors
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.arrays import Array

_HINT = (
    "a tape follows kernels only, so pass the very tensor that was written; or put the kernels in a"
    " `torch.autograd.Function`; or `detach` it to mean a constant"
)


class TensorLoss:
    """A tensor of one element, with the methods that a tape calls on a field that is its loss."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    @classmethod
    def of(cls, tensor: Any) -> "TensorLoss":
        if tensor.numel() != 1:
            problem = f"the loss of a tape has a single element, not the shape {tuple(tensor.shape)}"
            raise TaichiRuntimeError(hinted(problem, "make it with `torch.zeros(())`, and add to it"))
        if tensors.writable_gradient(tensor) is None:
            problem = "the loss of this tape has no gradient"
            raise TaichiRuntimeError(hinted(problem, "make it with `requires_grad=True`"))
        return cls(tensor)

    @property
    def grad(self) -> "TensorLoss":
        return TensorLoss(self._tensor.grad)

    def scalar_fields(self) -> tuple[()]:
        return ()

    def fill(self, value: float) -> None:
        self._tensor.detach().fill_(value)

    def to_numpy(self) -> NDArray[Any]:
        stream.synchronize()
        return tensors.on_host(self._tensor)


class TensorFlow:
    """Raises where a kernel reads a tensor that torch has made from what an earlier kernel wrote.

    A tape reverses kernels only, so the derivative would stop in the `.grad` of that tensor.
    """

    def __init__(self) -> None:
        self._written = defaultdict[int, dict[int, tuple[Any, Array]]](dict)  # By storage, and then by id.
        self._nodes: dict[int, object] = {}  # The written tensors and their nodes in torch's graph, by id.

    def follow(self, derivative: Derivative, call: Call) -> None:
        for read in derivative.reads if self._written else ():
            at = _tensor_at(read, call)
            if at is not None and self._is_derived(call.given[at], call.arrays[at]):
                problem = f"a derivative is lost: torch made `{read.name}` from what a kernel has written"
                raise TaichiRuntimeError(describe(problem, read.span, _HINT))
        for write in derivative.writes:
            if (at := _tensor_at(write, call)) is not None:
                tensor = call.given[at]
                self._written[tensors.storage_address(tensor)][id(tensor)] = tensor, call.arrays[at]
                whole = tensor if tensor._base is None else tensor._base
                self._nodes |= {id(node): node for node in (whole, whole.grad_fn) if node is not None}

    def _is_derived(self, tensor: Any, array: Array) -> bool:
        if (views := self._written.get(tensors.storage_address(tensor))) is None:
            return any(id(node) in self._nodes for node in _ancestors(tensor))
        return id(tensor) not in views and any(
            may_overlap(array, its_array) and not _share_gradients(tensor, view)
            for view, its_array in views.values()
        )


def _tensor_at(use: FieldUse, call: Call) -> int | None:
    """The position of the array that is used, if it is a tensor with a gradient."""
    is_tensor = use.is_paired and type(use.key) is int and tensors.is_tensor(call.given[use.key])
    return cast(int, use.key) if is_tensor else None


def _share_gradients(a: Any, b: Any) -> bool:
    first, second = (tensors.storage_address(tensors.writable_gradient(each)) for each in (a, b))
    return first == second


def _ancestors(tensor: Any) -> Iterator[object]:
    """The nodes of torch's graph that lead to a tensor, with each leaf in place of its node."""
    seen, waiting = set(), [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            yield getattr(node, "variable", node)
            waiting += [earlier for earlier, _ in node.next_functions]


def with_private_gradients(derivative: Gradient, call: Call) -> Sequence[Any]:
    """The arrays for `kernel.grad`. In torch's backward pass, the outputs' gradients are copied first.

    The launch uses those up, and torch hands the same one to each branch of a sum.
    """
    arrays = list(call.arrays)
    for at in derivative.consumed_gradients:
        if tensors.is_tensor(tensor := call.given[at]) and tensors.is_in_backward():
            gradient = tensors.private_gradient(tensor)
            for other, its_gradient_at in derivative.array_gradients.items():
                if call.given[other] is tensor:
                    arrays[its_gradient_at] = as_launch_array("grad", gradient, on_gpu=True)
    return arrays


def with_present_gradients(derivative: TapedKernel, call: Call) -> Sequence[Any]:
    """The arrays for a recorded launch's gradient. Python may have replaced or dropped a `.grad` since."""
    arrays = list(call.arrays)
    for at, gradient_at in derivative.array_gradients.items():
        if tensors.is_tensor(tensor := call.given[at]):
            then, now = arrays[gradient_at], launch_gradient("x", tensor, on_gpu=True)
            if now is None or _layout(now) != _layout(then):
                problem = f"after `{derivative.name}` ran, the `.grad` of a tensor got another layout"
                raise TaichiRuntimeError(hinted(problem, "set it before the `with` block, or use `copy_`"))
            arrays[gradient_at] = now
    return arrays


def _layout(array: Any) -> object:
    return type(array), array.dtype, array.shape, array.flags.c_contiguous or array.strides
