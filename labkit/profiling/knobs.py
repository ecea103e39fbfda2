"""The knobs of an experiment. The magic's options, the frame's columns and the controls come from here."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from labkit.compiler.ir.loop_plan import MAX_THREADS
from labkit.compiler.pipeline import OPTIMIZATIONS
from labkit.layouts.presets import parse_preset
from labkit.runtime.backends import prepare
from labkit.runtime.config import Config, available_cores

_MAX_BLOCK_DIM = 2**31 - 1


class Traits(NamedTuple):
    """What a step has, as far as it decides whether a knob can affect it."""

    declared_fields: bool
    kernels: bool
    parallel_loops: bool
    struct_fors: bool
    hints: bool


@dataclass(frozen=True)
class Knob:
    """`parse` makes a value canonical, or raises a one-line `ValueError` that lists the right ones.

    A knob has a control if it has values to `offer`. `why_inert` is empty where it can have an effect,
    and `why_alike` where some values can have different ones.
    """

    name: str
    help: str
    parse: Callable[[Any], Any]
    as_written: Callable[[Config], Any]
    apply: Callable[[Config, Any], Config] = lambda config, _: config
    offer: tuple[Any, ...] = ()
    why_inert: Callable[[Traits], str] = lambda _: ""
    why_alike: Callable[[Traits, Collection[Any]], str] = lambda *_: ""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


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
        "How the fields declared with shape= lie in memory, such as column_major or blocked:8+soa.",
        parse=lambda value: str(parse_preset(str(value))),
        as_written=lambda _: "as_written",
        offer=(
            *("row_major", "column_major", "blocked:4", "blocked:8", "blocked:16", "blocked:32"),
            *("blocked:64", "morton", "aos", "soa", "aosoa:8"),
            *("pointer:8", "pointer:16", "bitmasked:8", "hash:8", "vdb", "spgrid"),
        ),
        why_inert=lambda traits: (
            "" if traits.declared_fields else "the step uses no field that the set-up declares with shape="
        ),
    ),
    Knob(
        "block_dim",
        "Iterations per task, or threads per block on CUDA. auto leaves it to the hints and the compiler.",
        parse=lambda value: None if value in (None, "auto") else _count(value, _MAX_BLOCK_DIM, "auto or "),
        as_written=lambda config: config.options.plan.block_dim,
        apply=lambda config, value: with_options(config, block_dim=value),
        offer=(16, 64, 256, 1024, 4096, 16384, 65536),
        why_inert=_needs_parallel_loop,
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
)
KNOBS = {knob.name: knob for knob in _ALL}


def configure(config: Config, changes: Mapping[str, Any]) -> Config:
    """`config` with those of `changes` that are knobs."""
    for name, value in changes.items():
        if name in KNOBS:
            config = KNOBS[name].apply(config, value)
    return config


def show_value(name: str, value: Any) -> str:
    return "auto" if value is None and name in KNOBS else str(value)
