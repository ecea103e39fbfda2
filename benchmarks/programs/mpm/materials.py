"""Constitutive models: water, jelly and snow."""

import taichi as ti

WATER, JELLY, SNOW = 0, 1, 2
COLORS = [0x3A86C8, 0xE4572E, 0xEEEEF0]

YOUNG, POISSON = 1000.0, 0.2
MU = YOUNG / (2 * (1 + POISSON))
LAMBDA = YOUNG * POISSON / ((1 + POISSON) * (1 - 2 * POISSON))


@ti.func
def kirchhoff_stress(material, F, plastic):
    """The stress, and the deformation gradient and plastic volume ratio after the return mapping."""
    U, sigma, V = ti.svd(F)
    mu, lam = MU, LAMBDA
    if material == SNOW:
        for d in ti.static(range(2)):
            clamped = ti.math.clamp(sigma[d, d], 0.975, 1.0075)
            plastic *= sigma[d, d] / clamped
            sigma[d, d] = clamped
        F = U @ sigma @ V.transpose()
        hardening = ti.math.clamp(ti.exp(10 * (1 - plastic)), 0.1, 5.0)
        mu, lam = mu * hardening, lam * hardening
    J = sigma[0, 0] * sigma[1, 1]
    if material == WATER:
        mu = 0.0
        F = ti.Matrix.identity(ti.f32, 2) * ti.sqrt(J)
    shear = 2 * mu * (F - U @ V.transpose()) @ F.transpose()
    return shear + ti.Matrix.identity(ti.f32, 2) * lam * J * (J - 1), F, plastic
