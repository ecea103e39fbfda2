"""Follows launches in their order, and raises where a derivative would get lost between them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from labkit.lang.ad.derivatives import Derivative
from labkit.lang.ad.keys import Key, Touch, keys_of, keys_of_array
from labkit.lang.fields import companions
from labkit.lang.mistakes import hinted
from labkit.runtime.memory import Storage
from labkit.types.errors import TaichiRuntimeError, describe
from labkit.types.span import Span


class Loss(NamedTuple):
    """Says `how` values that depend on `sources` came to be where there is no derivative.

    If a function with a custom gradient put them there, that may yet account for them. So what would be
    raised goes into its `claims`.
    """

    how: str
    sources: frozenset[Key] = frozenset()
    claims: "dict[str, Loss] | None" = None

    def message(self, kind: companions.Kind, read: Touch | None = None, target: str = "") -> str:
        problem = f"a derivative is lost{target and f' on its way to `{target}`'}: {self.how}"
        hint = f"keep the values where there is a {kind}, as with `needs_{kind}=True`, or use "
        if read is None:
            return hinted(problem, f"{hint}`float()` or `np.array()` to mean a constant")
        return describe(problem, read.span, f"{hint}`ti.stop_grad` to mean a constant")

    def refuse(self, message: str) -> None:
        if self.claims is None:
            raise TaichiRuntimeError(message)
        self.claims[message] = self


class Losses:
    """`lost` has the memory that holds values which have lost their derivative."""

    def __init__(self, kind: companions.Kind) -> None:
        self.kind = kind
        self.lost: dict[Key, Loss] = {}
        self._arrays: dict[Key, Any] = {}  # Kept alive, because their ids are keys.
        self._sparse_trees: set[Storage] = set()

    def add(self, keys: Sequence[Key], loss: Loss) -> bool:
        """Gives whether that is news. A loss that is certain replaces one that is not."""
        known = self.lost.get(keys[0])
        if known and (known.claims is None or loss.claims is not None):
            return False
        self.lost |= dict.fromkeys(keys, loss)
        return True

    def add_array(self, array: Any, loss: Loss) -> bool:
        keys = keys_of_array(array)
        self._arrays[keys[0]] = array
        return self.add(keys, loss)

    def of(self, read: Touch, given: Sequence[Any]) -> Loss | None:
        return self.lost.get(keys_of(read.key, given)[0]) if self.lost and not read.is_paired else None

    def follow(self, derivative: Derivative, given: Sequence[Any]) -> None:
        if derivative.sparse_trees or derivative.deactivations:
            trees = derivative.program.storages()
            self._sparse_trees.update(trees[position] for position in derivative.sparse_trees)
            for position, span in derivative.deactivations:
                self.deactivating(trees[position], span)
        if self.lost:
            for key in derivative.renewed:
                self.lost.pop(key, None)
        while sum(self._spread(read, write, given) for read, write in derivative.flows):
            pass

    def _spread(self, read: Touch, write: Touch, given: Sequence[Any]) -> bool:
        """Gives whether one more place has been found to hold such values."""
        loss = self.of(read, given)
        if loss and write.is_paired:
            loss.refuse(loss.message(self.kind, read, write.name))
        if write.is_paired or not (loss or read.is_paired):
            return False
        how = (
            f"{write.where} writes what depends on `{read.name}` to `{write.name}`, which has no {self.kind}"
        )
        loss = loss or Loss(how, frozenset(keys_of(read.key, given)))
        return (
            self.add_array(given[write.key], loss) if type(write.key) is int else self.add([write.key], loss)
        )

    def deactivating(self, tree: Storage, span: Span | None = None) -> None:
        if tree in self._sparse_trees:
            problem = "cannot differentiate through the deactivation of cells whose derivatives are in use"
            hint = "deactivate them before their first use, or set them to zero instead"
            raise TaichiRuntimeError(describe(problem, span, hint))
