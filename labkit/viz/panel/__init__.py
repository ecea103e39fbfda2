"""The live view of an experiment."""
