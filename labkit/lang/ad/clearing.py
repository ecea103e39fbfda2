"""Sets all gradients, or all duals, to zero."""

from collections import defaultdict

from labkit.lang import differentiation, tracing
from labkit.lang.fields import companions
from labkit.lang.fields.field import ScalarField
from labkit.runtime import config
from labkit.runtime.memory import Storage


def clear_all_gradients() -> None:
    """Set the `grad` of every field and ndarray to zero."""
    clear("grad")


def in_use(kind: companions.Kind) -> list[ScalarField]:
    """The companions that have memory."""
    return [each for each in list(companions.in_use[kind]) if not each.is_open and each.storage.alive]


def clear(kind: companions.Kind) -> None:
    tracing.require_python_scope("clearing the gradients")
    trees: defaultdict[Storage, list[ScalarField]] = defaultdict(list)
    for companion in in_use(kind):
        trees[companion.storage].append(companion)
    with differentiation.under(None):
        for storage, members in trees.items():
            is_all = len(members) == len(members[0].tree_layout.placements) and not storage.heap
            if is_all and config.current().backend != "cuda":
                storage.announce_write().on_host(writes=True).bytes.fill(0)
            else:
                for member in members:
                    member.fill(0)
