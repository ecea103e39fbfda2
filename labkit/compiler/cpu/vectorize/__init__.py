"""The vectorizer: from a scalar parallel loop to the loops of vector code that a CPU thread runs."""
