"""Changes to the user's source, shown as text to paste or as a unified diff."""

import difflib
import io
import os
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from labkit.base.span import shown_file
from labkit.profiling.tuning.source_edits import Edit, SourceFile, Sources, applied

_NO_NEWLINE = "\n\\ No newline at end of file\n"


class Hunk(NamedTuple):
    """`lines` replace the lines from `start` up to `stop`, which count from 0."""

    start: int
    stop: int
    lines: tuple[str, ...]
    heading: str


class FilePatch(NamedTuple):
    """`name` is the path of a file, or the name of a notebook's cell. `lines` have the file's own endings."""

    name: str
    is_on_disk: bool
    lines: tuple[str, ...]
    hunks: tuple[Hunk, ...]

    def patched(self) -> list[str]:
        lines = list(self.lines)
        ending = "\r\n" if lines[0].endswith("\r\n") else "\n"
        for start, stop, new, _ in reversed(self.hunks):
            lines[start:stop] = (line.removesuffix("\n") + ending for line in new)
        return [line if line.endswith("\n") else line + ending for line in lines[:-1]] + lines[-1:]


@dataclass(frozen=True)
class Patch:
    """`notes` describe the changes that are left to the user. Each starts with a comment."""

    files: tuple[FilePatch, ...] = ()
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, sources: Sources, edits: Sequence[Edit], notes: Sequence[str], home: str) -> "Patch":
        """The headings name every file except `home`, which is the cell that the user has just run."""
        files = (
            _file_patch(sources[name], edits, name != home) for name in dict.fromkeys(it.file for it in edits)
        )
        return cls(tuple(each for each in files if each.hunks), tuple(notes))

    def __bool__(self) -> bool:
        return bool(self.files or self.notes)

    @property
    def code(self) -> str:
        """A paragraph for each change, under a comment that says where it goes."""
        hunks = (f"{it.heading}\n{''.join(it.lines)}".rstrip() for file in self.files for it in file.hunks)
        return "\n\n".join([*hunks, *self.notes])

    @property
    def folder(self) -> str:
        """Where `diff` applies: the current folder if it holds all the files, or else their common one."""
        folders = [os.path.dirname(file.name) for file in self.files if file.is_on_disk]
        here = os.path.realpath(os.getcwd())
        return here if all(Path(it).is_relative_to(here) for it in folders) else os.path.commonpath(folders)

    @property
    def diff(self) -> str:
        """For `patch -p1` or `git apply`, which skip the notes at its top."""
        lines = [f"# {line.removeprefix('# ')}\n" for note in self.notes for line in note.splitlines()]
        for file in self.files:
            name = (
                os.path.relpath(file.name, self.folder).replace(os.sep, "/") if file.is_on_disk else file.name
            )
            tab = "\t" * (" " in name)  # It tells `patch` where the name ends.
            lines += difflib.unified_diff(file.lines, file.patched(), f"a/{name}{tab}", f"b/{name}{tab}")
        return "".join(line if line.endswith("\n") else line + _NO_NEWLINE for line in lines)


def _file_patch(file: SourceFile, edits: Sequence[Edit], is_named: bool) -> FilePatch:
    is_on_disk = os.path.isfile(file.name) and shown_file(file.name) == file.name
    name = os.path.realpath(file.name) if is_on_disk else shown_file(file.name)
    hunks = _hunks(file, io.StringIO(applied(file, edits)).readlines(), os.path.basename(name) * is_named)
    return FilePatch(name, is_on_disk, tuple(_as_stored(file) if is_on_disk else file.lines), tuple(hunks))


def _hunks(file: SourceFile, after: list[str], name: str) -> Iterator[Hunk]:
    matcher = difflib.SequenceMatcher(None, file.lines, after, autojunk=False)
    for kind, start, stop, first, last in matcher.get_opcodes():
        if kind == "equal":
            continue
        lines = f"line {stop}" if stop == start + 1 else f"lines {start + 1} to {stop}"
        if kind != "insert":
            where = f"in place of {lines}:" if kind == "replace" else f"remove {lines}."
        elif start < len(file.lines) and file.lines[start].strip():
            where = f"just above line {start + 1}, `{file.lines[start].strip()}`"
        else:
            where = f"just below line {start}:"
        shown = after[first] if last > first else ""
        heading = f"In {name}, {where}" if name else where[0].upper() + where[1:]
        yield Hunk(
            start,
            stop,
            tuple(after[first:last]),
            shown[: len(shown) - len(shown.lstrip(" \t"))] + f"# {heading}",
        )


def _as_stored(file: SourceFile) -> list[str]:
    """The lines with the endings and the byte order mark that they have on disk."""
    with open(file.name, "rb") as stored:
        encoding = tokenize.detect_encoding(stored.readline)[0].removesuffix("-sig")
    with open(file.name, encoding=encoding, newline="") as text:
        lines = text.readlines()
    return lines if len(lines) == len(file.lines) else file.lines
