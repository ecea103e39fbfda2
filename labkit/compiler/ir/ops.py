"""The ops of the IR.

An op is its own result, and is visible to what follows it in its region and in regions nested there.
Constants and parameters belong to no region. Locals that change are `Var`s. The operands of an
arithmetic op have one type: conversions are explicit. No op traps: integers wrap, and what must raise
is preceded by a `Check`. Ops do not change once built; a pass builds new ones.
"""

import functools
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields
from typing import Any, NamedTuple, Self

from labkit.base.scalars import DataType, Number
from labkit.base.span import Span
from labkit.compiler.ir.loop_plan import OPEN, LoopPlan
from labkit.compiler.ir.places import Buffer, FieldPlace, Patches, Place, TreePart, is_sparse
from labkit.compiler.ir.remarks import Remark
from labkit.layouts.heap import Heap


class IntInfo(NamedTuple):
    """`low <= value <= high`, and `value == modulus * k + remainder` for some k. A constant has modulus 0.

    `exact` says that the op which computes the value cannot wrap.
    """

    low: int
    high: int
    modulus: int = 1
    remainder: int = 0
    exact: bool = True


class Effects(NamedTuple):
    """The `Var`s and memory resources that an op touches, and where it may jump to."""

    reads: frozenset[object] = frozenset()
    writes: frozenset[object] = frozenset()
    leaves: frozenset["Label"] = frozenset()
    observable: bool = False


PURE = Effects()
OBSERVABLE = Effects(observable=True)
ANYTHING = "anything"
"""What a recursive call is taken to write, while its function is still being built."""


@dataclass(eq=False, repr=False)
class Op:
    """`lanes` is 1 until the CPU vectorizer has run. `info` holds of an integer, in all its lanes."""

    dtype: DataType
    args: tuple["Op", ...] = ()
    _: KW_ONLY
    regions: tuple["Region", ...] = ()
    span: Span | None = None
    lanes: int = 1
    info: IntInfo | None = None

    def effects(self) -> Effects:
        return PURE

    def attributes(self) -> tuple[object, ...]:
        """All but the type and the operands that tells two ops of one class apart."""
        return tuple([getattr(self, name) for name in self.attribute_defaults()])

    @classmethod
    @functools.cache
    def attribute_defaults(cls) -> dict[str, object]:
        """The fields that the class adds and compares: the required ones, the others, and last the place."""
        own = [each for each in fields(cls)[len(fields(Op)) :] if each.compare]
        own.sort(key=lambda each: (each.name == "place", each.default is not MISSING))
        return {each.name: each.default for each in own}

    @classmethod
    @functools.cache
    def keyword(cls) -> str:
        return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in cls.__name__)[1:]

    def clone(self, args: tuple["Op", ...], **changes: object) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, args=args, **changes)
        if changes:
            twin.__dict__.pop("_effects", None)  # See `_KeepsEffects`.
        return twin

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.dtype} {self.attributes()}>"


class _KeepsEffects(Op):
    """Its effects take time to find, and do not depend on `args`, so a plain clone shares them."""

    _effects: Effects | None = None

    def effects(self) -> Effects:
        if self._effects is None:
            found = self._find_effects()
            if ANYTHING in found.writes:
                return found
            self._effects = found
        return self._effects

    def _find_effects(self) -> Effects:
        raise NotImplementedError


@dataclass(eq=False)
class Region:
    """Ops that run in order. `indices` are the loop indices that it binds."""

    ops: list[Op] = field(default_factory=list)
    indices: tuple["Index", ...] = ()

    def walk(self) -> list[Op]:
        """Every op, nested ones too, each before its own regions."""
        found: list[Op] = []
        self._walk_into(found)
        return found

    def _walk_into(self, found: list[Op]) -> None:
        for op in self.ops:
            found.append(op)
            if op.regions:
                for region in op.regions:
                    region._walk_into(found)

    def effects(self) -> Effects:
        return combined_effects([op.effects() for op in self.ops if type(op) is not Arith])


def combined_effects(parts: list[Effects]) -> Effects:
    parts = [part for part in parts if part is not PURE]
    if not parts:
        return PURE
    reads, writes, leaves, observable = zip(*parts, strict=True)
    nothing = PURE.leaves
    return Effects(nothing.union(*reads), nothing.union(*writes), nothing.union(*leaves), any(observable))


@dataclass(eq=False)
class Label:
    """Names a `Block`, `Loop` or `For`, for `Leave`."""

    name: str


# Values


@dataclass(eq=False, repr=False, kw_only=True)
class Const(Op):
    value: Number


