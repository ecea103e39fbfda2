"""Finds the narrowest quantized types that keep an error bound over a long run."""

import bisect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from labkit.base.quantized import (
    EXPONENT_BITS,
    FRACTION_BITS,
    QuantFixed,
    QuantType,
    exponent_bias,
)
from labkit.lang.api import quant
from labkit.profiling.results.measurement import described
from labkit.profiling.sandbox.isolation import Sandbox
from labkit.profiling.tuning.emit_source import spell
from labkit.profiling.tuning.long_run import FieldToQuantize, LongRun, RunResult
from labkit.runtime.progress import Progress

TypeFamily = Sequence[QuantType]
"""Types of one family, each a bit wider than the one before."""
Types = dict[str, QuantType]

DEFAULT_STEPS = 100
# A kernel may store more than the values between two steps show.
_HEADROOM = 4


class _UntruncatedFrame(pd.DataFrame):
    """Shows its text in full. pandas would cut a type off after 50 characters."""

    @property
    def _constructor(self) -> "type[_UntruncatedFrame]":
        return _UntruncatedFrame

    def __repr__(self) -> str:
        return self.to_string()

    def _repr_html_(self) -> str:
        return self.to_html()


@dataclass(frozen=True, repr=False)
class Quantization:
    """`types` has the narrowest type of each field, or None where it must stay as written.

    `error` is the largest over the run. `trials` has a row for each run that the search made.
    """

    types: dict[str, QuantType | None]
    error: float
    bound: float
    steps: int
    checked_steps: int
    memory_bytes: int
    written_bytes: int
    trials: pd.DataFrame

    @property
    def code(self) -> str:
        return "\n".join(
            f"{_identifier(name)}_type = {_spelt(kind)}  # Declare {name} with this."
            if kind
            else f"# {name} stays as written: no narrower type keeps the bound."
            for name, kind in self.types.items()
        )

    def __str__(self) -> str:
        steps = f"{self.steps} steps" if self.steps > 1 else "one step"
        checked = f", compared after {self.checked_steps} of them" * (self.checked_steps < self.steps)
        return (
            f"Over {steps}{checked}, the relative error reaches {self.error:.3g}; "
            f"the bound is {self.bound:g}. The search made {len(self.trials)} runs.\n"
            f"The fields take {self.memory_bytes:,} bytes, against {self.written_bytes:,} as written.\n\n"
            f"{self.code}"
        )

    def __repr__(self) -> str:
        bits = ", ".join(
            f"{name}: {kind.bits if kind else 'as written'}" for name, kind in self.types.items()
        )
        return f"<Quantization with bits {bits}; see .code and .trials>"


def check_bound(error: Any, steps: Any) -> None:
    if not isinstance(error, numbers.Real) or not 0 <= float(error) < 1:
        raise ValueError(f"the bound is a relative error from 0 to below 1, such as 1e-3, not {error!r}")
    if not isinstance(steps, numbers.Integral) or int(steps) < 1:
        raise ValueError(f"the number of steps is a positive whole number, not {steps!r}")


def narrowest(
    sandbox: Sandbox,
    names: Sequence[str],
    bound: float,
    steps: int,
    watch: Sequence[str],
    progress: Progress | None,
) -> Quantization:
    check_bound(bound, steps)
    if not names:
        raise ValueError("name at least one field to quantize")
    run = LongRun(sandbox, names, steps, watch)
    results: dict[frozenset[tuple[str, QuantType]], RunResult] = {frozenset(): run.compare({}, bound)}
    if (written := results[frozenset()]).error > bound:
        raise ValueError(
            f"as written, `{written.worst}` is already {written.error:.3g} from an unquantized run at step "
            f"{written.step}, so no type can keep {bound:g}; raise the bound, or shorten the run"
        )

    def holds(types: Types) -> bool:
        if (key := frozenset(types.items())) not in results:
            if progress:
                progress(f"run {len(results)}", None)
            try:
                results[key] = run.compare(types, bound)
            except Exception as error:  # Coarse values may send an index out of range.
                results[key] = RunResult(math.inf, described(error), 0, 0)
        return results[key].error <= bound

    types = descend(
        {name: _type_families(each, *run.ranges[name]) for name, each in run.chosen.items()}, holds
    )
    trials = _UntruncatedFrame(
        {
            f"{name}_type": _spelt(dict(key)[name]) if name in dict(key) else "as written"
            for name in run.chosen
        }
        | result._asdict()
        | {"holds": result.error <= bound}
        for key, result in results.items()
    )
    error, *_, nbytes = results[frozenset(types.items())]
    every = {name: types.get(name) for name in run.chosen}
    return Quantization(every, error, bound, steps, run.checked_steps, nbytes, run.written_bytes, trials)


