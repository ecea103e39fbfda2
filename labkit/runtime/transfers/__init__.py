"""Moves values between Python and fields: `access` chooses between `dense` and `field_kernels`."""
