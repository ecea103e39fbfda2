"""PyTorch tensors: their memory as NumPy arrays, and their gradients.

Nothing here imports torch. A tensor can exist only if the user's program has done so.
"""

import sys
import warnings
import weakref
from typing import Any, NamedTuple

from numpy.typing import NDArray


class _View(NamedTuple):
    tensor: weakref.ref[Any]
    layout: tuple[Any, ...]
    array: NDArray[Any]


_views: dict[int, _View] = {}
_private_gradients = weakref.WeakValueDictionary[int, Any]()  # By the `id` of their tensors.


def is_tensor(value: object) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("torch"), "Tensor", ()))


def host_view(tensor: Any) -> NDArray[Any]:
    """The memory of a tensor on the CPU. Raises `BufferError` if NumPy cannot describe it.

    It is the same array each time, which is quicker, and lets the lab tell arrays apart by identity.
    """
    key, views = id(tensor), _views
    try:
        layout = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        known = views.get(key)
        if known is None or known.layout != layout or known.tensor() is not tensor:
            reference = weakref.ref(tensor, lambda _: views.pop(key, None))
            known = views[key] = _View(reference, layout, tensor.detach().numpy())
    except (TypeError, RuntimeError) as error:
        raise BufferError(f"it is a {tensor.layout} tensor of {tensor.dtype} on {tensor.device}") from error
    return known.array


def on_host(tensor: Any) -> NDArray[Any]:
    """The values of any dense tensor, copied only if they must be. Floats that NumPy lacks become f32."""
    try:
        return tensor.numpy(force=True)  # type: ignore[no-any-return]
    except TypeError:
        if not tensor.is_floating_point():
            raise
        return tensor.float().numpy(force=True)  # type: ignore[no-any-return]


def storage_address(tensor: Any) -> int:
    """The same number for a tensor and all its views."""
    return int(tensor.untyped_storage().data_ptr())


def is_on_default_stream(tensor: Any) -> bool:
    """Whether torch now queues its work for a CUDA tensor on the stream that labkit's kernels use."""
    return not sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream


def existing_gradient(tensor: Any) -> Any:
    """`tensor.grad`, without torch's warning that it fills in those of leaves only."""
    if tensor.is_leaf:
        return tensor.grad
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return tensor.grad


def writable_gradient(tensor: Any) -> Any:
    """`tensor.grad` as memory that a kernel can add to, or None if it neither has nor requires one.

    A missing one becomes zeros. An expanded one, as `sum().backward()` gives, gets a cell for each index.
    """
    gradient = existing_gradient(tensor)
    if gradient is None and not tensor.requires_grad:
        return None
    if gradient is None or (not gradient.is_contiguous() and 0 in gradient.stride()):
        torch = sys.modules["torch"]
        with torch.inference_mode(False):  # Training could not update an inference tensor later.
            gradient = torch.zeros_like(tensor) if gradient is None else gradient.detach().contiguous()
        tensor.grad = gradient
    return gradient


def is_in_backward() -> bool:
    """Whether torch's autograd engine has called the running code."""
    return bool(sys.modules["torch"]._C._current_graph_task_id() != -1)


def private_gradient(tensor: Any) -> Any:
    """Replace `tensor.grad` by a copy with the same strides, unless it is such a copy already."""
    gradient = tensor.grad
    if _private_gradients.get(id(tensor)) is not gradient:
        copy = gradient.new_empty_strided(gradient.shape, gradient.stride()).copy_(gradient.detach())
        tensor.grad = _private_gradients[id(tensor)] = gradient = copy
        weakref.finalize(tensor, _private_gradients.pop, id(tensor), None)
    return gradient
