"""Under `fast_math`, turns `s + (a * b + c * d)` into `(s + a * b) + c * d`, throughout a long sum.

Each product then fuses with its addition. That makes the chain of additions longer, so it is done only
where other arithmetic fills the wait. It runs before the maths functions, whose order matters, are expanded.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.schedule import cost_model

_SIGNS = {"add": (False, False), "sub": (False, True), "neg": (True,)}  # Whether each operand is negated.


class _Link(NamedTuple):
    """The terms that one addition brings into the sum that ends in `last`, and whether each is negated."""

    last: Op
    terms: list[tuple[Op, bool]]


def chain_long_sums(kernel: Kernel) -> Kernel:
    everything = list(kernel.body.walk())
    uses = Counter(arg for op in everything for arg in op.args)
    links = dict(link for op in everything for region in op.regions for link in _links(region, uses))
    return remove_dead_code(_Chaining(links).run(kernel)) if links else kernel


def _links(region: Region, uses: Counter[Op]) -> Iterator[tuple[Op, _Link]]:
    """The additions and subtractions of each sum that joins many smaller sums, however it is nested."""
    arithmetic = [op for op in region.ops if type(op) is ops.Arith and op.dtype.is_float]
    additions = [op for op in arithmetic if op.kind in _SIGNS]
    signs: dict[Op, tuple[bool, ...]] = {op: _SIGNS[op.kind] for op in additions}
    inner = {arg for op in additions for arg in op.args if uses[arg] == 1}.intersection(additions)
    for last in (op for op in additions if op not in inner):
        links: dict[Op, _Link] = {}
        pending: list[tuple[Op, bool]] = [(last, False)]
        while pending:
            op, negated = pending.pop()
            operands = [(arg, negated != flips) for arg, flips in zip(op.args, signs[op], strict=True)]
            pending += [each for each in operands if each[0] in inner]
            links[op] = _Link(last, [each for each in operands if each[0] not in inner])
        binary = [link for op, link in links.items() if len(op.args) == 2]
        joins = sum(not link.terms for link in binary)
        has_other_work = cost_model.OPS_PER_CHAIN_LINK * len(binary) <= len(arithmetic)
        if joins + 1 >= cost_model.MIN_CHAINED_TERMS and has_other_work:
            yield from links.items()


class _Chaining(Rewriter):
    def __init__(self, links: dict[Op, _Link]) -> None:
        super().__init__()
        self.links = links
        self.totals: dict[Op, Op] = {}

    def rewrite(self, op: Op) -> Op | None:
        if op not in self.links:
            return super().rewrite(op)
        b, (last, terms) = self.b, self.links[op]
        for term, negated in terms:
            if last in self.totals:
                self.totals[last] = b.arith("sub" if negated else "add", self.totals[last], self.value(term))
            else:
                self.totals[last] = b.arith("neg", self.value(term)) if negated else self.value(term)
        return self.totals[last]
