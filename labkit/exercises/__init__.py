"""The course's exercises: their checks, the students' copy, and grading."""

from labkit.exercises.checks import Test, check
from labkit.exercises.expectations import expect

__all__ = ["Test", "check", "expect"]
