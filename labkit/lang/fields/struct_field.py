"""Fields of structs. Each member is a field of its own, which can be placed and used alone."""

from collections.abc import Iterator, Mapping, MutableMapping
from functools import cached_property
from typing import Any

from labkit.lang.core.diagnostics import also
from labkit.lang.fields import call_sites, declaring
from labkit.lang.fields.component import DerivativeKind, with_cell_access
from labkit.lang.fields.declaring import Layout
from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.values import batched_writes, dtypes
from labkit.lang.values.struct import Struct, StructType, matched
from labkit.runtime.transfers.cells import Cells


class StructField(Field):
    def __init__(self, struct_type: StructType, members: dict[str, Any], name: str = "") -> None:
        self.struct_type, self.field_dict, self.name = struct_type, members, name
        self._scalars = tuple(scalar for member in members.values() for scalar in member.scalar_fields())
        self._derivative_fields: dict[DerivativeKind, StructField] = {}

    def scalar_fields(self) -> tuple[ScalarField, ...]:
        return self._scalars

    def named_parts(self, name: str) -> dict[str, Field]:
        parts = (member.named_parts(f"{name}.{key}") for key, member in self.field_dict.items())
        return {path: field for part in parts for path, field in part.items()}

    def derivative_field(self, kind: DerivativeKind) -> "StructField | None":
        """A field of structs with the derivatives of the members that hold floats."""
        if kind not in self._derivative_fields:
            found = {
                key: each
                for key, member in self.field_dict.items()
                if (each := member.derivative_field(kind)) is not None
            }
            types = {
                key: getattr(each, "struct_type", self.struct_type.members[key])
                for key, each in found.items()
            }
            if found:
                self._derivative_fields[kind] = StructField(
                    type(self.struct_type)(types), found, self.name and f"{self.name}.{kind}"
                )
        return self._derivative_fields.get(kind)

    @property
    def keys(self) -> list[str]:
        return list(self.field_dict)

    def get_member_field(self, key: str) -> Any:
        return self.field_dict[key]

    def __getattr__(self, name: str) -> Any:
        members = vars(self).get("field_dict", {})
        return members[name] if name in members else object.__getattribute__(self, name)  # Raises why.

    @cached_property
    def cell_access(self) -> Cells:
        """It serves only to check indices, since the members read and write themselves."""
        with_cell_access.add(self)
        return Cells(self._scalars[0].placement)

    def __getitem__(self, key: Any) -> Struct:
        """A live view: it reads and writes the field."""
        return self.struct_type.kind._of(_Cell(self.field_dict, self.checked_index(key)))

    @batched_writes.together()
    def __setitem__(self, key: Any, value: Any) -> None:
        index = self.checked_index(key)
        for name, member in matched(self.field_dict, value).items():
            self.field_dict[name][index] = member

    @batched_writes.together()
    def fill(self, val: Any) -> None:
        """A number goes into every member, and a struct into every cell."""
        values = matched(self.field_dict, val) if isinstance(val, Struct | Mapping) else {}
        for name, member in self.field_dict.items():
            member.fill(values.get(name, val))

    def to_numpy(self) -> dict[str, Any]:  # type: ignore[override]
        return {name: member.to_numpy() for name, member in self.field_dict.items()}

    @batched_writes.together()
    def from_numpy(self, arr: Mapping[str, Any]) -> None:
        for member, array in [(member, arr[name]) for name, member in self.field_dict.items()]:
            member.from_numpy(array)

    def to_cupy(self) -> dict[str, Any]:
        return {name: member.to_cupy() for name, member in self.field_dict.items()}

    @batched_writes.together()
    def from_cupy(self, arr: Mapping[str, Any]) -> None:
        for member, array in [(member, arr[name]) for name, member in self.field_dict.items()]:
            member.from_cupy(array)

    def to_torch(self, device: Any = None) -> dict[str, Any]:
        return {name: member.to_torch(device) for name, member in self.field_dict.items()}

    @batched_writes.together()
    def from_torch(self, array_dict: Mapping[str, Any]) -> None:
        for member, tensor in [(member, array_dict[name]) for name, member in self.field_dict.items()]:
            member.from_torch(tensor)

    def _paired_with(self, other: Field) -> list[tuple[Field, Field]]:
        """Pair each member with the other field's member of the same name."""
        if not isinstance(other, StructField):
            raise also(TypeError, AttributeError)(
                f"`copy_from` takes a field of structs, not `{type(other).__name__}`"
            )
        theirs = matched(self.field_dict, other.field_dict)
        return [(member, theirs[name]) for name, member in self.field_dict.items()]

    def require_copyable(self, other: Field) -> None:
        for member, source in self._paired_with(other):
            member.require_copyable(source)

    def copy_from(self, other: Field) -> None:
        self.require_copyable(other)
        with self.word_by_word():
            for member, source in self._paired_with(other):
                member.copy_from(source)

    def __repr__(self) -> str:
        placed = all(scalar.is_placed for scalar in self._scalars)
        return f"<field of {self.struct_type}, {f'shape {self.shape}' if placed else 'not placed'}>"


class _Cell(MutableMapping[str, Any]):
    """The members of one cell, as those of a `Struct`."""

    __slots__ = ("_at", "_fields")

    def __init__(self, fields: dict[str, Any], index: tuple[int, ...]) -> None:
        self._fields, self._at = fields, index

    def __len__(self) -> int:
        return len(self._fields)

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __getitem__(self, name: str) -> Any:
        return self._fields[name][self._at]

    def __setitem__(self, name: str, value: Any) -> None:
        self._fields[name][self._at] = value

    def __delitem__(self, name: str) -> None:
        raise TypeError("a member of a field cannot be deleted")


def _holds_floats(kind: Any) -> bool:
    scalar = getattr(kind, "scalar", kind)
    return dtypes.is_scalar_type(scalar) and dtypes.resolve(scalar).is_float


def declare(
    struct_type: StructType,
    shape: Any = None,
    name: str = "",
    offset: Any = None,
    needs_grad: bool = False,
    needs_dual: bool = False,
    layout: Layout = Layout.AOS,
    order: str | None = None,
) -> StructField:
    """Under `Layout.SOA` each member lies apart, with its own components together."""
    if not struct_type.members:
        raise ValueError("a field of structs needs at least one member")
    placing = {"shape": shape, "order": order, "offset": offset}
    members: dict[str, Field] = {}
    for key, kind in struct_type.members.items():
        options = {"name": name and f"{name}.{key}", **(placing if layout is Layout.SOA else {})}
        if isinstance(kind, StructType) or _holds_floats(kind):
            options |= {"needs_grad": needs_grad, "needs_dual": needs_dual}
        if isinstance(kind, StructType):
            members[key] = declare(kind, layout=layout, **options)
        else:
            members[key] = declaring.field(kind, **options)
    made = StructField(struct_type, members, name)
    if layout is not Layout.SOA:
        declaring.announce(made, layout=layout, **placing)
    call_sites.note_declaration(made, shape)
    return made
