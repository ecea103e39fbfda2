"""Numbers from text and from binary data. A count is compared with what the file holds before it is used."""

import codecs
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from labkit.layouts.mesh_files.contents import Floats, Integers, MeshFileError

Result = TypeVar("Result")

UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def file_bytes(path: Path) -> bytes:
    """Mesh formats are ASCII but for names and comments, so nothing needs decoding."""
    data = path.read_bytes()
    if data.startswith(UTF_16_MARKS):
        raise MeshFileError("it is UTF-16 text; save it as UTF-8")
    return data.removeprefix(codecs.BOM_UTF8)


def unix_lines(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def uncommented(text: bytes) -> bytes:
    return re.sub(rb"#.*", b"", unix_lines(text))


def first_reading(*readings: Callable[[], Result]) -> Result:
    """The result of the first that fits the file. If none does, the error of the first, the usual one."""
    errors = []
    for reading in readings:
        try:
            return reading()
        except MeshFileError as error:
            errors.append(error)
    raise errors[0]


def quoted(text: bytes) -> str:
    return repr(text[:40].decode(errors="replace"))


def count_from(word: bytes, what: str) -> int:
    if not re.fullmatch(rb"\d{1,30}", word):
        raise MeshFileError(
            f"expected the number of {what}, but found {quoted(word)}; is the file truncated?"
        )
    return int(word)


def require(promised: int, held: int, what: str) -> None:
    if not 0 <= promised <= held:
        raise MeshFileError(
            f"the header promises {promised} {what}, but the file holds only {held}; is it truncated?"
        )


def require_exactly(promised: int, held: int, what: str) -> None:
    require(promised, held, what)
    if held > promised:
        raise MeshFileError(f"the header promises {promised} {what}, but the file holds {held}")


def parse(text: bytes, what: str) -> Floats:
    """All the words of `text`, each of which must be a number."""
    if not text or text.isspace():
        return np.empty(0)
    if not text.translate(None, b"0123456789 \t\n"):
        # Most of a mesh is indices, and NumPy parses integers much faster. Too large a one saturates.
        integers = np.fromstring(text, np.int64, sep=" ")
        if integers.max() < 2**53:
            return integers.astype(np.float64)
    try:
        # Before 2.3, NumPy only warns when it stops at a bad word.
        with warnings.catch_warnings(action="error", category=DeprecationWarning):
            return np.fromstring(text, sep=" ")
    except (ValueError, DeprecationWarning):
        number = rb"[-+]?(?:(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?\d++)?|nan|inf)"
        word = re.search(rb"(?i)(?<!\S)(?!%b(?!\S))\S+" % number, text)
        raise MeshFileError(f"{quoted(word[0] if word else text)} in the {what} is not a number") from None


def whole(values: NDArray[Any], what: str) -> Integers:
    if values.dtype.kind == "f":
        wrong = values[(values != np.floor(values)) | (np.abs(values) > 2**53)]
        if len(wrong):
            raise MeshFileError(f"{wrong[0]} in the {what} is out of range, or not a whole number")
    return values.astype(np.int64)


def spans(starts: Integers, sizes: Integers) -> Integers:
    """The ranges of `sizes` integers from `starts`, one after another."""
    return np.asarray(np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum()))


def list_length(numbers: memoryview, at: int) -> int:
    """How many numbers a list takes, with the size that it starts with."""
    size = numbers[at]
    if not 0 <= size < 2**53 or size % 1:
        raise MeshFileError(f"the size {size} of a list is out of range, or not a whole number")
    return 1 + int(size)


@dataclass(frozen=True)
class Rows:
    """Entries of numbers, which may differ in length."""

    values: NDArray[Any]
    starts: Integers
    lengths: Integers
    what: str

    @classmethod
    def of(cls, text: bytes, what: str) -> "Rows":
        """One for each line that is not blank."""
        characters = np.frombuffer(b"\n" + text + b"\n", np.uint8)
        blank = characters <= ord(" ")
        words = np.flatnonzero(blank[:-1] > blank[1:])
        bounds = np.searchsorted(words, np.flatnonzero(characters == ord("\n")))
        del characters, blank, words
        lengths = np.diff(bounds)
        return cls(parse(text, what), bounds[:-1][lengths > 0], lengths[lengths > 0], what)

    @classmethod
    def walked(
        cls, values: NDArray[Any], start: int, count: int, length: Callable[[memoryview, int], int], what: str
    ) -> "Rows":
        """`count` entries from `start` on, whatever the lines. `length` measures the one at a position."""
        numbers, bounds = values.data, [start]
        with suppress(IndexError):
            while len(bounds) <= count and (end := bounds[-1] + length(numbers, bounds[-1])) <= len(values):
                bounds.append(end)
        require(count, len(bounds) - 1, what)
        return cls(values, np.array(bounds[:-1], np.int64), np.diff(bounds), what)

    def __len__(self) -> int:
        return len(self.starts)

    def end(self, start: int) -> int:
        """Where entries end that follow one another from `start`."""
        return start + int(self.lengths.sum())

    def select(self, rows: slice | NDArray[np.bool_]) -> "Rows":
        return Rows(self.values, self.starts[rows], self.lengths[rows], self.what)

    def split(self, count: int, what: str) -> tuple["Rows", "Rows"]:
        """The `count` rows that a header promises, and the rest."""
        require(count, len(self), what)
        return Rows(self.values, self.starts[:count], self.lengths[:count], what), self.select(np.s_[count:])

    def require_length(self, needed: int | Integers) -> None:
        short = self.lengths < needed
        if short.any():
            row = np.argmax(short)
            raise MeshFileError(
                f"entry {row + 1} of the {self.what} ends after {self.lengths[row]} numbers; "
                "is the file truncated?"
            )

    def columns(self, first: int | Integers, count: int) -> Floats:
        self.require_length(first + count)
        return self.values[(self.starts + first)[:, None] + np.arange(count)]

    def counts(self, column: int | Integers) -> Integers:
        counts = whole(self.columns(column, 1)[:, 0], self.what)
        if (counts < 0).any():
            raise MeshFileError(f"the count {counts.min()} in the {self.what} is negative")
        return counts

    def lists(self, column: int | Integers) -> tuple[NDArray[Any], Integers]:
        """The items and sizes of a list in each row, whose size stands in `column`."""
        sizes = self.counts(column)
        self.require_length(column + 1 + sizes)
        return self.values[spans(self.starts + column + 1, sizes)], sizes


class Binary:
    """Takes values from the front of binary data."""

    def __init__(self, data: bytes | memoryview, position: int = 0) -> None:
        self.data, self.position = data, position

    def left(self, dtype: DTypeLike) -> int:
        return (len(self.data) - self.position) // np.dtype(dtype).itemsize

    def take(self, count: int, dtype: DTypeLike, what: str) -> NDArray[Any]:
        require(count, self.left(dtype), what)
        values = np.frombuffer(self.data, dtype, count, self.position)
        self.position += values.nbytes
        return values
