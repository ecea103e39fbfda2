"""A mesh and its four sets of elements, as Python sees them."""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import counted, hinted
from labkit.lang.fields.declaring import Layout
from labkit.lang.fields.field import Field
from labkit.lang.fields.numbering import Numbering
from labkit.lang.meshes.attributes import make_attributes
from labkit.lang.meshes.tables import MeshTables
from labkit.lang.values import batched_writes
from labkit.layouts.meshes.patches import MeshPatches
from labkit.layouts.meshes.topology import CELLS, KINDS, RELATIONS, Indices, Relation

_RESERVED = ("id", *KINDS)


class MeshState:
    """What the sets of one mesh share. `attributes` has keys such as "verts.pos"."""

    def __init__(self, patches: MeshPatches) -> None:
        self.topology, self.tables = patches.topology, MeshTables(patches)
        self.attributes: dict[str, Field] = {}

    def require(self, *kinds: int) -> None:
        if max(kinds) > self.topology.top:
            raise ValueError(hinted("a mesh of triangles has no cells", "its triangles are its `faces`"))

    def attributes_of(self, kind: int) -> dict[str, Field]:
        pairs = ((key.partition("."), field) for key, field in self.attributes.items())
        return {name: field for (owner, _, name), field in pairs if owner == KINDS[kind]}

    def attribute(self, kind: int, name: str) -> Field:
        found = self.attributes.get(f"{KINDS[kind]}.{name}")
        if found is None:
            placed = ", ".join(f"`{each}`" for each in self.attributes_of(kind))
            hint = f"they have {placed}" if placed else f'add it with `place({{"{name}": ti.f32}})`'
            raise AttributeError(hinted(f"the {KINDS[kind]} of this mesh have no attribute `{name}`", hint))
        return found

    def __reduce__(self) -> NoReturn:
        raise TypeError(hinted("a mesh cannot be pickled or deep-copied", "make another with `ti.Patcher`"))


class ElementSet:
    """The vertices, edges, faces or cells of a mesh. Its attributes are fields, indexed by id."""

    __slots__ = ("__weakref__", "_kind", "_state")

    def __init__(self, state: MeshState, kind: int) -> None:
        self._state, self._kind = state, kind

    def place(
        self,
        members: Mapping[str, Any],
        reorder: bool = False,
        needs_grad: bool = False,
        layout: Layout = Layout.SOA,
        needs_dual: bool = False,
    ) -> None:
        """Give each element these attributes, of zeros. One that exists is replaced.

        With `reorder` they are stored patch by patch. Under `ti.Layout.AOS` they are interleaved.
        """
        tracing.require_python_scope("`place`")
        self._state.require(self._kind)
        if not isinstance(members, Mapping) or not members:
            raise TypeError(f'`place` takes names and types, as in {{"mass": ti.f32}}, not {members!r}')
        for name in members:
            if not (isinstance(name, str) and name.isidentifier()) or name.startswith("_"):
                raise ValueError(f"the name of an attribute is an identifier with no leading _, not {name!r}")
            if name in _RESERVED or hasattr(ElementSet, name):
                raise ValueError(f"`{name}` has a meaning on a mesh already, so it cannot name an attribute")
        kind, numbering = KINDS[self._kind], self._numbering() if reorder else None
        made = make_attributes(
            kind, members, len(self), numbering, needs_grad=needs_grad, needs_dual=needs_dual, layout=layout
        )
        self._state.attributes.update(made)

    @property
    def keys(self) -> list[str]:
        return list(self._state.attributes_of(self._kind))

    def get_member_field(self, key: str) -> Field:
        return self._state.attribute(self._kind, key)

    def to_numpy(self) -> dict[str, Any]:
        return {name: field.to_numpy() for name, field in self._state.attributes_of(self._kind).items()}

    @batched_writes.together()
    def from_numpy(self, arrays: Mapping[str, Any]) -> None:
        """Set the attributes that `arrays` names."""
        if not isinstance(arrays, Mapping):
            raise TypeError(f"`from_numpy` takes a dict of arrays here, not `{type(arrays).__name__}`")
        for field, array in [(self.get_member_field(name), array) for name, array in arrays.items()]:
            field.from_numpy(array)

    def get_patches_as_numpy(self) -> Indices:
        """The patch that owns each element."""
        return self._numbering().order.owners.copy()

    def _numbering(self) -> Numbering:
        self._state.require(self._kind)
        return self._state.tables.numbering(self._kind)

    def __len__(self) -> int:
        return self._state.topology.count(self._kind)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._state.attribute(self._kind, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            hint = "add an attribute with `place`, and set its values with `fill` or `from_numpy`"
            raise AttributeError(hinted(f"`{KINDS[self._kind]}.{name}` cannot be assigned", hint))
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._state.attributes_of(self._kind)]

    def __iter__(self) -> Iterator[NoReturn]:
        hint = "loop over them with a plain `for` in a kernel, or use an attribute's `to_numpy()`"
        raise TypeError(hinted(f"Python cannot loop over the {KINDS[self._kind]} of a mesh", hint))

    def __repr__(self) -> str:
        names = ", ".join(self._state.attributes_of(self._kind))
        return f"<{len(self)} {KINDS[self._kind]}{f' with {names}' if names else ''}>"


