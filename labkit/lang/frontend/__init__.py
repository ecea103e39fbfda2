"""A partial evaluator over the Python AST: Python values are worked out now, and the rest becomes IR."""
