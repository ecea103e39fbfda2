"""Differentiates the front end's IR into ordinary IR, so that all later stages serve derivatives too."""
