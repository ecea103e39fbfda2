"""Permutes the particles' bits, a few components at a time: into staging rows, and back in the new order.

The kernels are built as IR, because they see each field as plain bits. Decoding a quantized value and
encoding it again could change it.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from labkit.base.locks import new_lock
from labkit.base.quantized import QuantInt
from labkit.base.scalars import i32, i64, integer_type, u32, u64
from labkit.compiler import scratch
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Kernel, Param
from labkit.compiler.ir.places import ArrayPlace, Buffer, FieldPlace
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields.field import ScalarField
from labkit.lang.fields.ndarray import Ndarray
from labkit.lang.particles.particle_set import ParticleSet
from labkit.layouts.packing import Member, Packing, Word
from labkit.layouts.placement import Placement
from labkit.runtime import config
from labkit.runtime.cuda import stream
from labkit.runtime.program import Program
from labkit.runtime.storage.memory import Storage

_ROW_BYTES = 64
"""A cache line, which is what the read of a random row costs at least."""

Column = tuple[Storage, Placement]
"""A component as unsigned integers, or some bits of a word."""


class _Permutation(NamedTuple):
    """The kernels of one permutation, which alternately fill the staging rows and write them back."""

    rows: int
    staging: Storage
    programs: list[Program]


_plans: dict[object, _Permutation] = {}  # Each is dropped when one of its trees is freed.
_one_at_a_time = new_lock()


def move(particles: ParticleSet, sources: Ndarray) -> None:
    """Put the particle that is now in the place `sources[k]` in the k-th place.

    Whatever can fail is done before the first write, and an interrupt waits for the last.
    """
    arrays = [each.resident for each in (sources, particles.active) if each]
    with _one_at_a_time:
        plan = _plan(particles)
        for program in plan.programs:
            program.prefetch()
        stream.synchronize()  # After a launch that has failed, a GPU would skip these.
        _finish([partial(each.launch, (particles.first, particles.count), arrays) for each in plan.programs])


def _finish(launches: Sequence[Callable[[], object]]) -> None:
    """Run all launches, deferring any interrupt. Each can restart, since none writes what it reads."""
    done, interrupt = 0, None
    while done < len(launches):
        try:
            while done < len(launches):
                launches[done]()
                done += 1
        except (KeyboardInterrupt, SystemExit) as error:
            interrupt = error
    if interrupt:
        raise interrupt


def _plan(particles: ParticleSet) -> _Permutation:
    settings = config.current()
    key = settings, *((weakref.ref(scalar.storage), scalar.placement) for scalar in particles.scalars)
    if key in _plans and _plans[key].rows >= particles.count:
        return _plans[key]
    # The programs must not be compiled again for every particle that is added.
    rows = min(1 << (particles.count - 1).bit_length(), particles.scalars[0].placement.cells)
    groups, programs = list(_groups(particles.scalars)), []
    staging = Storage(rows * max(len(group) * group[0][1].dtype.nbytes for group in groups))

    def forget() -> None:
        _plans.pop(key, None)

    for group in groups:
        trees = {each: Buffer("tree", "tree", each.nbytes) for each in (staging, *dict(group))}
        fields = [FieldPlace("field", trees[storage], layout) for storage, layout in group]
        storages = {buffer: storage for storage, buffer in trees.items()}
        for is_back in (False, True):
            kernel = _copy(fields, trees[staging], rows, is_back, is_listed=particles.active is not None)
            programs.append(Program(kernel, storages, settings, on_release=forget))
    _plans[key] = _Permutation(rows, staging, programs)
    return _plans[key]


def _groups(scalars: Sequence[ScalarField]) -> Iterator[list[Column]]:
    """Columns of one type, as many as fill a row. Those that are neighbours in memory stay so."""
    by_width: defaultdict[int, list[Column]] = defaultdict(list)
    by_word: defaultdict[tuple[Storage, object, object], list[Placement]] = defaultdict(list)
    trees = list(dict.fromkeys(scalar.storage for scalar in scalars))
    for scalar in sorted(scalars, key=lambda each: (trees.index(each.storage), each.placement.first_byte)):
        if slot := scalar.leaf.slot:
            by_word[scalar.storage, scalar.node, slot.pack].append(scalar.placement)
        else:
            width = scalar.dtype.nbytes
            layout = replace(scalar.placement, dtype=integer_type(8 * width, signed=False))
            by_width[width].append((scalar.storage, layout))
    for (storage, _, _), layouts in by_word.items():
        for layout in _bit_fields(layouts):
            by_width[layout.dtype.nbytes].append((storage, layout))
    for width, columns in by_width.items():
        most = _ROW_BYTES // width
        yield from (columns[at : at + most] for at in range(0, len(columns), most))


def _bit_fields(layouts: list[Placement]) -> list[Placement]:
    """Some members of one word, and the exponents that they share, as quantized integers."""
    packings = [layout.packing for layout in layouts if layout.packing]
    word, chosen = packings[0].word, {packing.number for packing in packings}
    if not all(chosen.issuperset(word.sharing(number)) for number in chosen):
        problem = "floats that share an exponent can only be reordered together"
        raise ValueError(hinted(problem, "pass all of them"))
    dtype = u64 if word.bits > u32.bits else u32
    # The members that stay must be in the word too, or a store would take their bits for unused ones.
    moves = {span: number in chosen for number, member in enumerate(word.members) for span in _spans(member)}
    raw = Word(word.bits, tuple(Member(QuantInt(bits, False, dtype), at) for at, bits in moves), word.cells)
    numbers = [number for number, is_chosen in enumerate(moves.values()) if is_chosen]
    return [replace(layouts[0], dtype=dtype, packing=Packing(raw, number)) for number in numbers]


def _spans(member: Member) -> Iterator[tuple[int, int]]:
    """The offsets and the widths of a member's bits."""
    if member.shared_exponent is not None:
        yield member.shared_exponent, member.shared_bits
    yield member.offset, member.bits


def _copy(fields: list[FieldPlace], staging: Buffer, rows: int, is_back: bool, *, is_listed: bool) -> Kernel:
    """A kernel that copies to or from staging. The cells follow `first`, or a second array lists them."""
    b, first, count, dtype = Builder(), Param(i32, name="first"), Param(i64, name="count"), fields[0].dtype
    rows_of_fields = scratch.interleaved("rows", ["row"] * len(fields), Placement.plain(dtype, (rows,)))
    staged = [replace(place, buffer=staging) for place in rows_of_fields]
    sources, cells = (ArrayPlace(name, Buffer(name, "array"), i32, (count,)) for name in ("sources", "cells"))
    with b.parallel([(b.const(0, i32), b.cast(count, i32))]) as (k,):
        cell = b.load(cells, (k,)) if is_listed else b.add(first, k)
        if is_back:
            values, targets, at = [b.load(each, (b.load(sources, (k,)),)) for each in staged], fields, cell
        else:
            values, targets, at = [b.load(each, (cell,)) for each in fields], staged, k
        for target, value in zip(targets, values, strict=True):
            b.store(target, (at,), value, activates=False)
    buffers = (
        staging,
        *dict.fromkeys(each.buffer for each in fields),
        sources.buffer,
        *[cells.buffer] * is_listed,
    )
    return Kernel("write_particles" if is_back else "stage_particles", (first, count), buffers, (), b.body)
