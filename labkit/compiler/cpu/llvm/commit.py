"""LLVM instructions for `Commit`, which backs a sparse tree's heap with memory on Windows.

The tree's header counts the units that are known to be committed, so that most allocations make no system
call. Each thread commits all from that count to its own need, so two that race only do some pages twice.
"""

from labkit.base.scalars import i64
from labkit.base.virtual_memory import MEM_COMMIT, PAGE_READWRITE
from labkit.compiler.cpu.llvm.text import FunctionText, Reg
from labkit.compiler.ir.places import HEADER_BYTES, PADDING_BYTES
from labkit.layouts.heap import UNIT_BYTES, Heap

_STEP_UNITS = (1 << 20) // UNIT_BYTES

_DEFINITIONS = f"""
declare ptr @VirtualAlloc(ptr, i64, i32, i32)

define internal i1 @commit_range(ptr %tree, i64 %origin, i64 %scale, i64 %from, i64 %to) {{
  %skipped = mul i64 %from, %scale
  %offset = add i64 %origin, %skipped
  %address = getelementptr i8, ptr %tree, i64 %offset
  %count = sub i64 %to, %from
  %bytes = mul i64 %count, %scale
  %padded = add i64 %bytes, {PADDING_BYTES}
  %pages = call ptr @VirtualAlloc(ptr %address, i64 %padded, i32 {MEM_COMMIT}, i32 {PAGE_READWRITE})
  %done = icmp ne ptr %pages, null
  ret i1 %done
}}

define internal i1 @commit_heap(ptr %tree, i64 %blocks, i64 %marks, i64 %room, i64 %units) {{
  %header = getelementptr i8, ptr %tree, i64 -{PADDING_BYTES + HEADER_BYTES}
  %known = load atomic i64, ptr %header acquire, align 8
  %is_covered = icmp ule i64 %units, %known
  br i1 %is_covered, label %enough, label %grow
grow:
  %ahead = add i64 %units, {_STEP_UNITS}
  %fits = icmp ult i64 %ahead, %room
  %goal = select i1 %fits, i64 %ahead, i64 %room
  %has_blocks = call i1 @commit_range(ptr %tree, i64 %blocks, i64 {UNIT_BYTES}, i64 %known, i64 %goal)
  %has_marks = call i1 @commit_range(ptr %tree, i64 %marks, i64 1, i64 %known, i64 %goal)
  %has_both = and i1 %has_blocks, %has_marks
  br i1 %has_both, label %note, label %refused
note:
  atomicrmw umax ptr %header, i64 %goal release
  br label %enough
enough:
  ret i1 true
refused:
  ret i1 false
}}"""


def commit_heap(text: FunctionText, heap: Heap, tree: Reg, units: Reg) -> Reg:
    if not text.target.is_windows:
        return Reg("i1", "true")
    text.declarations["commit_heap"] = _DEFINITIONS
    sizes = (heap.start * UNIT_BYTES, heap.end * UNIT_BYTES, heap.end - heap.start)
    args = [tree, *(text.const(size, i64) for size in sizes), text.convert("zext", units, "i64")]
    return text.let("i1", f"call i1 @commit_heap({', '.join(map(str, args))})")
