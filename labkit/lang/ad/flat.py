"""The `flat` of a followed array. NumPy's own iterator gives plain numbers, and cannot be subclassed."""

from typing import Any


class Flat:
    def __init__(self, array: Any) -> None:
        self.base, self._iterator = array, array.plain().flat

    def __getattr__(self, name: str) -> Any:
        return getattr(self._iterator, name)

    def __len__(self) -> int:
        return len(self._iterator)

    def __iter__(self) -> "Flat":
        return self

    def __next__(self) -> Any:
        position = self._iterator.index
        next(self._iterator)
        return self[position]

    def __getitem__(self, key: Any) -> Any:
        return self.base.rearranged(lambda array: array.flat[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._iterator[key] = value
        self.base.edited(value)

    def copy(self) -> Any:
        return self.base.flatten()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.base.ravel() if dtype is None else self.base.ravel().astype(dtype)

    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (
        lambda self, other, name=name: getattr(self._iterator, f"__{name}__")(other)
        for name in ("lt", "le", "gt", "ge", "eq", "ne")
    )
