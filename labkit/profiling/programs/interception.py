"""Wraps methods for a while. Unlike a hook in each of them, that costs nothing at other times."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Function = Callable[..., Any]


@contextmanager
def intercepting(owner: object, name: str, handler: Function) -> Iterator[None]:
    """A call of the function `owner.name` becomes `handler(function, *args, **kwargs)`."""
    function = vars(owner)[name]

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return handler(function, *args, **kwargs)

    setattr(owner, name, wrapper)
    try:
        yield
    finally:
        setattr(owner, name, function)
