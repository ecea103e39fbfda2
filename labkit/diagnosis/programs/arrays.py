"""Other libraries' arrays as arguments."""

import contextlib
import importlib

import numpy as np

import labkit as ti
from labkit.diagnosis.outcome import NotApplicableError
from labkit.diagnosis.programs.data import whole_numbers
from labkit.runtime import config


@ti.kernel
def add(target: ti.types.ndarray(), source: ti.types.ndarray()):
    for i in target:
        target[i] += 2 * source[i]


def numpy_arrays(n):
    values, own = whole_numbers(2 * n, 0, 1000), ti.ndarray(ti.i32, n)
    add(values[::2], values[::-2])
    add(own, values[:n])
    return {"views": values, "ti.ndarray": own.to_numpy()}


def cupy_arrays(n):
    """The arrays are made and read on a stream that does not wait for labkit's."""
    values, x = whole_numbers(n, 0, 1000), ti.field(ti.i32, n)
    if not config.current().on_gpu:
        add(values, values.copy())
        return {"array": values, "field": values}
    cupy = importlib.import_module("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        target, source = cupy.asarray(values), cupy.asarray(values)
        add(target, source)
        result = target.get()
    x.from_cupy(target)
    return {"array": result, "field": x.to_cupy().get()}


def torch_tensors(n):
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        raise NotApplicableError("PyTorch is not installed") from None
    if not torch.cuda.is_available():
        raise NotApplicableError("this PyTorch cannot use CUDA")
    device = "cuda" if config.current().on_gpu else "cpu"
    x, own = ti.field(ti.i32, n), ti.ndarray(ti.i32, n)
    with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else contextlib.nullcontext():
        values = torch.arange(2 * n, dtype=torch.int32, device=device)
        add(values[::2], values[1::2])
        add(own, values[:n])
        x.from_torch(values[n:])
        tensors = {"views": values, "DLPack": torch.from_dlpack(own), "field": x.to_torch(device=device)}
        return {name: np.array(tensor.cpu().numpy()) for name, tensor in tensors.items()}
