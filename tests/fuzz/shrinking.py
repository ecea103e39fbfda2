"""Cuts a failing program down to the statements that its fault needs."""

from tests.fuzz.comparison import faults


def _indent(line):
    return len(line) - len(line.lstrip())


def shrunk(source, seed, reference, way, fault):
    def still_fails(lines):
        found = faults("\n".join([*lines, ""]), seed, dict.fromkeys([reference, way]), aarch64=seed % 3 == 0)
        return any(each is way and text.split(":")[0] == fault.split(":")[0] for each, text in found)

    lines = source.splitlines()
    first = next(at for at, line in enumerate(lines) if line.startswith("totals ="))
    for at in range(len(lines) - 1, first, -1):
        end = at + 1
        while end < len(lines) and (
            _indent(lines[end]) > _indent(lines[at]) or lines[end - 1].startswith("@")
        ):
            end += 1
        is_alone = lines[at - 1].endswith(":") and (
            end == len(lines) or _indent(lines[end]) < _indent(lines[at])
        )
        shorter = [*lines[:at], *[" " * _indent(lines[at]) + "pass"] * is_alone, *lines[end:]]
        if still_fails(shorter):
            lines = shorter
    return "\n".join(lines)
