"""Measures one step under many configurations, fairly."""

from labkit.profiling.experiment import Experiment
from labkit.profiling.fields import memory_bytes
from labkit.profiling.machine import describe_machine
from labkit.profiling.order import byte_offsets, one_at_a_time
from labkit.profiling.results.results_file import ResultsFileError, load, save

__all__ = [
    "Experiment",
    "ResultsFileError",
    "byte_offsets",
    "describe_machine",
    "load",
    "memory_bytes",
    "one_at_a_time",
    "save",
]
