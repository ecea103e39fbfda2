"""Two annotated versions of a module whose ops are numbered: with a line table, and with block counters.

In such a module, the comment `; op N` precedes the instructions of op N.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

OP_MARK = "; op "
_TASK = re.compile(r"define internal (?:void|fastcc i1) @task(\d+)([.\w]*)\(")


class BasicBlock(NamedTuple):
    """An entry block has no name. `function` tells the real functions of a task apart."""

    task: int
    name: str
    function: str = ""


def _lines(text: str) -> Iterator[tuple[str, BasicBlock | None, int]]:
    """Each line, with its block if it is part of a task, and the number of the latest op."""
    block, op = None, 0
    for line in text.splitlines():
        if found := _TASK.match(line):
            block = BasicBlock(int(found[1]), "", found[2])
        elif line == "}":
            block = None
        elif block and line.endswith(":"):
            block = block._replace(name=line[:-1])
        elif line.startswith(OP_MARK):
            op = int(line.removeprefix(OP_MARK))
        yield line, block, op


def find_blocks(text: str) -> tuple[dict[BasicBlock, int], dict[int, int]]:
    """The number of each block, and of the block in which each op begins."""
    blocks: dict[BasicBlock, int] = {}
    starts: dict[int, int] = {}
    for line, block, op in _lines(text):
        if block:
            number = blocks.setdefault(block, len(blocks))
            if line.startswith(OP_MARK):
                starts.setdefault(op, number)
    return blocks, starts


def with_line_table(text: str) -> str:
    """Debug information in which the line of an instruction is its op's number plus one."""
    nodes = [
        '!1 = !{i32 2, !"Debug Info Version", i32 3}',
        '!2 = !DIFile(filename: "ops", directory: "")',
        "!3 = distinct !DICompileUnit(language: DW_LANG_C, file: !2, emissionKind: LineTablesOnly)",
        "!4 = !DISubroutineType(types: !{})",
    ]
    lines, scope = [], 0
    for line, block, op in _lines(text):
        if block and line.startswith("define"):
            scope = len(nodes) + 1
            nodes.append(
                f'!{scope} = distinct !DISubprogram(name: "task", file: !2, type: !4, unit: !3, '
                "spFlags: DISPFlagDefinition)"
            )
            line = f"{line.removesuffix('{')}!dbg !{scope} {{"
        elif line.startswith(OP_MARK):
            nodes.append(f"!{len(nodes) + 1} = !DILocation(line: {op + 1}, scope: !{scope})")
        elif block and line.startswith("  "):
            line = f"{line}, !dbg !{len(nodes)}"
        lines.append(line)
    return "\n".join([*lines, "!llvm.module.flags = !{!1}", "!llvm.dbg.cu = !{!3}", *nodes, ""])


def counter_lines(name: str, counter: int, amount: str) -> list[str]:
    """Instructions that add to one of this worker's counters. `FIND_COUNTERS` must precede them."""
    return [
        f"  %{name}.row = load ptr, ptr %counters",
        f"  %{name}.at = getelementptr i64, ptr %{name}.row, i64 {counter}",
        f"  %{name}.old = load i64, ptr %{name}.at",
        f"  %{name}.new = add i64 %{name}.old, {amount}",
        f"  store i64 %{name}.new, ptr %{name}.at",
    ]


FIND_COUNTERS = "  %counters = call ptr @labkit_counters(i64 %worker)"
DECLARE_COUNTERS = "declare ptr @labkit_counters(i64)"


def with_block_counters(text: str) -> str:
    """Counter n counts the runs of block n."""
    lines, counter, latest = [], -1, None
    for line, block, _ in _lines(text):
        lines.append(line)
        if block and block != latest:
            counter, latest = counter + 1, block
            lines += [FIND_COUNTERS] * (not block.name) + counter_lines(f"runs{counter}", counter, "1")
    return "\n".join([*lines, DECLARE_COUNTERS, ""])
