"""A position in the user's source."""

from typing import NamedTuple


class Span(NamedTuple):
    """Characters `start` to `end` of one line. It keeps its text, because a notebook cell is not a file."""

    file: str
    line: int
    start: int
    end: int
    text: str

    def annotate(self, problem: str) -> str:
        """The problem, over the line with carets under this span."""
        indent = len(self.text) - len(self.text.lstrip())
        carets = " " * (self.start - indent) + "^" * max(self.end - self.start, 1)
        return f"{self.file}:{self.line}: {problem}\n    {self.text.strip()}\n    {carets}"
