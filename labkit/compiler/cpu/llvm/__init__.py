"""Prints vector IR as LLVM text, and compiles that to machine code."""
