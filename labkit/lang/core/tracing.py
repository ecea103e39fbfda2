"""The kernel that is being compiled in this thread, to which operations on run-time values add IR."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from labkit.base.errors import TaichiSyntaxError
from labkit.base.scalars import u64
from labkit.base.span import Span
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.loop_plan import OPEN, LoopPlan
from labkit.compiler.ir.ops import Op, Param
from labkit.compiler.ir.places import Buffer, FieldPlace, Place, TablePlace
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.lang.core.diagnostics import KernelWarning, also, hinted
from labkit.layouts.tree import Leaf, Node, TreeLayout
from labkit.runtime.config import Config
from labkit.runtime.storage.memory import Storage


class LoopHints(NamedTuple):
    """What `ti.loop_config` and the caching hints ask of the next loop."""

    plan: LoopPlan = OPEN
    serialize: bool = False
    bit_vectorize: bool = False
    cached: tuple[Any, ...] = ()
    read_only: tuple[Any, ...] = ()
    mesh_local: tuple[Any, ...] = ()
    bls: str = ""


@dataclass
class ThreadBlocks:
    """The blocks that the open parallel loop has if it turns out to be `used` with `ti.simt`."""

    threads: int
    obstacle: str | None = None
    used: bool = False


class TreeMemory(Protocol):
    """An SNode tree, as far as a kernel needs it."""

    @property
    def layout(self) -> TreeLayout: ...

    @property
    def storage(self) -> Storage: ...


class TracingContext(ABC):
    """A kernel being compiled. `nesting` counts open run-time branches and loops, `blocks` other regions."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.b = Builder()
        self.nesting = 0
        self.blocks = 0
        self.in_parallel = False
        self.in_real_func = False
        self.hints = LoopHints()
        self.thread_blocks: ThreadBlocks | None = None
        self.adds_triplets = False  # Whether the open parallel loop does.
        self.remarks: dict[Remark, None] = {}
        self.warnings: dict[Span | None, KernelWarning] = {}
        self.trees: dict[Storage, Buffer] = {}
        self.addresses: dict[Storage, Param] = {}
        self.exempt: set[Leaf] = set()  # From activation on write.
        self.stopped: set[Place] = set()  # By `ti.stop_grad`.
        self.tables: dict[object, TablePlace] = {}  # Of meshes.
        self.patch_index: Callable[[], Op] | None = None  # Emits that of the innermost mesh-for's element.
        self.places: dict[Leaf | Node, FieldPlace] = {}

    @abstractmethod
    def inline(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Compile the body of a `ti.func` here, and give what it returns."""

    def buffer(self, storage: Storage, name: str) -> Buffer:
        if storage not in self.trees:
            self.trees[storage] = Buffer(name, "tree", storage.allocation.nbytes)
        return self.trees[storage]

    def place(self, part: Leaf | Node, tree: TreeMemory, name: str, component: str = "") -> FieldPlace:
        """The place of a scalar field, or of a node's cells. Messages show the first name that it gets."""
        if part not in self.places:
            layout = tree.layout.placements[part] if isinstance(part, Leaf) else tree.layout.cells[part]
            self.places[part] = FieldPlace(name + component, self.buffer(tree.storage, name), layout)
        return self.places[part]

    def address(self, storage: Storage) -> Param:
        """Where a tree starts. It is a parameter, so that the code can be cached."""
        self.buffer(storage, "tree")
        return self.addresses.setdefault(storage, Param(u64, name="address"))

    def join_block(self, what: str) -> int:
        """Make the iterations of the open parallel loop the threads of blocks, and give the size of one."""
        blocks = self.thread_blocks
        if blocks is None or not self.in_parallel:
            hint = "use it in a `for` at the top level of a kernel, without `serialize=True`"
            raise TaichiSyntaxError(hinted(f"{what} needs the threads of a parallel loop", hint))
        if blocks.obstacle:
            raise TaichiSyntaxError(f"{what} cannot be used {blocks.obstacle}")
        blocks.used = True
        return blocks.threads

    def remark(self, kind: Kind, **data: object) -> None:
        self.remarks[Remark.of(kind, self.b.span, None, **data)] = None

    def warn(self, text: str, kind: type[KernelWarning] = KernelWarning) -> None:
        self.warnings.setdefault(self.b.span, kind(text))

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.nesting += 1
        yield
        self.nesting -= 1


active: ContextVar[TracingContext | None] = ContextVar("labkit_trace", default=None)


def current(what: str = "a run-time value") -> TracingContext:
    trace = active.get()
    if trace is None:
        raise also(TaichiSyntaxError, IndexError, AssertionError)(
            f"{what} can only be used inside a `ti.kernel` or a `ti.func`"
        )
    return trace


def require_python_scope(what: str, hint: str = "do this before the kernel is called") -> None:
    if active.get() is not None:
        raise also(TaichiSyntaxError, RuntimeError)(
            hinted(f"{what} cannot be used while a kernel compiles", hint)
        )
