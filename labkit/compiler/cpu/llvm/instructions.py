"""Reads the assembly and the object file of a module that has a line table of ops (see `annotations`)."""

import io
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from labkit.compiler.cpu.llvm.annotations import BasicBlock

Unit = Literal["vector", "multiply", "divide", "load", "store", "gather", "atomic"]
"""What an instruction needs, beside being issued. `vector` covers all floating-point arithmetic."""

_COMMENT = r"(?:# |// |; )"
_TASK = re.compile(r"_?task(\d+)([.\w]*):")
_BLOCK = re.compile(rf"(\.?LBB\d+_\d+:|{_COMMENT}%bb\.\d+:)(?:\s+{_COMMENT}%(\S+))?")
_LOCATION = re.compile(r"\t\.loc\t\d+ (\d+)")
_AFTER_CODE = re.compile(rf"\s+{_COMMENT}.*")
# In the syntax of x86, and then of Arm.
_UNITS: dict[Unit, re.Pattern[str]] = {
    "vector": re.compile(r"^(?!v?(?:mov|p?broadcast).*\().*%[xyz]mm|^(?!ld|st).*\b[vqsd]\d+\b"),
    "multiply": re.compile(r"^v?(?:p?mul|fn?m)|^f(?:n?mul|ml[as])"),
    "divide": re.compile(r"^\w*(?:div|sqrt)"),
    "load": re.compile(r"^(?!lea|nop|v?(?:mov|p?extr).*\)(?: \{.*)?$).*\(|^ld"),
    "store": re.compile(r"\)(?: \{.*)?$|^st"),
    "gather": re.compile(r"^vp?gather"),
    "atomic": re.compile(r"^(?:lock|cas|ld(?:add|clr|set|eor|ax))|^(?:callq?|bl) (?!_?task)"),
}


class Instruction(NamedTuple):
    """`row` is its row in the line table. `label` precedes it, if it starts a block that is jumped to."""

    text: str
    label: str
    block: BasicBlock
    op: int
    row: int

    @property
    def units(self) -> list[Unit]:
        return [unit for unit, pattern in _UNITS.items() if pattern.search(self.text)]


def read_assembly(assembly: str) -> Iterator[Instruction]:
    """The instructions of the tasks. One without a line, such as a spill, goes with the op before it."""
    block, label, op, row = None, "", 0, -1
    for line in assembly.splitlines():
        if found := _TASK.match(line):
            block, label = BasicBlock(int(found[1]), "", found[2]), found[0]
        elif "func_end" in line:
            block = None
        elif block and (found := _BLOCK.match(line)):
            # A block that LLVM has added has another name, or none.
            name = "" if "%bb.0:" in found[1] else found[2] or "added"
            block, label = block._replace(name=name), label if "%" in found[1] else found[1]
        elif found := _LOCATION.match(line):
            op, row = int(found[1]) - 1 if int(found[1]) else op, row + 1
        elif block and line[:1] == "\t" and line[1].isalpha():
            yield Instruction(" ".join(_AFTER_CODE.sub("", line).split()), label, block, op, row)
            label = ""


class LineTable(NamedTuple):
    """Row n begins `starts[n]` bytes after the first task. `code` has the bytes of all instructions."""

    starts: list[int]
    code: bytes


def read_line_table(elf: bytes) -> LineTable:
    from elftools.elf.elffile import ELFFile  # Only a profile needs it.

    file = ELFFile(io.BytesIO(elf))
    rows: list[int] = []
    if file.has_dwarf_info(strict=True):
        dwarf = file.get_dwarf_info()
        (unit,) = dwarf.iter_CUs()
        program = dwarf.line_program_for_CU(unit)
        rows = [entry.state.address for entry in program.get_entries() if entry.state] if program else []
    code = file.get_section_by_name(".text")
    return LineTable(rows, code.data() if code else b"")
