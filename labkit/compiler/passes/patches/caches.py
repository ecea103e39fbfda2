"""Splits a mesh-for into patches, and gives each its caches.

    for each patch:
      for each element of its neighbourhood:  load it into the cache, or clear its sum
      for each element that it owns:          the user's body, on the caches, by local indices
      for each element of its neighbourhood:  add its sum to the attribute

The last step takes atomics on a GPU. On the CPU, a patch updates only what it owns, and sets the sums of
its halo aside. A second task hands those to their owners, always in the same order.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from labkit.base.scalars import i32
from labkit.compiler import scratch
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.loop_plan import ONE_THREAD
from labkit.compiler.ir.ops import IntInfo, Op
from labkit.compiler.ir.places import FieldPlace, Neighbourhood, TablePlace
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.local_storage import partial_results
from labkit.compiler.passes.patches.plan import Cache, CachePlan, Column
from labkit.compiler.schedule import cost_model
from labkit.layouts.placement import Placement


def block_threads(loop: ops.Parallel, largest_patch: int) -> int:
    """The GPU threads that share a patch."""
    return loop.plan.block_dim or cost_model.cooperating_threads(largest_patch)


class CacheRewriter(Rewriter):
    """Rewrites a loop to use caches: a set for each of the CPU's `workers`, or a GPU's shared memory."""

    def __init__(self, plan: CachePlan, workers: int | None) -> None:
        super().__init__()
        self.plan, self.workers = plan, workers
        self.cache_of = {op: cache for cache in plan.caches for op in cache.accesses}
        self.copies = {cache: self.allocate(cache) for cache in plan.caches}
        self.aside = {
            cache: self.allocate_halo_sums(cache)
            for cache in plan.caches
            if cache.kind
            and (workers or 1) > 1
            and plan.loop.plan.threads != 1
            and plan.holds_every_update(cache)
        }
        self.worker: tuple[Op, ...] = ()  # The first index of every cache.
        self.first: Op = self.b.const(0, i32)  # The open patch's first slot.

    def rewrite(self, op: Op) -> Op | None:
        if op is self.plan.loop:
            self.visit_patches(self.plan.loop)
        elif isinstance(op, ops.Access) and op in self.cache_of:
            return self.cached(op, self.cache_of[op])
        else:
            result = super().rewrite(op)
            if isinstance(op, ops.Task) and self.aside:
                self.hand_over()
            return result
        return None

    # Memory

    def allocate(self, cache: Cache) -> list[FieldPlace]:
        each = Placement.plain(cache.dtype, (cache.neighbourhood.local.limit,))
        places = scratch.local("patch", cache.names, each, self.workers, interleave=True)
        self.buffers.append(places[0].buffer)
        return places

    def allocate_halo_sums(self, cache: Cache) -> list[FieldPlace]:
        each = Placement.plain(cache.dtype, cache.neighbourhood.halo.layout.shape)
        places = scratch.interleaved("halo sums", cache.names, each)
        self.buffers.append(places[0].buffer)
        return places

    # Around the elements

    @contextmanager
    def each_patch(self) -> Iterator[Op]:
        b, loop, patches = self.b, self.plan.loop, self.plan.patches
        block_dim = loop.plan.block_dim
        block_dim = block_dim and -(-block_dim // patches.largest)  # From elements to patches.
        with b.parallel(
            [(b.const(0, i32), b.const(patches.starts.layout.cells - 1, i32))],
            loop.plan._replace(block_dim=block_dim if self.workers else block_threads(loop, patches.largest)),
            vectorize=False,
        ) as (patch,):
            yield patch

    def part(self, starts: TablePlace, patch: Op) -> tuple[Op, Op]:
        return self.b.load(starts, [patch]), self.b.load(starts, [self.b.add(patch, 1)])

    @contextmanager
    def each_in(self, bounds: tuple[Op, Op]) -> Iterator[Op]:
        """Open a short copying loop. On the CPU it is scalar, since vector code would not repay compiling."""
        with self.b.parallel([bounds], ONE_THREAD, vectorize=not self.workers) as (index,):
            yield index

    def visit_patches(self, loop: ops.Parallel) -> None:
        b, caches = self.b, self.plan.caches
        reached = dict.fromkeys(cache.neighbourhood for cache in caches)
        with self.each_patch() as patch:
            if self.workers:
                self.worker = (b.emit(ops.Worker(i32, info=IntInfo(0, self.workers - 1))),)
            for each in reached:
                for slot, local, _ in self.members(each, patch):
                    for cache in (cache for cache in caches if cache.neighbourhood is each):
                        self.fill(cache, slot, local)
            starts = self.plan.patches.starts
            own = self.part(starts, patch)
            self.first = own[0]
            usual = max((starts.limit - 1) // (starts.layout.cells - 1), 1)
            with (
                partial_results(self, loop),
                b.parallel([own], loop.plan.nested(loop.plan.vector_loop), usual_trips=usual) as indices,
            ):
                self.loop_body(loop, indices)
            for each in dict.fromkeys(cache.neighbourhood for cache in caches if cache.kind):
                for slot, local, in_halo in self.members(each, patch):
                    for cache in (cache for cache in caches if cache.neighbourhood is each and cache.kind):
                        self.flush(cache, slot, local, in_halo)

    def members(self, reached: Neighbourhood, patch: Op) -> Iterator[tuple[Op, tuple[Op, ...], Op | None]]:
        """Loop over what is owned, then the halo. Give the slot, and where it is in caches and halos."""
        b, owned, halo = self.b, self.part(reached.owned, patch), self.part(reached.halo_starts, patch)
        with self.each_in(owned) as slot:
            yield slot, self.local(b.sub(slot, owned[0]), reached), None
        shift = b.sub(halo[0], b.sub(owned[1], owned[0]))
        with self.each_in(halo) as at:
            yield b.load(reached.halo, [at]), self.local(b.sub(at, shift), reached), at

    def local(self, index: Op, reached: Neighbourhood) -> tuple[Op, ...]:
        """An index into the cache. The clamp changes nothing, but proves that it is in range."""
        b = self.b
        return *self.worker, b.arith("max", b.arith("min", index, reached.local.limit - 1), 0)

    def cell(self, cache: Cache, column: Column, slot: Op) -> list[Op]:
        return [self.b.load(cache.neighbourhood.ids, [slot]) if column.by_id else slot]

    def fill(self, cache: Cache, slot: Op, local: tuple[Op, ...]) -> None:
        b, copies = self.b, self.copies[cache]
        values: list[Op]
        if cache.kind:
            values = [b.const(semantics.identity(cache.kind, cache.dtype), cache.dtype)] * len(copies)
        else:
            values = [b.load(column.place, self.cell(cache, column, slot)) for column in cache.columns]
        for copy, value in zip(copies, values, strict=True):
            b.store(copy, local, value)

    def flush(self, cache: Cache, slot: Op, local: tuple[Op, ...], in_halo: Op | None) -> None:
        sums = [self.b.load(copy, local) for copy in self.copies[cache]]
        if in_halo and cache in self.aside:
            for place, value in zip(self.aside[cache], sums, strict=True):
                self.b.store(place, [in_halo], value)
        else:
            self.update(cache, slot, sums)

    def update(self, cache: Cache, slot: Op, sums: list[Op]) -> None:
        assert cache.kind is not None
        for column, value in zip(cache.columns, sums, strict=True):
            args, contended = (value, *self.cell(cache, column, slot)), cache not in self.aside
            self.b.emit(
                ops.Atomic(cache.dtype, args, place=column.place, kind=cache.kind, contended=contended)
            )

    def hand_over(self) -> None:
        b = self.b
        with b.task(), self.each_patch() as patch:
            for cache, places in self.aside.items():
                reached = cache.neighbourhood
                with self.each_in(self.part(reached.incoming_starts, patch)) as entry:
                    at = b.load(reached.incoming, [entry])
                    sums = [b.load(place, [at]) for place in places]
                    self.update(cache, b.load(reached.halo, [at]), sums)

    # Accesses

    def cached(self, op: ops.Access, cache: Cache) -> Op:
        b, reached, (column, neighbour) = self.b, cache.neighbourhood, cache.accesses[op]
        if neighbour is None:
            local = self.local(b.sub(self.value(self.plan.loop.body.indices[0]), self.first), reached)
        else:
            local = *self.worker, b.cast(b.load(reached.local, self.args(neighbour)[::-1]), i32)
        copy = self.copies[cache][cache.columns.index(column)]
        if isinstance(op, ops.Load):
            return b.load(copy, local)
        return b.emit(op.clone((self.value(op.args[0]), *local), place=copy, contended=not self.workers))