@dataclass(eq=False, repr=False, kw_only=True)
class Param(Op):
    """A scalar that the launch passes."""

    name: str = field(compare=False)


@dataclass(eq=False, repr=False, kw_only=True)
class Index(Op):
    """An index of the loop whose region lists it."""

    name: str = "i"


@dataclass(eq=False, repr=False, kw_only=True)
class Arith(Op):
    """A pure function of its operands. `semantics.py` defines each kind."""

    kind: str


@dataclass(eq=False, repr=False, kw_only=True)
class Expect(Op):
    """Gives `value`, which is likely to be from `base + low` to `base + high`. args: value, base."""

    low: int
    high: int


class Random(Op):
    """The next random number of this iteration: a float in [0, 1), or any integer of its type."""

    def effects(self) -> Effects:
        state = frozenset({Random})
        return Effects(reads=state, writes=state)


class Worker(Op):
    """The number of the CPU thread that runs this task, from 0."""


# Locals


@dataclass(eq=False, repr=False, kw_only=True)
class Var(Op):
    """Declares a local with the initial value `args[0]`. Only the ops below take it as an operand."""

    name: str = field(compare=False)

    def effects(self) -> Effects:
        return Effects(writes=frozenset({self}))


class Get(Op):
    """args: var."""

    def effects(self) -> Effects:
        return Effects(reads=frozenset(self.args))


class Set(Op):
    """args: var, value."""

    def effects(self) -> Effects:
        return Effects(writes=frozenset(self.args[:1]))


@dataclass(eq=False, repr=False, kw_only=True)
class AtomicLocal(Op):
    """`Atomic` on a local from outside the parallel loop. args: var, value."""

    kind: str

    def effects(self) -> Effects:
        var = frozenset(self.args[:1])
        return Effects(reads=var, writes=var)


@dataclass(eq=False, repr=False, kw_only=True)
class Accumulator(Op):
    """Declares a partial result of a reduction, private to each thread and lane, before a `Parallel`."""

    kind: str

    def effects(self) -> Effects:
        return Effects(writes=frozenset({self}))


class Accumulate(Op):
    """args: accumulator, value."""

    def effects(self) -> Effects:
        return Effects(writes=frozenset(self.args[:1]))


class Total(Op):
    """What this worker has accumulated. args: accumulator."""

    def effects(self) -> Effects:
        return Effects(reads=frozenset(self.args))


# Memory


@dataclass(eq=False, repr=False, kw_only=True)
class Access(_KeepsEffects):
    """Reads or writes `place`."""

    place: Place
    activates: bool = True  # Whether a write to an inactive cell activates it, or is dropped.
    scattered: int = field(
        default=0, compare=False
    )  # The lanes of a gather or scatter, if it is one of them.

    def written(self) -> frozenset[object]:
        if isinstance(self, Store | Atomic) and self.activates and is_sparse(self.place):
            return frozenset({self.place.resource, TreePart(self.place.buffer, "topology")})
        return frozenset({self.place.resource})


class Reading(Access):
    def _find_effects(self) -> Effects:
        if is_sparse(self.place):
            return Effects(reads=frozenset({self.place.resource, TreePart(self.place.buffer, "contents")}))
        return Effects(reads=frozenset({self.place.resource}))


class Writing(Access):
    def _find_effects(self) -> Effects:
        return Effects(writes=self.written(), observable=True)


@dataclass(eq=False, repr=False, kw_only=True)
class Updating(Access):
    """Combines a cell with a value and gives the old value.

    `kind` is add, mul, min, max, and, or or xor. Where it is not `contended`, no other thread touches
    the cell, though another lane may. The kind swap has one more operand, the last, and stores the value
    only if the cell equals that.
    """

    kind: str
    contended: bool = True

    def _find_effects(self) -> Effects:
        return Effects(reads=frozenset({self.place.resource}), writes=self.written(), observable=True)


class Load(Reading):
    """A cell by its indices; 0 out of range. args: *indices."""


class Store(Writing):
    """Dropped out of range. args: value, *indices."""


class Atomic(Updating):
    """Dropped out of range, giving 0. args: value, *indices."""


@dataclass(eq=False, repr=False, kw_only=True)
class Read(Reading):
    """A lowered `Load`: 0 unless the guard holds. args: offset in elements from the buffer's start, guard.

    Reads of different `copy` are never merged.
    """

    copy: int = 0
    speculated: bool = field(default=False, compare=False)  # Whether its guard stands for a branch.


