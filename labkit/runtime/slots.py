"""Values in 8-byte slots, as generated code lays out a launch's frame and the records of its log."""

import struct
from collections.abc import Sequence
from typing import Any

from labkit.base.scalars import DataType, Number
from labkit.compiler.cpu.llvm.module import slot_type
from labkit.compiler.ir.messages import Site
from labkit.compiler.ir.ops import Slot


def slot_format(types: Sequence[DataType]) -> str:
    """The `struct` format of one slot for each type."""
    return "".join({"f64": "d", "i64": "q", "u64": "Q"}[slot_type(dtype).name] for dtype in types)


def record_format(site: Site) -> struct.Struct:
    """The layout of a record from this print or check: the site's number, and the values in its message."""
    return struct.Struct("q" + slot_format([part.dtype for part in site.message if isinstance(part, Slot)]))


def read_record(sites: Sequence[Site], log: Any, offset: int = 0) -> tuple[Site, tuple[Number, ...]]:
    """The site and the values of the record at a byte offset in a buffer."""
    site = sites[struct.unpack_from("q", log, offset)[0]]
    return site, record_format(site).unpack_from(log, offset)[1:]
