"""Finds the fastest configuration, and the narrowest types."""
