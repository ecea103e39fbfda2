"""The same steps in JAX, each compiled whole. They keep no intermediate, so XLA may fuse more."""

import jax
import jax.numpy as jnp


def _stepping(advance, state, times, pick=lambda state: state):
    compiled = jax.jit(
        lambda state: jax.lax.fori_loop(0, times, lambda _, s: advance(s), state), donate_argnums=0
    )
    held = [jax.tree.map(jnp.array, state)]

    def step():
        held[0] = jax.block_until_ready(compiled(held[0]))

    return step, lambda: pick(held[0])


def _around(u):
    inner = (slice(1, -1),) * u.ndim
    sides = (slice(None, -2), slice(2, None))
    return sum(u[(*inner[:axis], side, *inner[axis + 1 :])] for axis in range(u.ndim) for side in sides)


def jacobi(start, sweeps):
    def sweep(state):
        u, source = state
        return jnp.pad(0.25 * (_around(u) - source), 1), source

    return _stepping(sweep, (0 * start, start[1:-1, 1:-1]), sweeps, lambda state: state[0])


def heat(start, sweeps):
    return _stepping(
        lambda u: jnp.pad(0.4 * u[1:-1, 1:-1, 1:-1] + 0.1 * _around(u), 1, "edge"), start, sweeps
    )


def wave(start, sweeps):
    def advance(state):
        u, before = state
        return jnp.pad((u - before)[1:-1, 1:-1] + 0.25 * _around(u), 1, "edge"), u

    return _stepping(advance, (start, start), sweeps, lambda state: state[0])


def chain(start, _):
    def advance(state):
        x, v = state
        v += 0.01 * (-2 * x - 0.1 * v)
        return jnp.clip(x + 0.01 * v, -0.9, 0.9), v

    return _stepping(advance, (start, 0 * start), 1, lambda state: state[0])


def edges(start, _):
    def detect(state):
        image = state[0]
        rows = jnp.pad(0.25 * (image[1:-1, :-2] + image[1:-1, 2:]) + 0.5 * image[1:-1, 1:-1], 1)
        blurred = jnp.pad(0.25 * (rows[:-2, 1:-1] + rows[2:, 1:-1]) + 0.5 * rows[1:-1, 1:-1], 1)
        dx, dy = blurred[2:, 1:-1] - blurred[:-2, 1:-1], blurred[1:-1, 2:] - blurred[1:-1, :-2]
        return image, jnp.pad(jnp.sqrt(dx**2 + dy**2), 1)

    return _stepping(detect, (start, 0 * start), 1, lambda state: state[1])
