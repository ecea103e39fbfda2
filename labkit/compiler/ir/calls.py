"""Real calls. A function is defined inside the code that calls it, as a nested procedure is in Pascal.

    %f = declaration            # Declarations and definitions open a parallel loop's body, or serial code.
    function %f (%n: i32):      # It runs only when called, and sees the values and locals before it.
      set %result, ...          # Results are locals from outside, which the caller reads after the call.
    call %f, 3

So a pass that walks a loop meets each access of its callees once, and can take a function for an inner loop
whose indices are unknown. Only what depends on the order of ops has to look at the calls.
"""

from dataclasses import dataclass, field
from typing import Self

from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Effects, Op, Region

_UNKNOWN = Effects(writes=frozenset({ops.ANYTHING}), observable=True)


@dataclass(eq=False, repr=False, kw_only=True)
class Declaration(Op):
    """Names a function, so that calls may precede its definition, or lie inside it.

    `body` is that of the definition as it was built. Removing dead code leaves it a superset.
    """

    name: str = field(compare=False)
    body: Region | None = field(default=None, compare=False)
    _own: Effects = field(default=ops.PURE, compare=False)
    _summary: Effects | None = field(default=None, compare=False)

    def effects(self) -> Effects:
        return Effects(writes=frozenset({self}))

    def clone(self, args: tuple[Op, ...], **changes: object) -> Self:
        return super().clone(args, **changes, body=None, _summary=None)

    def define(self, body: Region) -> None:
        effects, hidden = body.effects(), {*body.walk(), ops.ANYTHING}
        self._own = effects._replace(reads=effects.reads - hidden, writes=effects.writes - hidden)
        self.body = body
        if ops.ANYTHING not in effects.writes:  # All that it calls is complete, and so is included.
            self._summary = self._own._replace(reads=self._own.reads | {self})

    @property
    def params(self) -> tuple[ops.Index, ...]:
        assert self.body is not None
        return self.body.indices

    def summary(self) -> Effects:
        """The effects of a call. It reads the declarations of all the functions that it may reach."""
        if self._summary is None:
            reached, pending = {self}, [self]
            while pending:
                if (each := pending.pop()).body is None:
                    return _UNKNOWN._replace(reads=frozenset({self}))
                callees = [callee for callee in each._own.reads - reached if type(callee) is Declaration]
                reached.update(callees)
                pending += callees
            parts = [Effects(reads=frozenset(reached)), *(each._own for each in reached)]
            self._summary = ops.combined_effects(parts)
        return self._summary


@dataclass(eq=False, repr=False, kw_only=True)
class Function(ops.Structure):
    """Defines a function, whose parameters are the region's indices. args: declaration.

    It is likely to be called `runs` times for each time that the code after it runs.
    """

    runs: int = 1

    def _find_effects(self) -> Effects:
        inner = self.body.effects()
        return inner._replace(reads=inner.reads | {self.args[0]})


class Call(Op):
    """args: declaration, a value for each parameter."""

    @property
    def callee(self) -> Declaration:
        assert isinstance(self.args[0], Declaration)
        return self.args[0]

    def effects(self) -> Effects:
        return self.callee.summary()


class HasStack(Op):
    """Whether the function that holds it has room for one more recursive call."""


CALL_OPS = frozenset({Declaration, Function, Call, HasStack})


def called_ops(region: Region) -> list[Op]:
    """The ops of all the functions that the region may reach, in no fixed order."""
    callees = (each for each in region.effects().reads if type(each) is Declaration)
    return [op for each in callees if each.body for op in each.body.walk()]


def captures(body: Region) -> list[Op]:
    """The values and locals that a function's body takes from the code around it."""
    inside = body.walk()
    own = {*body.indices, *inside, *(index for op in inside for each in op.regions for index in each.indices)}
    used = dict.fromkeys(arg for op in inside for arg in op.args)
    return [op for op in used if op not in own and not isinstance(op, ops.Const | ops.Param | Declaration)]
