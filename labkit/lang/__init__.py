"""The language: fields, matrices, kernels, and the front end that turns Python into IR."""
