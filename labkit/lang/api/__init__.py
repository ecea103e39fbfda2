"""The parts of the `ti` namespace that are built from the layers below, such as `ti.types` and `ti.math`."""
