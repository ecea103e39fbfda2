"""Finds, before a statement is compiled, the jumps in it that happen under run-time control."""

import ast
from collections.abc import Iterable

from labkit.lang.frontend.frame import Frame

LOOP_JUMPS = frozenset({ast.Break, ast.Continue})


def run_time_jumps(frame: Frame, statements: Iterable[ast.stmt], controlled: bool = False) -> set[type]:
    """Which of `Break`, `Continue` and `Return` may leave these statements under run-time control."""
    found: set[type] = set()
    for node in statements:
        if isinstance(node, ast.Break | ast.Continue | ast.Return) and controlled:
            found.add(type(node))
        elif isinstance(node, ast.If):
            is_run_time = controlled or not frame.is_static_call(node.test)
            found |= run_time_jumps(frame, node.body + node.orelse, is_run_time)
        elif isinstance(node, ast.For | ast.While):
            is_unrolled = isinstance(node, ast.For) and frame.is_static_call(node.iter)
            inner = run_time_jumps(frame, node.body, controlled or not is_unrolled)
            if is_unrolled and inner & LOOP_JUMPS:
                inner = run_time_jumps(frame, node.body, True)
            found |= inner - LOOP_JUMPS
    return found
