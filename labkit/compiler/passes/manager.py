"""The pass manager, which the back ends and autodiff share."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from labkit.compiler.ir.forms import SOURCE, Form
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.verifier import verify
from labkit.compiler.options import Options


@dataclass(frozen=True)
class Context:
    """What a pass may know beside its input. `source` is the first pass's input, and has this `form`."""

    source: Kernel
    options: Options
    form: ClassVar[Form] = SOURCE

    def uses(self, optimization: str) -> bool:
        return self.options.uses(optimization)


AnyContext = TypeVar("AnyContext", bound=Context)


@dataclass(frozen=True)
class Pass(Generic[AnyContext]):
    """One step of compilation. It runs where it `applies`, unless it is `optional` and switched off by name.

    `switches` names the optimizations inside it that can be switched off one by one. It gives a kernel of
    the `form` that it took, unless it names another. `title` heads the listing of its result.
    """

    name: str
    title: str
    run: Callable[[Kernel, AnyContext], Kernel]
    optional: bool = False
    applies: Callable[[AnyContext], object] = lambda _: True
    switches: tuple[str, ...] = ()
    form: Form | None = None

    def runs(self, context: AnyContext) -> bool:
        return (not self.optional or context.uses(self.name)) and bool(self.applies(context))


def run_passes(passes: Iterable[Pass[AnyContext]], context: AnyContext) -> Iterator[tuple[str, Kernel]]:
    """The title of each pass that runs, and the kernel after it."""
    kernel, form = context.source, context.form
    for each in passes:
        if each.runs(context):
            kernel, form = each.run(kernel, context), each.form or form
            if os.environ.get("LABKIT_VERIFY_IR"):
                verify(kernel, form)
            yield each.title, kernel


def result_of(passes: Iterable[Pass[AnyContext]], context: AnyContext) -> Kernel:
    *_, (_, kernel) = run_passes(passes, context)
    return kernel
