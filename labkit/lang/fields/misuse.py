"""Errors for the habits of NumPy that a field does not share: arithmetic on all cells, `mean` and so on."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn

from labkit.base.errors import TaichiTypeError
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields.shapes import AXIS_LETTERS
from labkit.lang.values.arithmetic import Expr

_ARRAY_MEMBERS = (
    "sum mean std var min max argmin argmax any all dot"
    " size ndim T reshape flatten ravel astype copy tolist item"
)
_OPERATORS = "add sub mul truediv floordiv mod pow"


def example_index(ndim: int) -> str:
    """The subscript of one cell, such as `[i, j]`."""
    return f"[{', '.join(AXIS_LETTERS[:ndim]) or 'None'}]"


def index_hint(ndim: int) -> str:
    return f"give one index per axis, as in `{example_index(ndim)}`" if ndim else "its one cell is `[None]`"


def missing_array_member(what: str, name: str) -> AttributeError | None:
    """The error for a member that only NumPy's arrays have. None for any other name."""
    if name not in _ARRAY_MEMBERS.split():
        return None
    hint = f"copy it to a NumPy array first, as in `.to_numpy().{name}`"
    if tracing.active.get() is not None:
        hint = "a kernel works cell by cell: use `.shape`, and a loop, with `+=` for a sum"
    return AttributeError(hinted(f"{what} has no `{name}`", hint))


class _ArrayMember:
    """Raises when it is read. A `__getattr__` would slow down every other attribute of a field."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, field: object, owner: type) -> NoReturn:
        raise missing_array_member("a field", self._name) or AttributeError(self._name)


class NotAnArray:
    """A base of fields, whose operators and NumPy members raise with the way out."""

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[int, ...]: ...

    def refuse_as_number(self) -> NoReturn:
        hint = f"name one cell, by writing `{example_index(len(self.shape))}` after the field"
        if self.shape and tracing.active.get() is None:
            hint += ", or use `.to_numpy()` to compute with all of them"
        raise TaichiTypeError(hinted("a whole field stands where a number is needed", hint))

    def __dir__(self) -> Iterable[str]:
        return set(super().__dir__()).difference(_ARRAY_MEMBERS.split()).union(vars(self))


def _operator(field: NotAnArray, other: Any) -> Any:
    """Other operands, such as NumPy's, may know what to do with a field."""
    if type(other) in (int, float, Expr) or isinstance(other, NotAnArray):
        field.refuse_as_number()
    return NotImplemented


for _name in _ARRAY_MEMBERS.split():
    setattr(NotAnArray, _name, _ArrayMember(_name))
for _name in (*_OPERATORS.split(), *(f"r{each}" for each in _OPERATORS.split()), "lt", "le", "gt", "ge"):
    setattr(NotAnArray, f"__{_name}__", _operator)
for _name in ("neg", "abs", "float"):
    setattr(NotAnArray, f"__{_name}__", NotAnArray.refuse_as_number)
