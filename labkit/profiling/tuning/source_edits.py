"""Finds statements and calls in the user's source, and describes edits that keep the text around them."""

import ast
import itertools
import linecache
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from labkit.base.nesting import room_for_nesting
from labkit.base.span import Span, shown_file
from labkit.lang.fields.call_sites import CallSite

Function = ast.FunctionDef | ast.AsyncFunctionDef
Argument = ast.expr | ast.keyword


class CannotEditError(Exception):
    """The source is not in a form that can be edited safely. The text completes "because ..."."""


class Edit(NamedTuple):
    """Replaces the characters of a file from `start` to `end`."""

    file: str
    start: int
    end: int
    text: str


class SourceFile:
    """A module or a notebook's cell. Its methods return edits, and change nothing."""

    @room_for_nesting()
    def __init__(self, name: str) -> None:
        self.name, self.lines = name, linecache.getlines(name)
        self.text = "".join(self.lines)
        try:
            self.tree = ast.parse(self.text)
        except SyntaxError:
            self.tree = ast.Module([], [])
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}
        self._line_starts = list(itertools.accumulate(map(len, self.lines), initial=0))

    # Finding

    @cached_property
    def ti(self) -> str:
        """What this file calls the `labkit` module."""
        for node in self.parents:
            if isinstance(node, ast.alias) and node.name in ("labkit", "taichi"):
                return node.asname or node.name
            for decorator in getattr(node, "decorator_list", ()):
                if isinstance(decorator, ast.Attribute) and decorator.attr in ("kernel", "data_oriented"):
                    return self.source(decorator.value)
        return "ti"

    def calls(self, name: str) -> list[ast.Call]:
        return [node for node in self.parents if isinstance(node, ast.Call) and last_name(node.func) == name]

    def loop_at(self, span: Span) -> ast.For:
        is_unchanged = "".join(self.lines[span.line - 1 : span.line]).rstrip() == span.text
        for node in self.parents if is_unchanged else ():
            if isinstance(node, ast.For) and node.lineno <= span.line <= (node.iter.end_lineno or 0):
                return node
        raise CannotEditError(f"{span.where} is not a `for` loop")

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """The node, and then those around it."""
        yield node
        if node in self.parents:
            yield from self.ancestors(self.parents[node])

    def statement(self, node: ast.AST) -> ast.stmt:
        return next(each for each in self.ancestors(node) if isinstance(each, ast.stmt))

    def function(self, node: ast.AST) -> Function | None:
        return next((each for each in self.ancestors(node) if isinstance(each, Function)), None)

    def block(self, statement: ast.stmt) -> list[ast.stmt]:
        """The statement with its siblings."""
        lists = (value for _, value in ast.iter_fields(self.parents[statement]) if isinstance(value, list))
        return next(each for each in lists if statement in each)

    def stands_alone(self, statement: ast.stmt) -> bool:
        """Whether no other statement shares its lines."""
        before = self.text[self._line_starts[statement.lineno - 1] : self.start(statement)]
        after = self.text[self.end(statement) : self._line_starts[statement.end_lineno or 0]]
        return not before.strip() and after.strip()[:1] in ("", "#")

    def source(self, node: Argument) -> str:
        return self.text[self.start(node) : self.end(node)]

    def start(self, node: Argument | ast.stmt) -> int:
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: Argument | ast.stmt) -> int:
        return self._offset(node.end_lineno or 0, node.end_col_offset or 0)

    def unused_names(self, stem: str) -> Iterator[str]:
        taken = set(re.findall(r"\w+", self.text))
        names = (f"{stem}_{number}" if number > 1 else stem for number in itertools.count(1))
        return (name for name in names if name not in taken)

    def _offset(self, line: int, byte: int) -> int:
        return self._line_starts[line - 1] + len(self.lines[line - 1].encode()[:byte].decode())

    # Editing

    def replace(self, node: Argument, text: str) -> Edit:
        return Edit(self.name, self.start(node), self.end(node), text)

    def wrap(self, node: ast.expr, before: str, after: str) -> list[Edit]:
        start, end = self.start(node), self.end(node)
        return [Edit(self.name, start, start, before), Edit(self.name, end, end, after)]

    def insert(self, statement: ast.stmt, lines: Iterable[str], *, after: bool) -> Edit:
        """New lines beside a statement, with its indentation."""
        start, end, indentation = self._own_lines(statement)
        at = end if after else start
        return Edit(self.name, at, at, "".join(f"{indentation}{line}\n" if line else "\n" for line in lines))

    def remove(self, statement: ast.stmt) -> Edit:
        return Edit(self.name, *self._own_lines(statement)[:2], "")

    def change_arguments(
        self, call: ast.Call, dropped: Collection[Argument] = (), keywords: Mapping[str, str | None] = {}
    ) -> list[Edit]:
        """Drops arguments, and sets keywords. A keyword whose value is None is dropped too."""
        given = {each.arg: each for each in require_plain_arguments(call).keywords}
        dropped = [*dropped, *(given[name] for name in keywords if name in given and not keywords[name])]
        arguments: list[Argument] = [*call.args, *call.keywords]
        kept = [each for each in arguments if each not in dropped]
        edits = [self.replace(given[it].value, text) for it, text in keywords.items() if it in given and text]
        # The leading arguments go with the comma after them, and the others with the comma before.
        leading = arguments.index(kept[0]) if kept else len(arguments)
        tail = self.end(arguments[-1]) if kept else self.end(call) - 1
        if leading:
            edits.append(Edit(self.name, self.start(arguments[0]), self.start(kept[0]) if kept else tail, ""))
        for before, argument in itertools.pairwise(arguments[leading:]):
            if argument in dropped:
                edits.append(Edit(self.name, self.end(before), self.end(argument), ""))
        if added := [f"{name}={text}" for name, text in keywords.items() if text and name not in given]:
            edits.append(Edit(self.name, tail, tail, ", " * bool(kept) + ", ".join(added)))
        return edits

    def _own_lines(self, statement: ast.stmt) -> tuple[int, int, str]:
        """Where the statement's first line starts and its last line ends, and its indentation."""
        start, end = (
            self._line_starts[first_line(statement) - 1],
            self._line_starts[statement.end_lineno or 0],
        )
        if not self.stands_alone(statement):
            raise CannotEditError(f"line {statement.lineno} holds several statements")
        return start, end, self.text[self._line_starts[statement.lineno - 1] : self.start(statement)]


