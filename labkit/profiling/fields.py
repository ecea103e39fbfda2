"""Names the fields of a run, and finds the trees that hold them."""

from collections.abc import Iterable, Mapping

from labkit.base.errors import TaichiRuntimeError
from labkit.lang.fields.field import Field
from labkit.profiling.sandbox.pages import occupied_bytes
from labkit.runtime.storage.memory import Storage


def storages_of(field: Field) -> set[Storage]:
    """The trees that hold the field. Empty if it was never placed, or is destroyed."""
    try:
        storages = {scalar.storage for scalar in field.scalar_fields()}
    except TaichiRuntimeError:
        return set()
    return storages if all(storage.alive for storage in storages) else set()


def memory_bytes(*fields: Field) -> int:
    """What the trees that hold these fields occupy, with their padding and any other field in them."""
    return sum(map(occupied_bytes, set().union(*map(storages_of, fields))))


def is_nameless(name: str) -> bool:
    """Whether `name_fields` made this name up."""
    return name.startswith("field ")


def name_fields(named: Mapping[str, Field], created: Iterable[Field]) -> dict[str, Field]:
    """All the usable fields. One that no name leads to is numbered."""
    known = {id(scalar) for field in named.values() for scalar in field.scalar_fields()}
    parts = dict.fromkeys(part for field in created for part in field.named_parts("").values())
    nameless = [field for field in parts if not known.issuperset(map(id, field.scalar_fields()))]
    every = {**named, **{f"field {number}": field for number, field in enumerate(nameless, 1)}}
    return {name: field for name, field in every.items() if storages_of(field)}
