"""Measures one step under many configurations, fairly."""

from labkit.profiling.experiment import Experiment
from labkit.profiling.fields import memory_bytes
from labkit.profiling.machine import describe_machine
from labkit.profiling.order import byte_offsets, one_at_a_time

__all__ = ["Experiment", "byte_offsets", "describe_machine", "memory_bytes", "one_at_a_time"]