class Sources(dict[str, SourceFile]):
    """Parses each file when it is first needed."""

    def __missing__(self, name: str) -> SourceFile:
        return self.setdefault(name, SourceFile(name))

    def call_at(self, site: CallSite, name: str) -> tuple[SourceFile, ast.Call]:
        """The call of a function or method of this name that the site made."""
        file, line, column = site.end
        for call in self[file].calls(name):
            if (call.end_lineno, call.end_col_offset) == (line, column):
                return self[file], require_plain_arguments(call)
        raise CannotEditError(f"{shown_file(file)}:{line} does not call `{name}` itself")


def last_name(node: ast.expr) -> str:
    """`c` for `a.b.c`, and for `c`."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def require_plain_arguments(call: ast.Call) -> ast.Call:
    if not all(each.arg for each in call.keywords) or any(isinstance(it, ast.Starred) for it in call.args):
        raise CannotEditError(f"the call on line {call.lineno} unpacks its arguments")
    return call


def first_line(statement: ast.stmt) -> int:
    """That of its first decorator, if it has one."""
    return min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))


def keyword_value(call: ast.Call, name: str) -> ast.expr | None:
    return next((each.value for each in call.keywords if each.arg == name), None)


@room_for_nesting()
def applied(file: SourceFile, edits: Iterable[Edit]) -> str:
    """The file's text after those of the edits that are in it. Equal edits count once."""
    pieces, at = [], 0
    for edit in sorted(dict.fromkeys(edits), key=lambda edit: (edit.start, edit.end)):
        if edit.file == file.name:
            if edit.start < at:
                raise CannotEditError("two changes overlap")
            pieces += [file.text[at : edit.start], edit.text]
            at = edit.end
    text = "".join(pieces) + file.text[at:]
    try:
        ast.parse(text)
    except SyntaxError:
        raise CannotEditError("the statement is in an unusual form") from None
    return text
