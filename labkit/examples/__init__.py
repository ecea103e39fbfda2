"""Runnable programs. Each module has a `main()`, and its docstring's first line says what it shows."""
