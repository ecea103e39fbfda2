"""Under `fast_math`, turns `s + (a * b + c * d)` into `(s + a * b) + c * d`, throughout a long sum.

Each product then fuses with its addition. That makes the chain of additions longer, so it is done only
where other arithmetic fills the wait. It runs before the maths functions, whose order matters, are expanded.
"""

from collections import Counter
from collections.abc import Iterator

from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.schedule import cost_model


def chain_long_sums(kernel: Kernel) -> Kernel:
    everything = list(kernel.body.walk())
    uses = Counter(arg for op in everything for arg in op.args)
    terms = {
        addition: part
        for op in everything
        for region in op.regions
        for addition, part in _parts_to_chain(region, uses)
    }
    return remove_dead_code(_Chaining(terms).run(kernel)) if terms else kernel


def _parts_to_chain(region: Region, uses: Counter[Op]) -> Iterator[tuple[Op, list[Op]]]:
    """Each addition whose right operand is a sum that should join the chain, with that sum's terms."""
    arithmetic = [op for op in region.ops if type(op) is ops.Arith and op.dtype.is_float]
    additions = [op for op in arithmetic if op.kind == "add"]
    inner = {arg for op in additions for arg in op.args if uses[arg] == 1}.intersection(additions)
    for last in additions:
        links: list[Op] = [last] if last not in inner else []
        while links and links[-1].args[0] in inner:
            links.append(links[-1].args[0])
        parts = {link: _terms(link.args[1], inner) for link in links}
        nested = [(link, terms) for link, terms in parts.items() if len(terms) > 1]
        if len(nested) >= cost_model.MIN_CHAINED_TERMS and cost_model.OPS_PER_CHAIN_LINK * sum(
            map(len, parts.values())
        ) <= len(arithmetic):
            yield from nested


def _terms(total: Op, inner: set[Op]) -> list[Op]:
    terms, pending = [], [total]
    while pending:
        op = pending.pop()
        if op in inner:
            pending += reversed(op.args)
        else:
            terms.append(op)
    return terms


class _Chaining(Rewriter):
    def __init__(self, terms: dict[Op, list[Op]]) -> None:
        super().__init__()
        self.terms = terms

    def rewrite(self, op: Op) -> Op | None:
        if op not in self.terms:
            return super().rewrite(op)
        total = self.value(op.args[0])
        for term in self.terms[op]:
            total = self.b.add(total, self.value(term))
        return total