@dataclass(eq=False, repr=False, kw_only=True)
class Write(Writing):
    """A lowered `Store`. args: offset, guard, value.

    No other iteration writes an `own` cell, and its offset is right even where this op is skipped.
    """

    own: bool = False


class Update(Updating):
    """A lowered `Atomic`. args: offset, guard, value."""


# Sparse nodes


@dataclass(eq=False, repr=False, kw_only=True)
class TreeOp(Op):
    """Asks about or changes the sparse nodes above a cell of `place`. args: the cell's indices.

    Out of range, a cell is inactive and stays so. The ops on lists take the indices of any cell of the list.
    """

    place: FieldPlace

    def effects(self) -> Effects:
        topology = frozenset({TreePart(self.place.buffer, "topology")})
        if isinstance(self, IsActive | Length):
            return Effects(reads=topology)
        cleared = {TreePart(self.place.buffer, "contents")} if isinstance(self, Deactivate) else set()
        return Effects(reads=topology, writes=topology | cleared, observable=True)


class IsActive(TreeOp):
    pass


class Activate(TreeOp):
    pass


class Deactivate(TreeOp):
    """Acts on the last sparse node, and all below it. Its cells then read as zero."""


class Length(TreeOp):
    pass


class Append(TreeOp):
    """Gives the old length, and adds one to it unless the list is full."""


@dataclass(eq=False, repr=False, kw_only=True)
class Commit(Op):
    """Backs the start of a tree's heap with memory, and gives whether there was enough. args: the units.

    Only Windows needs it. Other systems, and GPUs, let a program touch all that it has reserved.
    """

    buffer: Buffer
    heap: Heap = field(compare=False)

    def effects(self) -> Effects:
        return OBSERVABLE


# Reports


@dataclass(frozen=True)
class Slot:
    """Where a message shows the op's next value. `spec` is a Python format spec; empty means the default."""

    dtype: DataType
    spec: str = ""


Message = tuple[str | Slot, ...]


@dataclass(eq=False, repr=False, kw_only=True)
class Print(Op):
    """args: a value for each slot of the message."""

    message: Message

    def effects(self) -> Effects:
        return OBSERVABLE


@dataclass(eq=False, repr=False, kw_only=True)
class Check(Op):
    """Makes the call raise `error` unless the condition holds. args: condition, a value for each slot.

    A `fatal` failure ends the kernel at once. After any other, the kernel may run on to its end.
    """

    error: type[Exception]
    message: Message
    hint: str | None = None
    fatal: bool = True

    def effects(self) -> Effects:
        return OBSERVABLE


@dataclass(eq=False, repr=False, kw_only=True)
class Trace(Op):
    """Records a lowered access in this worker's trace, in a build made for counting. args: offset, guard."""

    site: int

    def effects(self) -> Effects:
        return OBSERVABLE


class Tally(Trace):
    """Counts the active lanes and all lanes that pass here, in place of a record."""


# Control


class Structure(_KeepsEffects):
    """An op with regions. Its effects are theirs."""

    def with_regions(self, *regions: Region) -> Self:
        return self.clone(self.args, regions=regions)

    def _find_effects(self) -> Effects:
        return combined_effects([region.effects() for region in self.regions])

    @property
    def body(self) -> Region:
        return self.regions[0]


class If(Structure):
    """args: a u1 condition. regions: then, else."""


@dataclass(eq=False, repr=False, kw_only=True)
class Labelled(Structure):
    label: Label

    def _find_effects(self) -> Effects:
        inner = self.body.effects()
        return inner._replace(leaves=inner.leaves - {self.label})


class Block(Labelled):
    """Runs its region once. Leaving it is `continue`, or the early `return` of an inlined function."""


class Scalarized(Block):
    """Code that is rare or cannot be vectorized. It sets at most one local from outside, its result."""


class ColdPath(Scalarized):
    """The compiler's own code, which runs so rarely that the counters and estimates of work leave it out."""


class Loop(Labelled):
    """Runs its region until it is left."""

    def _find_effects(self) -> Effects:
        return super()._find_effects()._replace(observable=True)  # It may never end.


class For(Labelled):
    """A serial loop in steps of one. args: begin, end."""


@dataclass(eq=False, repr=False, kw_only=True)
class Leave(Op):
    """Goes on after the enclosing op that has this label. It ends its region."""

    label: Label

    def effects(self) -> Effects:
        return Effects(leaves=frozenset({self.label}))


class Return(Op):
    """Ends the kernel, from serial code. It ends its region. args: the results."""

    def effects(self) -> Effects:
        return OBSERVABLE


