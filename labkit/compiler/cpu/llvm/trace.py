"""LLVM instructions for `Trace` and `Tally`.

Each lane writes one 64-bit record: `ZERO_OFFSET` plus the offset in elements in the low `OFFSET_BITS`,
and the site above it. A lane that makes no access writes `IDLE_RECORD`. The record of the first lane
also has the bit `FIRST_LANE`.

`labkit_trace_cursor(worker)` gives the address of two pointers: to the next record, and to the point
from which `labkit_trace_full(worker)` must be called to make room.
"""

from labkit.base.scalars import i64
from labkit.compiler.cpu.llvm.annotations import DECLARE_COUNTERS, FIND_COUNTERS, counter_lines
from labkit.compiler.cpu.llvm.arith import Arithmetic
from labkit.compiler.cpu.llvm.text import FunctionText, Reg
from labkit.compiler.ir.ops import Op

OFFSET_BITS = 44
ZERO_OFFSET = 1 << OFFSET_BITS - 1  # An array with a negative stride has negative offsets.
FIRST_LANE = 1 << 63
IDLE_RECORD = FIRST_LANE - 1

_CURSOR = Reg("ptr", "%cursor")
_FIND_CURSOR = f"  {_CURSOR.name} = call ptr @labkit_trace_cursor(i64 %worker)"


def append_records(text: FunctionText, site: int, offset: Op, offsets: Reg, guard: Reg | None) -> Reg:
    """Gives whether room must be made."""
    lanes, words = offset.lanes, Arithmetic(text, i64, offset.lanes)
    if _FIND_CURSOR not in text.entry:
        text.declarations["labkit_trace_cursor"] = "declare ptr @labkit_trace_cursor(i64)"
        text.entry.append(_FIND_CURSOR)
    wide = Arithmetic(text, offset.dtype, lanes).convert(offsets, i64)
    records = text.binary("add", wide, words.const((site << OFFSET_BITS) + ZERO_OFFSET))
    if guard:
        records = text.select(guard, records, words.const(IDLE_RECORD))
    marks = ", ".join(text.literal(FIRST_LANE * (lane == 0), i64, 1) for lane in range(lanes))
    first = Reg(records.type, f"<{marks}>") if lanes > 1 else words.const(FIRST_LANE)
    at = text.let("ptr", f"load ptr, {_CURSOR}")
    text.do(f"store {text.binary('or', records, first)}, {at}, align 8")
    following = text.let("ptr", f"getelementptr i64, {at}, i64 {lanes}")
    text.do(f"store {following}, {_CURSOR}")
    limit = text.let("ptr", f"load ptr, {text.let('ptr', f'getelementptr ptr, {_CURSOR}, i64 1')}")
    return text.let("i1", f"icmp uge {following}, {limit.name}")


def add_to_tally(text: FunctionText, site: int, lanes: int, mask: Reg | None) -> None:
    """Counter `2 * site` counts the active lanes, and the next one all lanes."""
    if FIND_COUNTERS not in text.entry:
        text.declarations["labkit_counters"] = DECLARE_COUNTERS
        text.entry.append(FIND_COUNTERS)
    active = text.const(lanes, i64)
    if mask and mask.type == "i1":
        active = text.select(mask, active, text.const(0, i64))
    elif mask:
        bits = text.convert("zext", text.convert("bitcast", mask, f"i{lanes}"), "i64")
        active = text.call("i64", "llvm.ctpop.i64", bits)
    text.lines += counter_lines(text.fresh("active"), 2 * site, active.name)
    text.lines += counter_lines(text.fresh("lanes"), 2 * site + 1, str(lanes))
