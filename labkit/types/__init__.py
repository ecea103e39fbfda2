"""Scalar types, promotion, source spans and errors."""