def descend(families: Mapping[str, Sequence[TypeFamily]], holds: Callable[[Types], bool]) -> Types:
    """Returns types for which the bound `holds`, and breaks if any one of them is a bit narrower.

    A field that is left out stays as written. The bound must hold if all are left out.
    """
    chosen: dict[str, TypeFamily] = {}
    positions: dict[str, int] = {}
    for name, candidates in families.items():
        if alone := _narrowest_alone(name, candidates, holds):
            chosen[name], positions[name] = alone

    def at(positions: Mapping[str, int]) -> Types:
        return {
            name: chosen[name][position]
            for name, position in positions.items()
            if position < len(chosen[name])
        }

    # Each kept the bound alone, but their errors add up.
    while not holds(at(positions)):
        positions = {name: min(position + 1, len(chosen[name])) for name, position in positions.items()}
    while True:
        lower = (positions | {name: position - 1} for name, position in positions.items() if position)
        if (lowered := next((each for each in lower if holds(at(each))), None)) is None:
            return at(positions)
        positions = lowered


def _narrowest_alone(
    name: str, families: Sequence[TypeFamily], holds: Callable[[Types], bool]
) -> tuple[TypeFamily, int] | None:
    best, bits = None, math.inf
    for family in families:
        narrower = [each for each in family if each.bits < bits]
        if narrower and holds({name: narrower[-1]}):
            position = bisect.bisect_left(narrower, True, key=lambda kind: holds({name: kind}))
            best, bits = (family, position), family[position].bits
    return best


def _type_families(field: FieldToQuantize, low: float, high: float) -> list[TypeFamily]:
    dtype, signed, peak = field.dtype, low < 0, max(-low, high) or 1
    widths = range(1, field.quant.bits if field.quant else dtype.bits)
    if dtype.is_integer:
        return [[quant.int(bits, sign, dtype) for bits in widths] for sign in dict.fromkeys((signed, True))]
    # A scale that is a power of two costs no division.
    top = math.frexp(peak)[1]
    limits = np.finfo(dtype.numpy)
    scales = range(limits.minexp, -limits.minexp - dtype.bits)
    families: list[TypeFamily] = [
        [
            quant.fixed(bits, sign, 2.0**power, dtype)
            for bits in widths
            if bits > sign and power - bits + sign in scales
        ]
        for sign, power in ((signed, top), (True, top + _HEADROOM))
    ]
    least = next(exp for exp in range(2, 12) if exponent_bias(exp) + 2 >= top)
    for exp in range(least, EXPONENT_BITS[dtype] + 1):
        fractions = range(1 + signed, FRACTION_BITS[dtype] + 1 + signed)
        families.append([quant.float(exp, frac, signed, dtype) for frac in fractions if exp + frac in widths])
    return families


def _spelt(kind: QuantType) -> str:
    if not isinstance(kind, QuantFixed):
        return spell(kind)
    return spell(kind).replace(f"scale={kind.scale!r}", f"max_value={kind.scale * (kind.codes[1] + 1)!r}")


def _identifier(name: str) -> str:
    return "_".join("".join(c if c.isalnum() else " " for c in name).split())
