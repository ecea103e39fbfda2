"""Decompositions and linear systems of small matrices."""
