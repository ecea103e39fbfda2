"""The kernels that draw a `ti.ui` frame."""
