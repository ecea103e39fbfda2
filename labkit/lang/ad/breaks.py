"""Follows launches in order, and raises where a derivative would be lost in memory that has none."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from labkit.base.errors import TaichiRuntimeError, describe
from labkit.base.span import Span
from labkit.compiler.autodiff.footprint import FieldUse
from labkit.lang.ad.derivatives import Derivative
from labkit.lang.ad.keys import Key, keys_of, keys_of_array
from labkit.lang.fields.component import DerivativeKind
from labkit.lang.fields.ndarray import Ndarray
from labkit.runtime.storage.memory import Storage


class GradientBreak(NamedTuple):
    """A loss of derivative: `how` values that depend on `sources` reached memory that has none.

    A custom gradient may make up for the loss, so errors about its values are collected in `deferred` and
    raised later. `refusal` replaces the usual message.
    """

    how: str
    sources: frozenset[Key] = frozenset()
    deferred: "dict[str, GradientBreak] | None" = None
    refusal: str | None = None

    def message(self, kind: DerivativeKind, read: FieldUse | None = None, target: str = "") -> str:
        problem = f"a derivative is lost{target and f' on its way to `{target}`'}: {self.how}"
        constant = "`ti.stop_grad`" if read else "`ti.ad.no_grad`"
        hint = f"keep the values where there is a {kind}, as with `needs_{kind}=True`, or use {constant}"
        return self.refusal or describe(problem, read.span if read else None, f"{hint} to mean a constant")

    def refuse(self, message: str) -> None:
        if self.deferred is None:
            raise TaichiRuntimeError(message)
        self.deferred[message] = self


class Breaks:
    """The gradient breaks so far. `broken` maps each affected field or array to its break."""

    def __init__(self, kind: DerivativeKind) -> None:
        self.kind = kind
        self.broken: dict[Key, GradientBreak] = {}
        self.arrays: dict[Key, Any] = {}  # Of other libraries. Kept alive, because their ids are keys.
        self._sparse_trees: set[Storage] = set()

    def add(self, keys: Sequence[Key], lost: GradientBreak) -> bool:
        """Record a break, and return True if it is new. An immediate break replaces a deferred one."""
        known = self.broken.get(keys[0])
        if known and (known.deferred is None or lost.deferred is not None):
            return False
        self.broken |= dict.fromkeys(keys, lost)
        return True

    def add_array(self, array: Any, lost: GradientBreak) -> bool:
        keys = keys_of_array(array)
        if not isinstance(array, Ndarray):
            self.arrays[keys[0]] = array
        return self.add(keys, lost)

    def of(self, read: FieldUse, given: Sequence[Any]) -> GradientBreak | None:
        return self.broken.get(keys_of(read.key, given)[0]) if self.broken and not read.is_paired else None

    def follow(self, derivative: Derivative, given: Sequence[Any]) -> None:
        if derivative.sparse_trees or derivative.deactivations:
            trees = derivative.program.storages()
            self._sparse_trees.update(trees[position] for position in derivative.sparse_trees)
            for position, span in derivative.deactivations:
                self.deactivating(trees[position], span)
        if self.broken:
            for key in derivative.renewed:
                self.broken.pop(key, None)
        while sum(self._spread(read, write, given) for read, write in derivative.flows):
            pass

    def _spread(self, read: FieldUse, write: FieldUse, given: Sequence[Any]) -> bool:
        """Propagate a break from a read to a write. Returns True if the write's memory is newly broken."""
        lost = self.of(read, given)
        if lost and write.is_paired:
            lost.refuse(lost.message(self.kind, read, write.name))
        if write.is_paired or not (lost or read.is_paired):
            return False
        how = (
            f"{write.where} writes what depends on `{read.name}` to `{write.name}`, which has no {self.kind}"
        )
        lost = lost or GradientBreak(how, frozenset(keys_of(read.key, given)))
        return (
            self.add_array(given[write.key], lost) if type(write.key) is int else self.add([write.key], lost)
        )

    def deactivating(self, tree: Storage, span: Span | None = None) -> None:
        if tree in self._sparse_trees:
            problem = "cannot differentiate through the deactivation of cells whose derivatives are in use"
            hint = "deactivate them before their first use, or set them to zero instead"
            raise TaichiRuntimeError(describe(problem, span, hint))
