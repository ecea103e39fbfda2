"""Packs quantized fields into words, for `ti.BitpackedFields`, `bit_struct` and `quant_array`."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from labkit.base.errors import TaichiRuntimeError, TaichiTypeError
from labkit.base.quantized import QuantFloat, QuantType
from labkit.base.scalars import DataType
from labkit.lang.core.diagnostics import also, hinted
from labkit.lang.fields.component import Component, components_in, placed_twice
from labkit.lang.values import dtypes
from labkit.lang.values.components import describe_shape
from labkit.layouts.packing import WORD_BITS, Pack, Slot, Word, default_slots, word_of
from labkit.runtime import workspace


def storage_for(spec: Any, components: int) -> tuple[DataType, Sequence[Slot | None]]:
    """The value type, and each component's slot, of a field that is declared with this type."""
    if not isinstance(spec, QuantType):
        return dtypes.resolve(spec), [None] * components
    if not workspace.current().quantize and spec.bits > 1:
        return spec.compute, [None] * components
    return spec.compute, default_slots(spec, components)


def storage_for_each(specs: Any, shape: tuple[int, ...]) -> tuple[DataType, Sequence[Slot | None]]:
    """As `storage_for`, from a list with a type for each entry of a vector, or rows of them for a matrix."""
    table = np.array(specs, object)
    if not shape or table.shape not in (shape, shape[:1] if shape[1:] == (1,) else shape):
        raise also(TaichiRuntimeError, AssertionError)(
            f"a field of {describe_shape(shape)} cannot take a list of types with the shape {table.shape}"
        )
    computes, slots = zip(*(storage_for(spec, 1) for spec in table.flat), strict=True)
    if len(set(computes)) > 1:
        names = " and ".join(map(str, dict.fromkeys(computes)))
        raise TaichiRuntimeError(f"the entries of a field must have one compute type, not {names}")
    if len({isinstance(spec, QuantType) for spec in table.flat}) > 1:
        raise TaichiRuntimeError("either all the entries of a field are quantized, or none is")
    return computes[0], [slot for (slot,) in slots] if all(slot for (slot,) in slots) else [None] * table.size


def checked_word_bits(bits: Any) -> int:
    if bits not in WORD_BITS:
        raise TaichiRuntimeError(f"a word has 8, 16, 32 or 64 bits, not {bits!r}")
    return int(bits)


def _quantized(scalars: Sequence[Component]) -> dict[Component, QuantType]:
    """The quantized type of each field that is to be packed."""
    for position, scalar in enumerate(scalars):
        if scalar.is_placed or scalar in scalars[:position] or (scalar.slot and scalar.slot.pack.bits):
            raise placed_twice()
        if scalar.slot is None and workspace.current().quantize:
            problem = f"only fields of quantized types can be packed, not one of {scalar.dtype}"
            raise TaichiTypeError(
                hinted(problem, "use a type from `ti.types.quant`, or place it beside the word")
            )
    return {scalar: scalar.slot.type for scalar in scalars if scalar.slot}


def _require_fit(word: Word, names: Sequence[str]) -> None:
    excess = word.used_bits - word.bits
    if excess <= 0:
        return
    rows = []
    for number, (member, name) in enumerate(zip(word.members, names, strict=True)):
        if member.shared_bits and word.sharing(number)[0] == number:
            rows.append(f"{member.shared_bits:6}  shared exponent")
        cells = f"{word.cells} cells x {member.bits} bits of " * (word.cells > 1)
        rows.append(f"{word.cells * member.bits:6}  {cells}{name and name + ': '}{member.type}")
    problem = f"these fields need {word.used_bits} bits, {excess} more than the word's {word.bits}:"
    wider = [f"a word of {bits} bits, " for bits in WORD_BITS if bits >= word.used_bits]
    hint = f"use {''.join(wider[:1])}fewer bits, or {'fewer cells' if word.cells > 1 else 'a second word'}"
    raise TaichiRuntimeError(hinted("\n".join([problem, *rows]), hint))


class BitpackedFields:
    """Quantized fields that share one word in each cell. Place the fields in it, and it in a node."""

    def __init__(self, max_num_bits: int) -> None:
        self._pack = Pack(checked_word_bits(max_num_bits))
        self._scalars: list[Component] = []

    def place(self, *fields: Any, shared_exponent: bool = False) -> Self:
        """Add fields to the word. With `shared_exponent`, these floats keep one exponent, the largest."""
        if any(scalar.is_placed for scalar in self._scalars):
            problem = "this word is in a tree already"
            raise TaichiRuntimeError(hinted(problem, "place all its fields before the word itself"))
        self.add(list(components_in(fields)), shared_exponent=shared_exponent)
        return self

    def add(self, scalars: Sequence[Component], *, shared_exponent: bool) -> None:
        kinds = _quantized(scalars)
        if shared_exponent:
            _require_alike_exponents(list(kinds.values()))
        exponent = len(self._scalars) if shared_exponent else None
        slots = {scalar: scalar.slot for scalar in self._scalars if scalar.slot}
        slots |= {scalar: Slot(kind, self._pack, exponent) for scalar, kind in kinds.items()}
        if slots:
            _require_fit(word_of(list(slots.values())), [scalar.name for scalar in slots])
        for scalar, slot in slots.items():
            scalar.slot = slot
        self._scalars += scalars

    def scalar_fields(self) -> tuple[Component, ...]:
        return tuple(self._scalars)


def _require_alike_exponents(kinds: list[QuantType]) -> None:
    floats = [kind for kind in kinds if isinstance(kind, QuantFloat) and kind.digits]
    if len(floats) < len(kinds) or len({(kind.exp, kind.compute) for kind in floats}) > 1:
        problem = f"these types cannot share an exponent: {', '.join(map(str, dict.fromkeys(kinds)))}"
        hint = "use `quant.float` with one `exp` and one compute type, and at least one bit beside the sign"
        raise TaichiTypeError(hinted(problem, hint))


def pack_array(scalars: Sequence[Component], pack: Pack, cells: int) -> None:
    """Put all the cells that a `quant_array` has of a field into one word."""
    for scalar, kind in _quantized(scalars).items():
        slot = Slot(kind, pack)
        _require_fit(word_of([slot], cells), [scalar.name])
        scalar.slot = slot
