"""Transcendental functions as plain arithmetic, which the vectorizer can widen."""

from labkit.compiler.cpu.maths.expansion import expand_maths

__all__ = ["expand_maths"]
