"""`ti.kernel`: a function that is compiled for each configuration and set of template arguments."""

import dataclasses
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from numpy import ndarray

from labkit.base.errors import InternalError, TaichiRuntimeTypeError, TaichiSyntaxError
from labkit.base.nesting import room_for_nesting
from labkit.compiler.autodiff.prepare import MarkingBuilder
from labkit.compiler.ir import ops
from labkit.lang.core import differentiation, tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.core.differentiation import Call
from labkit.lang.fields.arrays import ArrayForm, ArrayType, as_launch_array, examine, launch_gradient
from labkit.lang.fields.ndarray import Ndarray
from labkit.lang.frontend import results
from labkit.lang.frontend.compilation import Compilation
from labkit.lang.functions.func import Decorated
from labkit.lang.functions.signatures import template
from labkit.lang.guards.recorder import Check
from labkit.lang.kernels import arguments
from labkit.lang.kernels.modes import Mode
from labkit.runtime import config
from labkit.runtime.gc_pause import collection_paused
from labkit.runtime.program import Program
from labkit.runtime.storage.resident import ResidentArray


@dataclasses.dataclass(slots=True)
class _Instance:
    """One compiled specialization. `watchers` drop it when an object that it was compiled for dies."""

    program: Any  # A `Program`, or what a mode of differentiation has compiled in its place.
    is_current: Check
    bind: arguments.Binder
    addresses: list[int]
    watchers: list[weakref.ref[Any]]
    info: differentiation.KernelInfo


