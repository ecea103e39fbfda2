"""The state in PyTorch's objects, besides the memory that the lab saves as it does an array's."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from labkit.profiling.sandbox.snapshot import Attribute, Entries, Part
from labkit.runtime import tensors


class TensorGradient(Attribute):
    """Which tensor is the `grad` of another, if any."""

    def __init__(self, tensor: Any) -> None:
        super().__init__(tensor, "grad")

    def read(self) -> Any:
        return tensors.existing_gradient(self.owner)


class TensorValues(Part):
    """The elements of a tensor that kernels cannot take, such as one of bfloat16."""

    def read(self) -> Any:
        return self.owner.detach().clone()

    def write(self, saved: Any) -> None:
        if not self.holds(saved):
            self.owner.data.copy_(saved)

    def holds(self, saved: Any) -> bool:
        return bool(((self.owner == saved) | (self.owner.isnan() & saved.isnan())).all())


class GeneratorState(Part):
    """The state of a `torch.Generator`."""

    def read(self) -> Any:
        return self.owner.get_state()

    def write(self, saved: Any) -> None:
        self.owner.set_state(saved)

    def holds(self, saved: Any) -> bool:
        return bool(self.read().equal(saved))


def global_parts() -> list[Part]:
    """The state of `torch.rand` and the like on the CPU, if torch is in use."""
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    return [] if generator is None else [GeneratorState(generator)]


@contextmanager
def saving_late_generator(save: Callable[[Part], None]) -> Iterator[None]:
    """If the block is the first to import torch, save its generator afterwards, as its seed left it."""
    was_in_use = bool(global_parts())
    yield
    for part in () if was_in_use else global_parts():
        present = part.read()
        part.owner.manual_seed(part.owner.initial_seed())
        save(part)
        part.write(present)


def has_plain_elements(tensor: Any) -> bool:
    return bool(tensor.layout == sys.modules["torch"].strided and not (tensor.is_meta or tensor.is_nested))


def inside_torch_object(path: str, value: Any) -> Iterator[Part | tuple[str, object]]:
    """The parts of a module, an optimizer or a generator, and its tensors under torch's names for them."""
    if not hasattr(torch := sys.modules.get("torch"), "optim"):
        return
    assert torch is not None
    if issubclass(type(value), torch.nn.Module):
        for members in (value._parameters, value._buffers, value._modules):
            yield Entries(members)
            yield from ((f"{path}.{name}", each) for name, each in members.items())
    elif issubclass(type(value), torch.optim.Optimizer):
        yield Entries(value.state)
        yield from ((f"{path}.state[{at}]", each) for at, each in enumerate(value.state.values()))
        yield f"{path}.param_groups", value.param_groups
    elif issubclass(type(value), torch.Generator):
        yield GeneratorState(value)
