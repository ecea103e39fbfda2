"""Profiles a whole Taichi program as it is, and makes an experiment of one of its frames."""
