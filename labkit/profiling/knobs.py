"""The knobs of an experiment. The magic's options, the frame's columns and the controls come from here.

The choices of a `LoopPlan` are keyed as `loop.tile` and the like. Users may leave the prefix out, unless
the set-up has a variable of that name.
"""

import dataclasses
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from labkit.compiler.ir.loop_plan import MAX_THREADS, VALUES, checked_choice
from labkit.compiler.pipeline import OPTIMIZATIONS
from labkit.profiling.layout_choice import parse_layout
from labkit.profiling.loop_choice import parse_choice, parse_loops, plain_choice, show_choice, show_loops
from labkit.runtime.backends import prepare
from labkit.runtime.config import Config, available_cores

_MAX_BLOCK_DIM = 2**31 - 1
_PLAN_PREFIX = "loop."


class Traits(NamedTuple):
    """What a step uses. This decides which knobs can affect it."""

    fields: bool
    declared_fields: bool
    kernels: bool
    parallel_loops: bool
    struct_fors: bool
    hints: bool
    resizable_blocks: bool


@dataclass(frozen=True)
class Knob:
    """A setting that the lab can vary.

    `parse` returns a value in its canonical form, or raises a one-line `ValueError`. `offer` lists the stops
    of its slider; a knob without any gets a slider once it is varied. `why_inert` says why the knob cannot
    affect a step, and `why_alike` why some values cannot differ in effect. Both are empty otherwise.
    """

    name: str
    help: str
    parse: Callable[[Any], Any]
    as_written: Callable[[Config], Any]
    apply: Callable[[Config, Any], Config] = lambda config, _: config
    offer: tuple[Any, ...] = ()
    why_inert: Callable[[Traits], str] = lambda _: ""
    why_alike: Callable[[Traits, Collection[Any]], str] = lambda *_: ""
    dtype: str = "string"
    """The pandas type of its column."""
    always_shown: bool = True
    """Whether it has a column and an entry in `best` even if it is never varied."""

    @property
    def flag(self) -> str:
        return "--" + self.name.removeprefix(_PLAN_PREFIX).replace("_", "-")


def one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if str(value) not in choices:
            raise ValueError(f"{value!r} is not available; choose from: {', '.join(choices)}")
        return str(value)

    return parse


def _count(value: Any, most: int, alternative: str = "") -> int:
    if not (str(value).isdecimal() and 1 <= int(value) <= most):
        raise ValueError(f"{value!r} is not {alternative}a whole number from 1 to {most}")
    return int(value)


def with_options(config: Config, **changes: Any) -> Config:
    return dataclasses.replace(config, options=config.options.changed(**changes))


def _with_back_end(config: Config, backend: Any) -> Config:
    config = dataclasses.replace(config, backend=backend)
    prepare(config)  # Fails without a GPU, even if the step launches nothing.
    return config


def _needs_parallel_loop(traits: Traits) -> str:
    return "" if traits.parallel_loops else "the step runs no parallel loop"


def _needs_resizable_blocks(traits: Traits) -> str:
    reason = "the step's loops use `ti.simt`, so their `block_dim` is part of their meaning; vary a variable"
    return _needs_parallel_loop(traits) or ("" if traits.resizable_blocks else reason)


def _needs_declared_field(traits: Traits) -> str:
    if traits.declared_fields or not traits.fields:
        return "" if traits.declared_fields else "the step uses no field"
    return (
        "the step's fields come from an imported module or an earlier cell, or are placed by hand. Name one, "
        "as in f=soa, or all, as in *=soa. A bare layout is for fields that the set-up declares with shape="
    )


def _plan_knob(choice: str, help: str, offer: tuple[Any, ...] = ()) -> Knob:
    return Knob(
        _PLAN_PREFIX + choice,
        help,
        parse=lambda value: parse_choice(choice, value),
        as_written=lambda config: plain_choice(getattr(config.options.plan, choice)),
        apply=lambda config, value: with_options(
            config, **{choice: None if value is None else checked_choice(choice, value)}
        ),
        offer=offer and (None, *offer),
        why_inert=_needs_parallel_loop,
        dtype=CHOICE_DTYPES[choice],
        always_shown=False,
    )


CHOICE_DTYPES = {
    choice: "string" if choice == "tile" else {int: "Int64", bool: "boolean", str: "string"}[type(values[0])]
    for choice, values in VALUES.items()
}

