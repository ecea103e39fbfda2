"""The `ti` namespace."""
