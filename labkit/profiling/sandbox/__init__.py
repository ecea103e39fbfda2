"""Saves and restores the user's state, so that every run of a step has the same inputs."""
