"""Finds long chains of `elif`s and of conditional expressions, which Python's syntax tree nests.

Nested regions would make most passes quadratic in the length of a chain, so a long one is compiled flat.
"""

import ast
from typing import TypeVar

MAX_NESTED_ARMS = 32

Arm = TypeVar("Arm", ast.If, ast.IfExp)


def long_chain(first: Arm) -> list[Arm]:
    """The arms of the chain that starts here, or none if it is short."""
    arms = [first]
    while True:
        rest = arms[-1].orelse
        following = rest[0] if isinstance(rest, list) and len(rest) == 1 else rest
        if not isinstance(following, type(first)):
            return arms if len(arms) > MAX_NESTED_ARMS else []
        arms.append(following)
