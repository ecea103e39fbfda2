"""Inputs that are the same in every run."""

import numpy as np

import labkit as ti


def uniform(shape, low=0.0, high=1.0):
    return np.random.default_rng(0).uniform(low, high, shape).astype(np.float32)


def whole_numbers(shape, low, high, dtype=np.int32):
    return np.random.default_rng(0).integers(low, high, shape, dtype)


def field_of(values):
    field = ti.field(getattr(ti, f"{values.dtype.kind}{8 * values.itemsize}"), values.shape)
    field.from_numpy(values)
    return field
