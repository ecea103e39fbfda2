"""The lines and names of a C function. Nothing that the user wrote can become code here."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from labkit.base.span import Span


def identifier(name: str) -> str:
    """The ASCII letters and digits of a name, with single underscores between them."""
    cleaned = "_".join(re.findall(r"[A-Za-z0-9]+", name))[:60].rstrip("_")
    return cleaned if cleaned[:1].isalpha() else f"v{cleaned}"


def _printable(text: str) -> str:
    """The text without anything that could end a comment or a string, or continue the line."""
    return re.sub(r"[^ -~]|\?(?=\?)", "_", text).replace("\\", "/").replace('"', "'")


def without_repeated_directives(source: str) -> str:
    """The source for display, without the `#line` that the compiler needs before each statement."""
    return re.sub(r"(?m)^#line \d+\n", "", source)


class FunctionText:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.span: Span | None = None
        self._depth = 1
        self._shown: tuple[str, int] | None = None
        self._names: set[str] = set()
        self._counts: dict[str, int] = {}

    def sibling(self) -> "FunctionText":
        """The text of another function, in which no name means something else than here."""
        other = FunctionText()
        other.span, other._names, other._counts = self.span, self._names, self._counts
        return other

    def fresh(self, stem: str, ending: str = "") -> str:
        name = stem + ending
        while name in self._names:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}{self._counts[stem]}{ending}"
        self._names.add(name)
        return name

    def users_name(self, name: str) -> str:
        """A C name for a user's name. It ends in an underscore, as no keyword, macro or name of ours does."""
        return self.fresh(identifier(name), "_")

    def line(self, code: str) -> None:
        if span := self.span:
            directive = f"#line {max(span.line, 1)}"
            if self._shown != (span.file, span.line):
                if self._shown is None or self._shown[0] != span.file:
                    directive += f' "{_printable(span.file)}"'
                directive += f"  // {_printable(span.text.strip())}".rstrip()
                self._shown = span.file, span.line
            self.lines.append(directive)
        self.unplaced(code)

    def unplaced(self, code: str) -> None:
        """A line that gives no instructions."""
        self.lines.append("    " * self._depth + code)

    @contextmanager
    def braces(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.unplaced("}")

    def otherwise(self) -> None:
        """Go on with the other side of the `if` whose braces are open."""
        self.lines.append("    " * (self._depth - 1) + "} else {")
