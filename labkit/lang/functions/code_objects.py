"""Questions about Python's code objects."""

from collections.abc import Iterator
from contextlib import suppress
from types import CodeType


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of every function, class and comprehension in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def first_line_in(lines: list[str], code: CodeType) -> int:
    """The line of a file at which the definition of some code starts.

    `%autoreload` compiles a changed function apart from its file, so the line numbers of the functions that
    are defined inside it are wrong. Those are found by their qualified names.
    """
    if "<locals>" not in code.co_qualname or _path_at(lines, code.co_firstlineno) == _path(code):
        return code.co_firstlineno
    found = []
    with suppress(SyntaxError, ValueError):
        whole = compile("".join(lines), code.co_filename, "exec", dont_inherit=True)
        found = [each.co_firstlineno for each in nested_code(whole) if _is_same_definition(code, each)]
    return found[0] if len(found) == 1 else code.co_firstlineno


def _path(code: CodeType) -> list[str]:
    return code.co_qualname.replace(".<locals>", "").split(".")


def _is_same_definition(code: CodeType, other: CodeType) -> bool:
    path, others = _path(code), _path(other)
    if path[0] == "__autoreload_class__":  # It stands for the classes around a reloaded method.
        path, others = path[1:], others[1:][1 - len(path) :]
    return (path, code.co_names, code.co_varnames) == (others, other.co_names, other.co_varnames)


def _path_at(lines: list[str], first_line: int) -> list[str]:
    """The qualified name of the definition that starts at a line, going by indentation."""
    before, after = lines[: first_line - 1], lines[first_line - 1 :]
    previous, first = ("".join(line).lstrip() for line in (before[-1:], after[:1]))
    if previous.startswith("@") or not first.startswith(("@", "def ")):
        return []
    heading = next(filter(_defined_name, after), "")
    names, depth = [_defined_name(heading)], indentation(heading)
    for line in reversed(before):
        if not depth:
            break
        if indentation(line) < depth and line.strip()[:1] not in ("", "#", ")"):
            depth = indentation(line)
            names += filter(None, [_defined_name(line)])
    return names[::-1]


def _defined_name(line: str) -> str:
    keyword, _, rest = line.strip().removeprefix("async ").partition(" ")
    return rest.partition("(")[0].strip(" :") if keyword in ("def", "class") else ""


def indentation(line: str) -> int:
    return len(line) - len(line.lstrip())
