"""The source of a kernel or a function, kept as it was when the function was first decorated."""

import ast
import linecache
import weakref
from collections import Counter
from contextlib import suppress
from functools import cached_property
from itertools import chain, pairwise
from types import FunctionType
from typing import Any

from labkit.base.errors import TaichiCompilationError, TaichiSyntaxError
from labkit.base.nesting import extra_frames
from labkit.base.span import Span, shown_file
from labkit.lang.core.diagnostics import hinted
from labkit.lang.functions import magic_cells
from labkit.lang.functions.code_objects import first_line_in, indentation

_PARSER_MARGIN = 500  # What Python has just managed to compile is parsed again, from deeper in the stack.


class Source:
    def __init__(self, function: FunctionType) -> None:
        code = function.__code__
        self.file, self.name = code.co_filename, code.co_name
        linecache.checkcache(self.file)
        self._lines = linecache.getlines(self.file, function.__globals__) or magic_cells.lines_of(code)
        self._first_line = first_line_in(self._lines, code) if self._lines else code.co_firstlineno

    @cached_property
    def _statement(self) -> tuple[str, ast.stmt]:
        """The definition's text and tree, up to the first line indented no deeper at which it is complete.

        `inspect.getblock` would load Python's tokenizer, which adds a fifth to a small kernel's first call.
        """
        lines = self._lines[self._first_line - 1 :]
        depth = indentation(lines[0]) if lines else 0
        code = ((at, line) for at, line in enumerate(lines) if line.strip()[:1] not in ("", "#"))
        for (last, _), (_, following) in pairwise(chain(code, [(0, "")])):
            if indentation(following) <= depth:
                text = "".join(lines[: last + 1])
                with suppress(SyntaxError), extra_frames(_PARSER_MARGIN):
                    # Under a heading, an indented definition keeps its columns.
                    node = ast.parse(("if 1:\n" if depth else "\n") + text).body[0]
                    return text, node.body[0] if isinstance(node, ast.If) else node
        return "", ast.Pass()

    @property
    def text(self) -> str:
        return self._statement[0]

    @cached_property
    def definition(self) -> ast.FunctionDef:
        """The syntax tree. Its line numbers count from the definition; `span` gives those of the file."""
        if not self._lines:
            hint = (
                "define it in a file, a notebook or IPython; Python keeps none for its own prompt or `exec`"
            )
            raise TaichiCompilationError(hinted(f"cannot find the source of `{self.name}`", hint))
        node = self._statement[1]
        if not isinstance(node, ast.FunctionDef) or node.name != self.name:
            problem = (
                f"{shown_file(self.file)}:{self._first_line} does not hold the definition of `{self.name}`"
            )
            raise TaichiSyntaxError(
                hinted(problem, "write it with `def`; if the file has changed, reload it")
            )
        return node

    def span(self, node: Any) -> Span:
        """The first line of a node."""
        span: Span | None = node.__dict__.get("span")
        if span is None:
            line = node.lineno + self._first_line - 2
            text = self._lines[line - 1].rstrip()
            start, end = node.col_offset, node.end_col_offset if node.end_lineno == node.lineno else None
            if not text.isascii():
                start, end = (len(text.encode()[:at].decode(errors="ignore")) for at in (start, end))
            span = node.span = Span(self.file, line, start, end or len(text), text)
        return span

    @cached_property
    def _levels(self) -> list[list[ast.AST]]:
        """The nodes of the body, by their depth in the syntax tree."""
        levels: list[list[ast.AST]] = [[*self.definition.body]]
        while level := [child for node in levels[-1] for child in ast.iter_child_nodes(node)]:
            levels.append(level)
        return levels

    @property
    def depth(self) -> int:
        return len(self._levels)

    @cached_property
    def changing(self) -> frozenset[str]:
        """The names that may change after their first value. A callee may write to any argument."""
        stores = Counter(arg.arg for arg in ast.walk(self.definition.args) if isinstance(arg, ast.arg))
        written: list[ast.expr] = []
        for node in chain.from_iterable(self._levels):
            match node:
                case ast.Name(ctx=ast.Store()):
                    stores[node.id] += 1
                case ast.AugAssign():
                    written.append(node.target)
                case (
                    ast.Subscript(ctx=ast.Store())
                    | ast.Attribute(ctx=ast.Store())
                    | ast.Attribute(attr="fill")
                ):
                    written.append(node)
                case ast.Call():
                    written += [*node.args, *(keyword.value for keyword in node.keywords)]
        return frozenset([*(name for name, count in stores.items() if count > 1), *map(_root_name, written)])


def _root_name(node: ast.expr) -> str:
    while isinstance(node, ast.Subscript | ast.Attribute | ast.Starred):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


_by_code: dict[int, Source] = {}


def capture(function: FunctionType) -> Source:
    """Functions that one `def` makes share a source, even if its file is edited between them."""
    key = id(function.__code__)
    if key not in _by_code:
        _by_code[key] = Source(function)
        weakref.finalize(function.__code__, _by_code.pop, key, None)
    return _by_code[key]
