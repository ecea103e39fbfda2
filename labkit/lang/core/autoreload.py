"""Lets IPython's `%autoreload` update decorated objects in place, as it does functions and classes."""

import sys
from typing import Any


class Reloadable:
    """The result of a decorator. Names that were imported from its module before a reload still hold it."""

    def update_from(self, new: Any) -> None:
        """Take over the definition of the object that has replaced this one in its module."""
        raise NotImplementedError


def _is_redefinition(old: Any, new: Any) -> bool:
    return isinstance(old, Reloadable) and type(new) is type(old)


_RULE = _is_redefinition, lambda old, new: old.update_from(new)


def register() -> None:
    """Add our rule to `%autoreload`. Each decorator calls this, since a reload runs decorators first."""
    for name in ("IPython.extensions.autoreload", "autoreload"):  # IPython 7 imports it by the short name.
        rules = getattr(sys.modules.get(name), "UPDATE_RULES", None)
        if rules is not None and _RULE not in rules:
            rules.append(_RULE)
