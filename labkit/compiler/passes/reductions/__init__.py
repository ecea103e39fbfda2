"""Passes over atomic updates: demotion, reductions and accurate long sums."""
