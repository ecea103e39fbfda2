"""Passes that complete a kernel's meaning. They run first, and also for the interpreter."""