_ALL = (
    Knob(
        "arch",
        "Where the kernels run.",
        parse=one_of("cpu", "cuda"),
        as_written=lambda config: "cuda" if config.on_gpu else "cpu",
        apply=_with_back_end,
    ),
    Knob(
        "layout",
        "How the fields lie in memory, such as column_major or blocked:8+soa, or f=soa for one field.",
        parse=lambda value: str(parse_layout(value)),
        as_written=lambda _: "as_written",
        offer=(
            *("row_major", "column_major", "blocked:4", "blocked:8", "blocked:16", "blocked:32"),
            *("blocked:64", "morton", "row_major+pad:16", "aos", "soa", "aosoa:8"),
            *("pointer:8", "pointer:16", "bitmasked:8", "hash:8", "vdb", "spgrid"),
        ),
        why_inert=_needs_declared_field,
    ),
    Knob(
        "block_dim",
        "Iterations per task, or threads per block on CUDA. auto leaves it to the hints and the compiler.",
        parse=lambda value: None if value in (None, "auto") else _count(value, _MAX_BLOCK_DIM, "auto or "),
        as_written=lambda config: config.options.plan.block_dim,
        apply=lambda config, value: with_options(config, block_dim=value),
        offer=(16, 64, 256, 1024, 4096, 16384, 65536),
        why_inert=_needs_resizable_blocks,
        dtype="Int64",
    ),
    Knob(
        "bls",
        "off ignores ti.block_local and ti.mesh_local, on honours them, and auto also caches what is reused.",
        parse=one_of("off", "on", "auto"),
        as_written=lambda config: config.options.bls,
        apply=lambda config, value: with_options(config, bls=value),
        offer=("off", "on", "auto"),
        why_inert=lambda traits: (
            "" if traits.struct_fors or traits.hints else "the step runs no struct-for or mesh-for"
        ),
        why_alike=lambda traits, values: (
            ""
            if traits.hints or "auto" in values
            else "no loop of the step has ti.block_local or ti.mesh_local; try auto"
        ),
    ),
    Knob(
        "threads",
        "CPU threads.",
        parse=lambda value: _count(value, MAX_THREADS),
        as_written=lambda config: config.options.threads,
        apply=lambda config, value: with_options(config, threads=value),
        offer=(*(1 << power for power in range(available_cores().bit_length())), available_cores()),
        why_inert=_needs_parallel_loop,
        dtype="Int64",
    ),
    Knob(
        "without",
        "One optimization to switch off.",
        parse=one_of("none", *OPTIMIZATIONS),
        as_written=lambda config: "+".join(sorted(config.options.without)) or "none",
        apply=lambda config, value: with_options(config, without=frozenset({value} - {"none"})),
        offer=("none", *OPTIMIZATIONS),
        why_inert=lambda traits: "" if traits.kernels else "the step launches no kernel",
    ),
    Knob(
        "fuse",
        "on runs the whole step in a ti.fused block, and off ignores the blocks that it has.",
        parse=one_of("as_written", "off", "on"),
        as_written=lambda config: config.fuse,
        apply=lambda config, value: dataclasses.replace(config, fuse=value),
        offer=("as_written", "on", "off"),
        why_inert=lambda traits: "" if traits.kernels else "the step launches no kernel",
        always_shown=False,
    ),
    _plan_knob(
        "tile", "Runs each loop nest in tiles of this size, such as 32 or 16x64.", (8, 16, 32, 64, 128)
    ),
    _plan_knob("vector_loop", "Which loop of a nest the lanes take: outer or inner.", ("outer", "inner")),
    _plan_knob("lanes", "The iterations in one vector. 1 gives scalar code.", (1, 4, 8, 16, 32)),
    _plan_knob("unroll", "The vectors in one pass of a loop, or a CUDA thread's iterations."),
    _plan_knob("versions", "one masked loop body, or a second for the edges: vector_edges or scalar_edges."),
    _plan_knob("privatize", "Whether each thread adds to its own copy of a field: on or off."),
    Knob(
        _PLAN_PREFIX + "loops",
        "Choices for single loops, by their lines, as in 12=tile:32+lanes:8.",
        parse=lambda value: show_loops(parse_loops(value)),
        as_written=lambda config: show_loops(config.loop_overrides),
        apply=lambda config, value: dataclasses.replace(config, loop_overrides=parse_loops(value)),
        why_inert=_needs_parallel_loop,
        always_shown=False,
    ),
)
KNOBS = {knob.name: knob for knob in _ALL}


def configure(config: Config, changes: Mapping[str, Any]) -> Config:
    """`config` with those of `changes` that are knobs."""
    for name, value in changes.items():
        if name in KNOBS:
            config = KNOBS[name].apply(config, value)
    return config


def key_of(name: str, variables: Container[str]) -> str:
    """The key of the knob or variable that a user means by `name`."""
    return _PLAN_PREFIX + name if _PLAN_PREFIX + name in KNOBS and name not in variables else name


def shown_name(key: str, variables: Container[str]) -> str:
    """The inverse of `key_of`."""
    short = key.removeprefix(_PLAN_PREFIX)
    return key if short in variables else short


def shown_knobs(changes: Iterable[Mapping[str, Any]]) -> list[str]:
    """The keys of the knobs that have a column, in a table of configurations with these changes."""
    varied = set[str]().union(*changes)
    return [key for key, knob in KNOBS.items() if knob.always_shown or key in varied]


def show_value(key: str, value: Any) -> str:
    return show_choice(value) if key in KNOBS else str(value)


def show_setting(key: str, value: Any, variables: Container[str]) -> str:
    return f"{shown_name(key, variables)}={show_value(key, value)}"
