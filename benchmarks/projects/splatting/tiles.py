"""Lists the Gaussians that overlap each tile, front to back."""

import taichi as ti
import torch
from gaussian import Gaussian2D
from taichi.math import ivec2


@ti.func
def tile_bounds(g: Gaussian2D, tiles: ivec2, tile_size: ti.template(), sigmas: ti.f32):
    r = g.radius(sigmas)
    lower = ti.math.clamp(ti.floor((g.uv - r) / tile_size, ti.i32), 0, tiles)
    upper = ti.math.clamp(ti.ceil((g.uv + r) / tile_size, dtype=ti.i32), 0, tiles)
    return lower, upper


@ti.kernel
def count_overlaps(
    gaussians: ti.types.ndarray(Gaussian2D.vec, ndim=1),
    tiles: ivec2,
    config: ti.template(),
    counts: ti.types.ndarray(ti.i32, ndim=1),
):
    ti.loop_config(block_dim=128)
    for idx in range(gaussians.shape[0]):
        g = Gaussian2D.from_vec(gaussians[idx])
        lower, upper = tile_bounds(g, tiles, config.tile_size, config.sigmas)
        counts[idx] = (upper - lower).x * (upper - lower).y


@ti.kernel
def generate_keys(
    gaussians: ti.types.ndarray(Gaussian2D.vec, ndim=1),
    depths: ti.types.ndarray(ti.f32, ndim=1),
    offsets: ti.types.ndarray(ti.i64, ndim=1),
    tiles: ivec2,
    config: ti.template(),
    keys: ti.types.ndarray(ti.i64, ndim=1),
    ids: ti.types.ndarray(ti.i32, ndim=1),
):
    for idx in gaussians:
        g = Gaussian2D.from_vec(gaussians[idx])
        lower, upper = tile_bounds(g, tiles, config.tile_size, config.sigmas)
        k = ti.cast(offsets[idx], ti.i32)
        # Positive floats sort as their bits do.
        depth_bits = ti.cast(ti.bit_cast(depths[idx], ti.u32), ti.i64)
        for tile in ti.grouped(ti.ndrange((lower.x, upper.x), (lower.y, upper.y))):
            keys[k] = (ti.i64(tile.x + tile.y * tiles.x) << 32) | depth_bits
            ids[k] = idx
            k += 1


@ti.kernel
def find_ranges(keys: ti.types.ndarray(ti.i64, ndim=1), ranges: ti.types.ndarray(ivec2, ndim=1)):
    n = keys.shape[0]
    for i in range(n):
        tile = ti.i32(keys[i] >> 32)
        previous, following = -1, -1
        if i > 0:
            previous = ti.i32(keys[i - 1] >> 32)
        if i < n - 1:
            following = ti.i32(keys[i + 1] >> 32)
        if tile != previous:
            ranges[tile][0] = i
        if tile != following:
            ranges[tile].y = i + 1


@torch.no_grad()
def map_to_tiles(gaussians, depths, image_size, config):
    device = gaussians.device
    tiles = ivec2([-(-x // config.tile_size) for x in image_size])
    counts = torch.empty(gaussians.shape[0], dtype=torch.int32, device=device)
    count_overlaps(gaussians.detach(), tiles, config, counts)

    ends = torch.cumsum(counts, dim=0)
    total = ends[-1].item()
    keys = torch.empty((total,), dtype=torch.int64, device=device)
    ids = torch.empty((total,), dtype=torch.int32, device=device)
    ranges = torch.zeros((tiles.x * tiles.y, 2), dtype=torch.int32, device=device)
    if total > 0:
        generate_keys(gaussians.detach(), depths, ends - counts, tiles, config, keys, ids)
        keys, order = torch.sort(keys)
        ids = ids[order].contiguous()
        find_ranges(keys, ranges)
    return ids, ranges