class Kernel(Decorated):
    internal = False
    """True if its launches are not the user's work, so that no hook or profiler sees them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        names = [name for name, _ in self.signature.leaves]
        annotations = [annotation for _, annotation in self.signature.leaves]
        self._is_method = bool(self.class_name) and annotations[:1] == [None]
        if self._is_method:
            annotations[0] = template()
        if None in annotations:
            name = names[annotations.index(None)]
            hint = f"write `{name}: ti.f32`, `{name}: int`, or `{name}: ti.template()` for a field"
            raise TaichiSyntaxError(hinted(f"the parameter `{name}` of `{self.__name__}` needs a type", hint))
        self._names, self._annotations = names, annotations
        self._templates = [at for at, kind in enumerate(annotations) if isinstance(kind, template)]
        self._arrays = [at for at, kind in enumerate(annotations) if isinstance(kind, ArrayType)]
        self._instances: dict[object, _Instance] = {}

    def update_from(self, new: Decorated) -> None:
        super().update_from(new)
        self._instances = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if tracing.active.get() is not None:
                problem = f"the kernel `{self.__name__}` cannot be called from another kernel"
                raise TaichiSyntaxError(hinted(problem, "call it from Python, or make it a `ti.func`"))
            signature, settings = self.signature, config.current()
            if kwargs or len(args) != signature.positional:
                args = signature.bind(args, kwargs)
            if signature.has_structs:
                args = signature.leaf_values(args)
            key: object = id(settings)
            arrays: Sequence[Any] = ()
            forms: Sequence[ArrayForm] = ()
            for at in self._templates:
                key = key, arguments.template_key(args[at])
            if self._arrays:
                arrays, forms, sizes = self._examine_arrays(args, settings.on_gpu)
                key = key, *forms
            listener = differentiation.active.get() or differentiation.fallback_listener
            mode: Any = None
            plain = None
            if listener is not None and listener.variant is not None:
                mode, plain, key = listener, self._instances.get(key), (key, listener.variant)
            instance = self._instances.get(key)
            if instance is None or not instance.is_current(args):
                # Another thread may call `ti.init` meanwhile.
                with config.using(settings), collection_paused():
                    instance = self._instances[key] = self._compile(key, settings, args, forms, mode)
            params = instance.bind(args)
            if arrays:
                self._refuse_read_only(instance.program, arrays)
                params += sizes
            params += instance.addresses
            if listener is None:
                numbers = instance.program.launch(params, arrays)
            else:
                given = arrays and [*map(args.__getitem__, self._arrays)]
                # This skips the Python-level constructor of the named tuple.
                call = tuple.__new__(Call, (params, arrays, given, plain and plain.program, instance.info))
                numbers = listener.launch(instance.program, call)
        except InternalError:
            raise
        except Exception as error:
            raise error.with_traceback(None) from error.__cause__  # The compiler's frames help no user.
        return None if signature.result is None else results.to_python(signature.result, iter(numbers))

    def _examine_arrays(
        self, args: Sequence[Any], on_gpu: bool
    ) -> tuple[list[Any], list[ArrayForm], list[int]]:
        """The arrays followed by their gradients, the form of each argument, and all their sizes."""
        arrays = [
            args[at] if isinstance(args[at], ndarray) else as_launch_array(self._names[at], args[at], on_gpu)
            for at in self._arrays
        ]
        gradients: dict[int, int] = {}
        for at in self._arrays:
            may_have = type(args[at]) is not ndarray and self._annotations[at].needs_grad is not False
            if may_have and (gradient := launch_gradient(self._names[at], args[at], on_gpu)) is not None:
                gradients[at] = len(arrays)
                arrays.append(gradient)
        forms, sizes = [], []
        for position, at in enumerate(self._arrays):
            form, own = examine(self._names[at], self._annotations[at], position, arrays, gradients.get(at))
            forms.append(form)
            sizes += own
        return arrays, forms, sizes

    def _refuse_read_only(self, program: Program, arrays: Sequence[Any]) -> None:
        for position in program.written_arrays:
            if type(arrays[position]) is not ResidentArray and not arrays[position].flags.writeable:
                name = self._names[self._arrays[position]]
                problem = f"`{self.__name__}` writes to `{name}`, but that array is read-only"
                raise ValueError(hinted(problem, "pass `array.copy()`"))

    def _compile(
        self,
        key: object,
        settings: config.Config,
        args: Sequence[Any],
        forms: Sequence[ArrayForm],
        mode: Mode | None,
    ) -> _Instance:
        if self._is_method and not getattr(args[0], "_data_oriented", False):
            problem = f"the kernel `{self.__qualname__}` is a method of a class that is not data-oriented"
            raise TaichiSyntaxError(hinted(problem, "decorate the class with `@ti.data_oriented`"))
        for at in self._templates:
            if isinstance(args[at], Ndarray):
                problem = f"`{self._names[at]}` is a template, which cannot be an ndarray"
                raise TaichiRuntimeTypeError(hinted(problem, "annotate it `ti.types.ndarray()`"))
        started = time.perf_counter()
        parameters = enumerate(zip(self._names, self._annotations, strict=True))
        bind = arguments.binder(
            {at: each for at, each in parameters if not isinstance(each[1], template | ArrayType)}
        )
        compilation = Compilation(self, settings)
        if mode is not None:
            compilation.b = MarkingBuilder()
        ir = compilation.run(self._annotations, args, forms)
        is_current, evict = compilation.guards.check(), _evicter(weakref.ref(self), key)

        def program_of(kernel: ops.Kernel, under: config.Config) -> Program:
            nonlocal started
            program = Program(
                kernel,
                {buffer: storage for storage, buffer in compilation.trees.items()},
                dataclasses.replace(under),  # A copy, or the instance would keep its own key alive.
                source=compilation.source_text,
                front_end_seconds=time.perf_counter() - started,
                on_release=evict,
                internal=self.internal,
            )
            started = time.perf_counter()
            return program

        program: Any
        if mode is None:
            program = program_of(ir, settings)
        else:
            with room_for_nesting():
                program = mode.compile(compilation, ir, program_of)
            if program.is_current is not None:
                is_current = _both(is_current, program.is_current)
        watchers = [weakref.ref(watched, evict) for watched in (settings, *compilation.guards.watched)]
        addresses = [storage.address() for storage in compilation.addresses]
        return _Instance(program, is_current, bind, addresses, watchers, compilation.info())


def _both(check: Check, holds: Callable[[], bool]) -> Check:
    return lambda args: check(args) and holds()


def _evicter(reference: weakref.ref[Kernel], key: object) -> Callable[..., None]:
    def evict(*_: object) -> None:
        if (kernel := reference()) is not None:
            kernel._instances.pop(key, None)

    return evict
