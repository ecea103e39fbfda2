"""A position in the user's source."""

from typing import NamedTuple

from labkit.base.ipython import running_shell


def shown_file(file: str) -> str:
    """A cell goes by its name in tracebacks, such as `Cell In[3]`, since its path is a temporary one.

    IPython 7 has no such names.
    """
    shell = running_shell()
    name_of = shell and getattr(shell.compile, "format_code_name", None)
    return " ".join((name_of and name_of(file)) or [file])


class Span(NamedTuple):
    """Characters `start` to `end` of one line. It keeps its text, because a notebook cell is not a file."""

    file: str
    line: int
    start: int
    end: int
    text: str

    @property
    def where(self) -> str:
        return f"{shown_file(self.file)}:{self.line}"

    def annotate(self, problem: str) -> str:
        """The problem, over the line with carets under this span."""
        indent = len(self.text) - len(self.text.lstrip())
        carets = " " * (self.start - indent) + "^" * max(self.end - self.start, 1)
        return f"{self.where}: {problem}\n    {self.text.strip()}\n    {carets}"


class Line(NamedTuple):
    """A whole line, without its indentation."""

    file: str
    number: int
    code: str

    @classmethod
    def of(cls, span: Span | None) -> "Line | None":
        return span and cls(span.file, span.line, span.text.strip())
