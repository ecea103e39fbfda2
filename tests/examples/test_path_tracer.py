import numpy as np
import pytest

from labkit.examples.path_tracer import SUN, PathTracer

PIXELS = 16


@pytest.mark.parametrize(
    ("backend", "options"),
    [("cpu", {}), ("cpu", {"skip": False}), ("cpu", {"grid": "dense"}), ("cuda", {})],
    indirect=["backend"],
)
def test_each_pixel_has_the_transmittance_of_its_column(backend, options):
    density, samples = 4 * np.random.default_rng(0).random((PIXELS,) * 3), 400
    density[:8, :8], density[8:, :, 8:] = 0, 0
    image = PathTracer(density, 0, PIXELS, **options).render(samples, yaw=0, pitch=0, width=1, sky=1)
    exact = np.exp(-density.mean(axis=2))
    assert (abs(image[..., 0] - exact) <= 4.5 * np.sqrt(exact * (1 - exact) / samples)).all()
    assert image.mean() == pytest.approx(exact.mean(), abs=0.005)


def test_light_scattered_once_is_its_integral():
    albedo, density = np.array([0.2, 0.5, 1]), 2.0
    tracer = PathTracer(np.full((16, 16, 16), density), albedo, PIXELS, bounces=1)
    image = tracer.render(400, yaw=0, pitch=0, width=1, sky=0, sun=4 * np.pi)
    points = (np.indices((50, 50, 50)).reshape(3, -1).T + 0.5) / 50
    path = 1 - points[:, 2] + ((1 - points) / SUN).min(axis=1)
    np.testing.assert_allclose(
        image.mean((0, 1)), albedo * density * np.exp(-density * path).mean(), rtol=0.02
    )


def test_a_white_medium_under_an_even_sky_is_invisible():
    density = 4 * np.random.default_rng(0).random((16, 16, 16))
    np.testing.assert_allclose(PathTracer(density, 1, PIXELS, bounces=100).render(sky=1, sun=0), 1)


@pytest.mark.parametrize("value", [-1, np.nan, np.inf])
def test_a_density_that_cannot_be_tracked_is_refused(value):
    with pytest.raises(ValueError, match="finite values"):
        PathTracer(np.full((8, 8, 8), value), 1, PIXELS)
