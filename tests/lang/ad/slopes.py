"""Compares both modes with finite differences."""

import numpy as np
import pytest

import labkit as ti


def real(shape=(), values=None, dtype=float):
    field = ti.field(dtype, shape, needs_grad=True, needs_dual=True)
    if values is not None:
        field.from_numpy(np.broadcast_to(values, field.shape + field.element_shape))
    return field


def gradient(loss, x, run, **options):
    with ti.ad.Tape(loss, **options):
        run()
    return x.grad.to_numpy()


def mode_for(loss, x, forwards):
    return ti.ad.FwdMode(loss, x, np.ones(x.shape)) if forwards else ti.ad.Tape(loss)


def assert_slopes(loss, x, run, *, forwards=True, tolerance=1e-6):
    """`run` must clear what it adds to, except the loss."""
    start = x.to_numpy()
    direction = np.random.default_rng(0).uniform(0.5, 1.5, start.shape) * np.resize([1, -1, 1], start.shape)

    def loss_at(values):
        x.from_numpy(values)
        loss[None] = 0
        run()
        return loss[None]

    slope = (loss_at(start + 1e-6 * direction) - loss_at(start - 1e-6 * direction)) / 2e-6
    assert abs(slope) > 1e-4
    x.from_numpy(start)
    assert (gradient(loss, x, run) * direction).sum() == pytest.approx(slope, rel=tolerance)
    if forwards:
        x.from_numpy(start)
        with ti.ad.FwdMode(loss, x, direction):
            run()
        assert loss.dual[None] == pytest.approx(slope, rel=tolerance)
