"""Turns accesses to quantized fields into accesses to plain words and arithmetic, for every back end."""
