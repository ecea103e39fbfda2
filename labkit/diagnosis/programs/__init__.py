"""The programs of the diagnosis. A feature's takes a number of cells, and returns its results by name."""
