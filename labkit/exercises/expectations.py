"""What a lesson's text claims about its cells."""

import warnings

WARNING = "The lesson expects another result"
"""How the warning starts. The tests and the Makefile turn it into an error by these words."""


def expect(condition: object) -> None:
    """Like `assert`, but it only warns, so a student can edit a lesson's cell and go on."""
    if not condition:
        warnings.warn(f"{WARNING} here. That is fine if you have changed a cell.", stacklevel=2)
