"""Instrumentation that detects, at run time, a gradient that would be wrong."""
