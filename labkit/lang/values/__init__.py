"""Scalars, vectors, matrices and structs, the operations on them, and references to them."""
