"""Structs: named members, each a scalar, a vector, a matrix or a struct. In a kernel they become scalars."""

import warnings
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from types import MappingProxyType
from typing import Any, ClassVar

from labkit.base.errors import TaichiSyntaxError, TaichiTypeError
from labkit.lang.core import autoreload, tracing
from labkit.lang.core.diagnostics import also
from labkit.lang.values import batched_writes, dtypes
from labkit.lang.values.arithmetic import typed_scalar
from labkit.lang.values.matrix import ARRAY_LIKE, Matrix, as_operand
from labkit.lang.values.matrix_type import MatrixType


class Struct:
    """`ti.Struct(a=1, b=2.0)` or `ti.Struct({...})`. Each struct type has a subclass, with its methods."""

    __slots__ = ("__weakref__", "_members")
    _members: MutableMapping[str, Any]
    methods: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, *args: Any, **members: Any) -> None:
        if args and (members or len(args) > 1 or not isinstance(args[0], Mapping)):
            raise TaichiSyntaxError("`ti.Struct` takes its members by name, or in one dict")
        self._members = {name: _member(value) for name, value in (args[0] if args else members).items()}

    @classmethod
    def _of(cls, members: MutableMapping[str, Any]) -> "Struct":
        """A struct of members that are known to be right."""
        struct = object.__new__(cls)
        _set_members(struct, members)
        return struct

    def __getattribute__(self, name: str) -> Any:
        """A member hides an attribute, so that one may be called `items` or `keys`."""
        if name[:2] != "__" and name in (members := members_of(self)):
            return members[name]
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(_no_member(self, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "_members" and name in (members := members_of(self)):
            _assign(members, name, value)
        elif hasattr(type(self), name) or tracing.active.get() is not None:
            object.__setattr__(self, name, value)
        else:
            warnings.warn(f"{_no_member(self, name)}, so the assignment has no effect", stacklevel=2)

    def __getitem__(self, name: str) -> Any:
        return _members_with(self, name)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        _assign(_members_with(self, name), name, value)

    def __len__(self) -> int:
        return len(self._members)

    def __bool__(self) -> bool:
        tracing.require_python_scope("the truth of a struct", "test one of its members")
        return True

    @property
    def entries(self) -> MutableMapping[str, Any]:
        return self._members

    @property
    def keys(self) -> list[str]:
        return list(self._members)

    @property
    def items(self) -> list[tuple[str, Any]]:
        return list(self._members.items())

    def to_dict(self) -> dict[str, Any]:
        return {name: _plain(value) for name, value in self._members.items()}

    def __repr__(self) -> str:
        return str(Struct.to_dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._of, (dict(self._members),)


_HELD = (dict, MappingProxyType)
members_of: Callable[[Struct], MutableMapping[str, Any]] = vars(Struct)["_members"].__get__
_set_members = vars(Struct)["_members"].__set__


def _assign(members: MutableMapping[str, Any], name: str, value: Any) -> None:
    """A vector or struct is changed in place. The cell of a field does that itself, without reading."""
    if type(members) not in _HELD or not isinstance(old := members[name], Struct | Matrix):
        members[name] = value
    elif isinstance(old, Matrix):
        old.fill(value)
    else:
        with batched_writes.together():
            for key, member in matched(members_of(old), value).items():
                old[key] = member


def _members_with(struct: Struct, name: str) -> MutableMapping[str, Any]:
    if not isinstance(name, str):
        raise TypeError(f"the members of a struct have names, not the index {name!r}")
    if name not in (members := members_of(struct)):
        raise KeyError(_no_member(struct, name))
    return members


def _member(value: Any) -> Any:
    if isinstance(value, Struct | Mapping):
        return mapped(_member, value) if isinstance(value, Struct) else Struct(value)
    return Matrix(value) if isinstance(value, ARRAY_LIKE) and getattr(value, "shape", None) != () else value


def _plain(value: Any) -> Any:
    if isinstance(value, Struct):
        return Struct.to_dict(value)
    return value.to_list() if isinstance(value, Matrix) else value


def _no_member(struct: Struct, name: str) -> str:
    return f"this struct has no member `{name}`, only {', '.join(struct._members)}"


def mapped(function: Callable[[Any], Any], struct: Struct) -> Struct:
    """A struct of the same type, with the function's result for each member."""
    return type(struct)._of({name: function(value) for name, value in struct._members.items()})


def matched(names: Mapping[str, Any], value: Any) -> dict[str, Any]:
    """The members of a struct or a dict that has just these names, in their order."""
    members = members_of(value) if isinstance(value, Struct) else value
    if not isinstance(members, Mapping):
        raise TaichiTypeError(f"expected a struct of {', '.join(names)}, not a number, vector or list")
    if members.keys() != names.keys():
        raise also(TaichiTypeError, TaichiSyntaxError, KeyError)(
            f"expected a struct of {', '.join(names)}, not of {', '.join(members)}"
        )
    return {name: members[name] for name in names}


class StructType(autoreload.Reloadable):
    """`members` gives the type of each member. Its values are of the class `kind`."""

    def __init__(
        self, members: Mapping[str, Any], name: str = "Struct", methods: Mapping[str, Any] | None = None
    ) -> None:
        self.members, self.methods, self.__name__ = dict(members), dict(methods or {}), name
        for member in self.members.values():
            self._check(member)
        self.kind: type[Struct] = type(
            name, (Struct,), {**self.methods, "methods": self.methods, "__slots__": ()}
        )

    def update_from(self, new: "StructType") -> None:
        """The members stay, since fields have been laid out for them."""
        for name in self.methods.keys() - new.methods.keys():
            delattr(self.kind, name)
        self.methods.clear()
        self.methods.update(new.methods)
        for name, method in new.methods.items():
            setattr(self.kind, name, method)

    def _check(self, member: Any) -> None:
        if not isinstance(member, MatrixType | StructType):
            dtypes.value_type(member)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Struct:
        """Members come by position or by name, and the rest are zero."""
        given = dict(zip(self.members, args, strict=False))
        if len(args) > len(given) or not kwargs.keys() <= self.members.keys() - given.keys():
            unwanted = kwargs.keys() - (self.members.keys() - given.keys())
            ignored = ", ".join(["more values"] * (len(args) > len(given)) + sorted(unwanted))
            problem = f"`{self.__name__}` takes {', '.join(self.members)} once each"
            warnings.warn(f"{problem}, and ignores {ignored}", stacklevel=2)
        given = kwargs | given
        return self.kind._of({name: self._made(kind, given.get(name)) for name, kind in self.members.items()})

    def _made(self, kind: Any, value: Any) -> Any:
        value = 0 if value is None else value
        if isinstance(kind, StructType):
            return kind.cast(value) if isinstance(value, Struct | Mapping) else kind(value)
        if isinstance(kind, MatrixType):
            return kind(value)
        if isinstance(as_operand(value), Matrix):
            raise TaichiTypeError(f"a scalar member of `{self.__name__}` cannot hold a vector or matrix")
        return typed_scalar(value, dtypes.value_type(kind))

    def member_values(self, value: Any) -> dict[str, Any]:
        """The members of a kernel's argument of this type."""
        return matched(self.members, value)

    def cast(self, value: Any) -> Struct:
        """Convert a struct or a dict that has these members."""
        return self(**matched(self.members, value))

    def filled_with_scalar(self, value: Any) -> Struct:
        kinds = self.members.values()
        return self(
            *(kind.filled_with_scalar(value) if isinstance(kind, StructType) else value for kind in kinds)
        )

    def __instancecheck__(self, value: Any) -> bool:
        return type(value) is self.kind

    def __getattr__(self, name: str) -> Any:
        """A method is reached through its class too, as a static one usually is."""
        if name not in vars(self).get("methods", ()):
            raise AttributeError(f"a struct type has no attribute `{name}`")
        return getattr(self.kind, name)

    def __repr__(self) -> str:
        members = (f"{name}={getattr(kind, '__name__', kind)}" for name, kind in self.members.items())
        return f"{self.__name__}({', '.join(members)})"


def leaves(name: str, kind: Any) -> Iterator[tuple[str, Any]]:
    """The name and the type of each part of a type that is not itself a struct."""
    if not isinstance(kind, StructType):
        yield name, kind
        return
    for key, member in kind.members.items():
        yield from leaves(f"{name}.{key}", member)


def leaf_values(kind: Any, value: Any) -> Iterator[Any]:
    """The value of each of `leaves`."""
    if not isinstance(kind, StructType):
        yield value
        return
    for key, member in kind.member_values(value).items():
        yield from leaf_values(kind.members[key], member)


def assembled(kind: Any, leaf: Callable[[Any], Any]) -> Any:
    """The inverse of `leaf_values`: `leaf` gives the next value, for its type."""
    if not isinstance(kind, StructType):
        return leaf(kind)
    return kind.kind._of({key: assembled(member, leaf) for key, member in kind.members.items()})
