"""One module for each name of `labkit bench`."""
