"""Parses the values of the knobs that choose how loops run."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from labkit.base.span import Span
from labkit.compiler.ir import ops
from labkit.compiler.ir.loop_plan import VALUES, LoopOverride, LoopPlan, checked_choice
from labkit.runtime.program import Program

CHOICES = (*(name for name in VALUES if name != "threads"), "bls")
"""What can be chosen for one loop. Each is a keyword of `ti.loop_config`."""

_SWITCH = {"on": True, "off": False, "True": True, "False": False}


def parse_choice(choice: str, value: Any) -> Any:
    """A value for one of the `CHOICES`, as `ti.loop_config` takes it. None leaves the choice open."""
    if choice == "bls":
        if value not in ("off", "on", "auto"):
            raise ValueError(f"must be off, on or auto, not {value!r}")
        return None if value == "on" else value
    if isinstance(value, str):
        sizes = value.strip("()").replace(",", "x").split("x")
        if value == "auto":
            return None
        if all(size.strip().isdecimal() for size in sizes):
            value = int(sizes[0]) if len(sizes) == 1 else tuple(map(int, sizes))
        elif choice == "privatize":
            value = _SWITCH.get(value, value)
    if value is None:
        return None
    try:
        return plain_choice(checked_choice(choice, value))
    except ValueError as error:
        raise ValueError(str(error).replace("must be", "must be auto, or", 1)) from None


def plain_choice(value: Any) -> Any:
    """A plan holds `tile=8` as `(8,)`."""
    return value[0] if isinstance(value, tuple) and len(value) == 1 else value


def show_choice(value: Any) -> str:
    return "auto" if value is None else "x".join(map(str, value)) if isinstance(value, tuple) else str(value)


def choices_of(override: LoopOverride) -> dict[str, Any]:
    """As keywords of `ti.loop_config`."""
    choices = {name: plain_choice(value) for name, value in override.plan.choices().items()}
    return choices | ({"bls": override.bls} if override.bls else {})


def parse_loops(value: Any) -> tuple[LoopOverride, ...]:
    """Takes text such as `12=tile:32+lanes:8; sim.py:30=bls:auto`, or a mapping from loops to keywords."""
    if value is None or value == "auto":
        return ()
    entries = value.items() if isinstance(value, Mapping) else map(_split_entry, str(value).split(";"))
    overrides = sorted((_override(str(loop), choices) for loop, choices in entries), key=lambda it: it[:2])
    if len({each[:2] for each in overrides}) < len(overrides):
        raise ValueError(f"{value!r} names a loop twice; join its choices with +")
    return tuple(filter(choices_of, overrides))


def show_loops(overrides: Iterable[LoopOverride]) -> str | None:
    """The inverse of `parse_loops`."""
    entries = (
        f"{each.where}="
        + "+".join(f"{name}:{show_choice(value)}" for name, value in choices_of(each).items())
        for each in overrides
    )
    return "; ".join(entries) or None


def parallel_loops(program: Program) -> list[tuple[Span, ops.Parallel]]:
    """The loops of a kernel that take a plan."""
    loops = (op for op in program.kernel.body.walk() if isinstance(op, ops.Parallel))
    return [(loop.span, loop) for loop in loops if loop.span and not loop.is_serial]


def check_loops(overrides: Iterable[LoopOverride], programs: Iterable[Program]) -> None:
    """Raises a one-line `ValueError` if an override names no loop of these kernels."""
    for override in overrides:
        spans = [span for program in programs for span, _ in parallel_loops(program)]
        if not any(map(override.applies_to, spans)):
            listed = ", ".join(name_loops(spans).values()) or "none"
            raise ValueError(f"loops: {override.where} is no parallel loop of the step. Those are: {listed}")


def name_loops(loops: Iterable[Span]) -> dict[Span, str]:
    """The shortest name that tells each loop from the others. It includes the file, if that is on disk."""
    places = {(span.file, span.line): span for span in loops}

    def name(span: Span) -> str:
        files = ["", os.path.basename(span.file)][os.path.isfile(span.file) :]
        overrides = (LoopOverride(file, span.line) for file in files)
        unique = (each for each in overrides if sum(map(each.applies_to, places.values())) == 1)
        return next(unique, LoopOverride(span.file, span.line)).where

    return {span: name(span) for span in places.values()}


def _split_entry(entry: str) -> tuple[str, dict[str, str]]:
    loop, _, choices = entry.rpartition("=")
    return loop, {
        name.strip(): value for name, _, value in (it.strip().partition(":") for it in choices.split("+"))
    }


def _override(loop: str, choices: Any) -> LoopOverride:
    file, _, line = loop.strip().rpartition(":")
    if not line.isdecimal() or not isinstance(choices, Mapping):
        raise ValueError("give a loop's line and its choices, as in 12=tile:32+lanes:8 or sim.py:12=bls:auto")
    parsed = {}
    for name, value in choices.items():
        if name not in CHOICES:
            raise ValueError(f"{name!r} is not a choice for a loop; choose from: {', '.join(CHOICES)}")
        try:
            parsed[name] = parse_choice(name, value)
        except ValueError as error:
            raise ValueError(f"{name} {error}") from None
    bls = parsed.pop("bls", None) or ""
    plan = LoopPlan(**{name: checked_choice(name, it) for name, it in parsed.items() if it is not None})
    return LoopOverride(file, int(line), plan, bls)
