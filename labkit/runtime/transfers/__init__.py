"""Copies fields to and from NumPy."""
