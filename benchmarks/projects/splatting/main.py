"""Fits a picture with 2D Gaussians, through a tile-based splatting layer for torch."""

import argparse
import math
import time

import numpy as np
import taichi as ti
import torch
from gaussian import RasterConfig
from rasterizer import rasterize, rasterize_in_torch
from torch import nn


class Splats(nn.Module):
    def __init__(self, n, size):
        super().__init__()
        self.size = size
        self.position = nn.Parameter(torch.rand(n, 2))
        self.log_scale = nn.Parameter(torch.randn(n, 2) * 0.2 + math.log(0.6 / n**0.5))
        self.angle = nn.Parameter(torch.rand(n) * math.pi)
        self.opacity = nn.Parameter(torch.zeros(n))
        self.color = nn.Parameter(torch.rand(n, 3))
        self.register_buffer("depth", torch.rand(n) + 0.1)

    def forward(self, config, rasterizer=rasterize):
        cos, sin = self.angle.cos(), self.angle.sin()
        p, q = (self.log_scale.exp() * self.size).pow(-2).unbind(1)
        conic = [p * cos**2 + q * sin**2, (p - q) * cos * sin, p * sin**2 + q * cos**2]
        u, v = (self.position * self.size).unbind(1)
        points = torch.stack([u, v, *conic, self.opacity.sigmoid()], dim=1)
        return rasterizer(points, self.color, self.depth, (self.size, self.size), config)


def sunset(size):
    y, x = torch.meshgrid(*[torch.linspace(0, 1, size)] * 2, indexing="ij")
    picture = torch.stack([1 - 0.7 * y, 0.55 - 0.3 * y, 0.2 + 0.5 * y], dim=-1)
    picture[(x - 0.6) ** 2 + (y - 0.55) ** 2 < 0.03] = torch.tensor([1.0, 0.95, 0.6])
    picture[y < 0.35 + 0.08 * torch.sin(9 * x)] = torch.tensor([0.1, 0.2, 0.25])
    return picture


def check(model, target, config):
    results = []
    for rasterizer in (rasterize, rasterize_in_torch):
        image = model(config, rasterizer)
        loss = (image - target).square().sum()
        results.append([image, *torch.autograd.grad(loss, list(model.parameters()))])
    for ours, theirs in zip(*results, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-3 * theirs.abs().max().item())
    print("The image and its gradients agree with torch's.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128, help="pixels across the picture")
    parser.add_argument("--length", type=int, help="stop after this many frames")
    parser.add_argument("--save", help="write the final picture to this .npy file")
    parser.add_argument("--headless", action="store_true")
    parser.add_argument("--check", action="store_true", help="first compare with plain torch")
    args = parser.parse_args()

    ti.init(arch=ti.cuda, device_memory_GB=0.5, log_level=ti.INFO)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)

    config = RasterConfig()
    target = sunset(args.size).to(device)
    model = Splats(4 * args.size, args.size).to(device)
    if args.check:
        check(model, target, config)
    optimizer = torch.optim.Adam(
        [
            {"params": [model.position], "lr": 0.003},
            {"params": [model.log_scale, model.angle, model.opacity, model.color], "lr": 0.03},
        ]
    )

    gui = ti.GUI("Splatting", res=(2 * args.size, args.size), show_gui=not args.headless)
    while gui.running:
        optimizer.zero_grad()
        image = model(config)
        loss = nn.functional.mse_loss(image, target)
        loss.backward()
        optimizer.step()

        both = torch.cat([image.detach().clamp(0, 1), target], dim=1)
        gui.set_image(both.transpose(0, 1).cpu().numpy())
        gui.show()
        if gui.frame == 1:
            start = time.perf_counter()  # The first frame compiles the kernels.
        if gui.frame == args.length:
            break

    print(f"PSNR {-10 * math.log10(loss.item()):.1f} dB")
    if gui.frame > 1:
        print(f"{(time.perf_counter() - start) / (gui.frame - 1) * 1e3:.3f} ms per frame")
    if args.save:
        np.save(args.save, image.detach().cpu().numpy())


if __name__ == "__main__":
    main()