class Mesh:
    """Triangles or tetrahedra, divided into patches. `ti.Patcher` makes one."""

    def __init__(self, points: NDArray[np.floating], patches: MeshPatches) -> None:
        self._points, self._patches, self._state = points, patches, MeshState(patches)
        self.verts, self.edges, self.faces, self.cells = (ElementSet(self._state, kind) for kind in range(4))

    @property
    def patch_size(self) -> int:
        """The most triangles or tetrahedra that a patch has."""
        return self._patches.size

    @property
    def patch_count(self) -> int:
        return self._patches.count

    def get_position_as_numpy(self) -> NDArray[np.floating]:
        """A copy of the points that the mesh was made from."""
        return self._points.copy()

    def get_relation_as_numpy(self, name: str) -> Indices | tuple[Indices, Indices]:
        """The ids of each element's neighbours, as rows of one array if all have equally many.

        Otherwise `(starts, ids)`, in which those of element `i` are `ids[starts[i] : starts[i + 1]]`.
        """
        found: Relation = self._state.topology.relation(*self._kinds(name))
        return found.targets.copy() if found.starts is None else (found.starts.copy(), found.targets.copy())

    def get_halo_as_numpy(self, relation: str) -> tuple[Indices, Indices]:
        """`(starts, ids)` of the elements that each patch reaches through a relation, and does not own."""
        source, target = self._kinds(relation)
        halo = self._patches.halo(source, target)
        return halo.starts, self._patches.order(target).ids[halo.slots]

    def prepare(self, relation: str) -> None:
        """Build a relation and its halos now, and not when a kernel first needs them."""
        _ = self._state.tables.relation(*self._kinds(relation)).halo

    def _kinds(self, relation: str) -> tuple[int, int]:
        kinds = kinds_of(relation)
        self._state.require(*kinds)
        return kinds

    def __repr__(self) -> str:
        top = self._state.topology.top
        elements = ("tetrahedron", "tetrahedra") if top == CELLS else ("triangle",)
        return (
            f"<mesh of {counted(len(self.verts), 'vertex', 'vertices')} and "
            f"{counted(self._state.topology.count(top), *elements)}, "
            f"in {counted(self.patch_count, 'patch', 'patches')}>"
        )


def kinds_of(relation: Any) -> tuple[int, int]:
    if not isinstance(relation, str) or relation.upper() not in RELATIONS:
        problem = f"{relation!r} is not a relation"
        raise ValueError(hinted(problem, 'write two of V, E, F and C: "CV" gives the vertices of each cell'))
    return RELATIONS[relation.upper()]


def attributes_within(value: Mesh | ElementSet) -> tuple[dict[str, Field], dict[str, Field]]:
    """The table of attributes that `place` changes, and the fields by their paths from `value`."""
    state = value._state
    return state.attributes, state.attributes if isinstance(value, Mesh) else state.attributes_of(value._kind)