class Caching(NamedTuple):
    """The fields that the hints name for a loop, and the `patches` of a mesh-for that may cache some."""

    block_local: tuple[FieldPlace, ...] = ()
    read_only: tuple[FieldPlace, ...] = ()
    mesh_local: tuple[FieldPlace, ...] = ()
    patches: Patches | None = None
    bls: str = ""  # From `ti.loop_config`.

    def mode(self, option: str) -> str:
        """Whether caching is off, on or auto for this loop. The option overrides it, unless that is on."""
        return self.bls or option if option == "on" else option


NO_CACHING = Caching()


class InAllLanes(Op):
    """Whether a condition holds in all the iterations that run together with this one. args: condition."""


class ActiveLanes(Op):
    """How many iterations run together here, this one included. In scalar code, that is 1."""

    def effects(self) -> Effects:
        return OBSERVABLE


@dataclass(eq=False, repr=False, kw_only=True)
class ConflictTest(Op):
    """Lets a vector of iterations go on together only if no two conflict. Scalar code ignores it.

    A later iteration conflicts with an earlier one if each meets its condition and, along every axis,
    the later's key minus the earlier's is in that axis's range. With `both_ways`, either may be the later.
    It precedes all effects of its iteration. `name` is that of the field, and `per_launch` says that values
    from outside the loop decide the outcome. args: the later's condition, the earlier's, then such i32 keys.
    """

    name: str
    ranges: tuple[tuple[int, int], ...]
    both_ways: bool = False
    per_launch: bool = False

    def effects(self) -> Effects:
        return OBSERVABLE


@dataclass(eq=False, repr=False, kw_only=True)
class Parallel(Structure):
    """A loop at the top level, whose iterations threads may share. args: begin and end of each index.

    The last index changes fastest, unless it `follows` the memory order of a field. Passes also nest
    ones with a single thread. The CPU vectorizes those, and a GPU gives them to the threads of a block.
    The iterations of an `ordered` loop may depend on each other, so a pass must keep their order. Without
    `vectorize`, a thread runs them one by one. `plan` says how the loop runs, and has no part in its meaning.
    With `block_threads`, each so many consecutive iterations are a block, which cooperates as `simt.py` says.
    """

    follows: FieldPlace | None = None
    plan: LoopPlan = OPEN
    vectorize: bool = True
    caching: Caching = NO_CACHING
    bit_vectorize: bool = False
    ordered: bool = False
    grouped: bool = False  # Whether its last index numbers the lanes, which each run several iterations.
    usual_trips: int | None = None  # Of a nested loop whose bounds are loaded.
    block_threads: int | None = None

    def planned(self, **choices: Any) -> Self:
        return self.clone(self.args, plan=self.plan._replace(**choices))

    @property
    def is_serial(self) -> bool:
        """Whether its iterations must run one after another."""
        return self.plan.threads == 1 and not self.vectorize

    @property
    def bounds(self) -> list[tuple[Op, Op]]:
        return list(zip(self.args[::2], self.args[1::2], strict=True))

    @property
    def nested(self) -> list["Parallel"]:
        return [] if self.vectorize else [op for op in self.body.walk() if isinstance(op, Parallel)]


class ListRefresh(NamedTuple):
    """Marks a task that does nothing if these `nodes` of a `tree` have up-to-date lists of active cells.

    They do after the task that `is_last`.
    """

    tree: Buffer
    nodes: frozenset[int]
    is_last: bool = False


@dataclass(eq=False, repr=False, kw_only=True)
class Task(Structure):
    """One stage of a split kernel; tasks share values through memory only.

    If it holds a `Parallel`, every worker runs the whole task with its share of the iterations.
    A GPU reads the `read_only` fields through a cache that sees no write.
    """

    read_only: tuple[FieldPlace, ...] = ()
    refreshes: ListRefresh | None = field(default=None, compare=False)

    @property
    def loop(self) -> Parallel | None:
        return next((op for op in self.body.ops if isinstance(op, Parallel)), None)


class Cleanup(Task):
    """Puts back what a `ColdPath` has set aside, so it runs even after a failure or an interrupt.

    It does nothing if it has already run, or if that `ColdPath` has not.
    """


@dataclass(frozen=True, eq=False)
class Kernel:
    """A launch passes a value for each of `params`, and an address for each of `buffers`."""

    name: str
    params: tuple[Param, ...]
    buffers: tuple[Buffer, ...]
    results: tuple[DataType, ...]
    body: Region
    remarks: tuple[Remark, ...] = ()
    needs_subnormals: bool = False  # The code of quantized floats computes with them, so none is flushed.
    checksums: int = 0  # So many of the last results are the compiler's own, and may depend on the layout.
