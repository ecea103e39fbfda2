"""The passes between the front end and differentiation. Derivatives then go through the back end's."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from labkit.compiler.autodiff.markers import MARKED_FORM, STRUCTURED_FORM, Pairs
from labkit.compiler.autodiff.prepare import prepare
from labkit.compiler.autodiff.structurize import remove_jumps
from labkit.compiler.autodiff.ties import resolve_ties
from labkit.compiler.ir.ops import Region
from labkit.compiler.ir.places import Place
from labkit.compiler.passes import manager
from labkit.compiler.passes.define.bounds_checks import insert_bounds_checks
from labkit.compiler.passes.define.random import lower_random
from labkit.compiler.passes.simplify import simplify


@dataclass(frozen=True)
class Context(manager.Context):
    """The derivative of each place, and the fields that `ti.stop_grad` names in each region."""

    pairs: Pairs = field(default_factory=dict)
    stopped: Mapping[Region, Collection[Place]] = field(default_factory=dict)
    form = MARKED_FORM


Pass = manager.Pass[Context]

BOTH_MODES = (
    Pass("prepare", "writes spelled out", lambda k, c: prepare(k, c.pairs, c.stopped)),
    Pass("resolve_ties", "equal singular values resolved", lambda k, c: resolve_ties(k, c.pairs)),
)
STRUCTURIZE = (
    Pass("simplify", "simplified", lambda k, c: simplify(k)),
    Pass("structurize", "jumps removed", lambda k, c: remove_jumps(k), form=STRUCTURED_FORM),
)
REVERSE_MODE = (
    Pass("lower_random", "random numbers", lambda k, c: lower_random(k)),
    # Simplifying moves reads, so their checks must exist first.
    Pass(
        "check_bounds",
        "bounds checked",
        lambda k, c: insert_bounds_checks(k, debug=True),
        applies=lambda c: c.options.debug,
    ),
    *STRUCTURIZE,
)
