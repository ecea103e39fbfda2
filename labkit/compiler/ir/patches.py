"""What the front end tells the passes about the patches of a mesh-for.

A slot is an element's position when the elements of its kind are listed patch by patch.
"""

from typing import NamedTuple

from labkit.compiler.ir.places import TablePlace


class Neighbourhood(NamedTuple):
    """What a patch reaches through one relation: the elements that it owns, and then its halo.

    The loop reads `targets` only in the row of its own element, and other rows through another place.
    `local` has the same entries as positions in the neighbourhood, and its axes in reverse. `owned` and
    `halo_starts` say where each patch starts among the slots and in `halo`. `ids` gives a slot's id.
    `incoming` lists the positions in `halo` by the patch that owns the element there.
    """

    targets: TablePlace
    ids: TablePlace
    owned: TablePlace
    local: TablePlace
    halo: TablePlace
    halo_starts: TablePlace
    incoming: TablePlace
    incoming_starts: TablePlace


class Patches(NamedTuple):
    """Patch `p` has the loop's slots from `starts[p]` to `starts[p + 1]`, and at most `largest`."""

    starts: TablePlace
    largest: int
    neighbourhoods: tuple[Neighbourhood, ...]
