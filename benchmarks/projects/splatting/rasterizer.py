"""Blends Gaussians with one block of threads for each tile."""

from functools import cache

import taichi as ti
import torch
from gaussian import Gaussian2D, RasterConfig, conic_pdf, conic_pdf_with_grad
from taichi.lang.simt import block, warp
from tiles import map_to_tiles

WARP_SIZE = 32
FULL_MASK = 0xFFFFFFFF


@ti.func
def warp_sum(val: ti.f32):
    for offset in ti.static([16, 8, 4, 2, 1]):
        val += warp.shfl_down_f32(ti.u32(FULL_MASK), val, offset)
    return val


@ti.func
def warp_add_vector(dest: ti.template(), val: ti.template()):
    for i in ti.static(range(val.n)):
        total = warp_sum(val[i])
        if block.thread_idx() % WARP_SIZE == 0:
            ti.atomic_add(dest[i], total)


@cache
def make_kernels(config: RasterConfig, channels: int):
    feature_vec = ti.types.vector(channels, dtype=ti.f32)
    tile_size = config.tile_size
    tile_area = tile_size * tile_size

    @ti.func
    def locate(tile_id, thread, width):
        tiles_wide = (width + tile_size - 1) // tile_size
        corner = ti.math.ivec2(tile_id % tiles_wide, tile_id // tiles_wide) * tile_size
        return corner + ti.Vector([thread % tile_size, thread // tile_size])

    @ti.kernel
    def forward(
        points: ti.types.ndarray(Gaussian2D.vec, ndim=1),
        features: ti.types.ndarray(feature_vec, ndim=1),
        ranges: ti.types.ndarray(ti.math.ivec2, ndim=1),
        ids: ti.types.ndarray(ti.i32, ndim=1),
        image: ti.types.ndarray(feature_vec, ndim=2),
    ):
        height, width = image.shape
        ti.loop_config(block_dim=(tile_area))
        for tile_id, thread in ti.ndrange(ranges.shape[0], tile_area):
            pixel = locate(tile_id, thread, width)
            tile_point = ti.simt.block.SharedArray((tile_area,), dtype=Gaussian2D.vec)
            tile_feature = ti.simt.block.SharedArray((tile_area,), dtype=feature_vec)

            start, end = ranges[tile_id]
            transmittance = 1.0
            color = feature_vec(0.0)
            done = pixel.x >= width or pixel.y >= height

            for group in range((end - start + tile_area - 1) // tile_area):
                if ti.simt.block.sync_all_nonzero(ti.cast(done, ti.i32)):
                    break
                first = start + group * tile_area
                if first + thread < end:
                    point_id = ids[first + thread]
                    tile_point[thread] = points[point_id]
                    tile_feature[thread] = features[point_id]
                ti.simt.block.sync()

                for k in range(ti.min(tile_area, end - first)):
                    if done:
                        break
                    g = Gaussian2D.from_vec(tile_point[k])
                    alpha = g.alpha * conic_pdf(pixel + 0.5, g.uv, g.conic)
                    if alpha < ti.static(config.alpha_threshold):
                        continue
                    alpha = ti.min(alpha, config.max_alpha)
                    color += tile_feature[k] * alpha * transmittance
                    transmittance *= 1 - alpha
                    done = transmittance < 1e-6

            if pixel.x < width and pixel.y < height:
                image[pixel.y, pixel.x] = color

    @ti.kernel
    def backward(
        points: ti.types.ndarray(Gaussian2D.vec, ndim=1),
        features: ti.types.ndarray(feature_vec, ndim=1),
        ranges: ti.types.ndarray(ti.math.ivec2, ndim=1),
        ids: ti.types.ndarray(ti.i32, ndim=1),
        image: ti.types.ndarray(feature_vec, ndim=2),
        grad_image: ti.types.ndarray(feature_vec, ndim=2),
        grad_points: ti.types.ndarray(Gaussian2D.vec, ndim=1),
        grad_features: ti.types.ndarray(feature_vec, ndim=1),
    ):
        height, width = image.shape
        ti.loop_config(block_dim=tile_area)
        for i in range(ranges.shape[0] * tile_area):
            tile_id, thread = i // tile_area, i % tile_area
            pixel = locate(tile_id, thread, width)
            tile_ids = block.SharedArray((tile_area,), ti.i32)
            tile_point = block.SharedArray((tile_area,), Gaussian2D.vec)
            tile_grad_point = block.SharedArray((tile_area,), Gaussian2D.vec)
            tile_grad_feature = block.SharedArray((tile_area,), feature_vec)

            remaining = feature_vec(0.0)
            grad_pixel = ti.Vector.zero(ti.f32, channels)
            if all(pixel < ti.Vector([width, height])):
                remaining = image[pixel.yx]
                grad_pixel = grad_image[pixel.yx]

            transmittance = 1.0
            first, end = ranges[tile_id]
            while first < end:
                block.sync()
                if first + thread < end:
                    tile_ids[thread] = ids[first + thread]
                    tile_point[thread] = points[tile_ids[thread]]
                tile_grad_point[thread] = Gaussian2D.vec(0.0)
                tile_grad_feature[thread] = feature_vec(0.0)
                block.sync()

                for k in range(min(tile_area, end - first)):
                    g = Gaussian2D.from_vec(tile_point[k])
                    p, dp_duv, dp_dconic = conic_pdf_with_grad(pixel + 0.5, g.uv, g.conic)
                    alpha = ti.min(g.alpha * p, config.max_alpha)
                    has_grad = alpha >= config.alpha_threshold

                    grad_point = Gaussian2D.vec(0.0)
                    grad_feature = feature_vec(0.0)
                    if has_grad:
                        feature = features[tile_ids[k]]
                        remaining -= feature * alpha * transmittance
                        grad_feature = alpha * transmittance * grad_pixel
                        d_alpha = grad_pixel.dot(feature * transmittance - remaining / (1 - alpha))
                        if alpha < config.max_alpha:
                            grad_point = d_alpha * Gaussian2D.vec(g.alpha * dp_duv, g.alpha * dp_dconic, p)
                        transmittance *= 1 - alpha

                    if warp.any_nonzero(ti.u32(FULL_MASK), ti.i32(has_grad)):
                        warp_add_vector(tile_grad_point[k], grad_point)
                        warp_add_vector(tile_grad_feature[k], grad_feature)

                block.sync()
                if first + thread < end:
                    ti.atomic_add(grad_points[tile_ids[thread]], tile_grad_point[thread])
                    grad_features[tile_ids[thread]] += tile_grad_feature[thread]
                first += tile_area

    return forward, backward


class _Rasterize(torch.autograd.Function):
    @staticmethod
    def forward(ctx, points, features, depths, image_size, config):
        width, height = image_size
        forward, ctx.backward_kernel = make_kernels(config, features.shape[1])
        ids, ranges = map_to_tiles(points, depths, image_size, config)
        image = features.new_empty((height, width, features.shape[1]))
        forward(points, features, ranges, ids, image)
        ctx.save_for_backward(points, features, ranges, ids, image)
        return image

    @staticmethod
    def backward(ctx, grad_image):
        points, features, *_ = ctx.saved_tensors
        grad_points, grad_features = torch.zeros_like(points), torch.zeros_like(features)
        ctx.backward_kernel(
            *ctx.saved_tensors,
            grad_image=grad_image.contiguous(),
            grad_points=grad_points,
            grad_features=grad_features,
        )
        return grad_points, grad_features, None, None, None


def rasterize(points, features, depths, image_size, config):
    """The image, (height, width, channels), of packed Gaussians (n, 6) with these features."""
    return _Rasterize.apply(points.contiguous(), features.contiguous(), depths, image_size, config)


def rasterize_in_torch(points, features, depths, image_size, config):
    """The same image from every pair of a pixel and a Gaussian, for checking."""
    order = torch.argsort(depths)
    u, v, a, b, c, opacity = points[order].unbind(1)
    dx = torch.arange(image_size[0], device=u.device)[None, :, None] + 0.5 - u
    dy = torch.arange(image_size[1], device=u.device)[:, None, None] + 0.5 - v
    alpha = opacity * torch.exp(-0.5 * (a * dx**2 + c * dy**2) - b * dx * dy)
    alpha = alpha.clamp(max=config.max_alpha) * (alpha >= config.alpha_threshold)
    transmittance = torch.cumprod(1 - alpha, dim=-1) / (1 - alpha)
    return (alpha * transmittance) @ features[order]
