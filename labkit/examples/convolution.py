"""A sparse 3 x 3 x 3 convolution layer, which has inputs and outputs only at the occupied voxels."""

import numpy as np

import labkit as ti
from labkit.examples._grids import load, make_blocks, shell

SIDE = 4


@ti.data_oriented
class Convolution:
    """`weights` has the shape (3, 3, 3, inputs, outputs). The last axis of `x` and `y` is the channel."""

    def __init__(self, occupied, weights, *, grid="pointer"):
        if np.ndim(occupied) != 3 or np.shape(weights)[:-2] != (3, 3, 3):
            raise ValueError("the voxels must have three axes, and the weights the shape (3, 3, 3, in, out)")
        self.inputs, self.outputs = np.shape(weights)[3:]
        self.weights = ti.Vector.field(self.outputs, ti.f32, (3, 3, 3, self.inputs))
        self.occupied, self.x, self.y = ti.field(ti.i32), ti.field(ti.f32), ti.field(ti.f32)
        blocks = make_blocks(grid, np.shape(occupied), SIDE)
        blocks.dense(ti.ijk, SIDE).place(self.occupied)
        blocks.dense(ti.l, self.inputs).dense(ti.ijk, SIDE).place(self.x)
        blocks.dense(ti.l, self.outputs).dense(ti.ijk, SIDE).place(self.y)
        self.weights.from_numpy(np.asarray(weights, np.float32))
        load(self.occupied, np.asarray(occupied, np.int32))
        self.voxels = np.ascontiguousarray(np.argwhere(occupied), np.int32)

    def set_input(self, features):
        """`features` has a row for each of `voxels`."""
        if np.shape(features) != (expected := (len(self.voxels), self.inputs)):
            raise ValueError(f"the features must have the shape {expected}, not {np.shape(features)}")
        self.scatter(self.voxels, np.ascontiguousarray(features, np.float32))

    def output(self):
        features = np.empty((len(self.voxels), self.outputs), np.float32)
        self.gather(self.voxels, features)
        return features

    @ti.kernel
    def forward(self):
        for i, j, k in self.occupied:
            if self.occupied[i, j, k]:
                total = ti.Vector.zero(ti.f32, self.outputs)
                for channel in range(self.inputs):
                    for a, b, c in ti.static(ti.ndrange(3, 3, 3)):
                        total += (
                            self.weights[a, b, c, channel] * self.x[i + a - 1, j + b - 1, k + c - 1, channel]
                        )
                for channel in ti.static(range(self.outputs)):
                    self.y[i, j, k, channel] = total[channel]

    @ti.kernel
    def scatter(self, voxels: ti.types.ndarray(), features: ti.types.ndarray()):
        for v, channel in ti.ndrange(voxels.shape[0], self.inputs):
            self.x[voxels[v, 0], voxels[v, 1], voxels[v, 2], channel] = features[v, channel]

    @ti.kernel
    def gather(self, voxels: ti.types.ndarray(), features: ti.types.ndarray()):
        for v, channel in features:
            features[v, channel] = self.y[voxels[v, 0], voxels[v, 1], voxels[v, 2], channel]


def random_layer(n, occupancy, channels=16, *, hollow=True):
    """A shell or a ball that fills about `occupancy` of the grid, up to 0.44, with weights and features."""
    cubed = occupancy * 3 / (4 * np.pi)
    inner, outer = (np.cbrt(max(0.475**3 - cubed, 0)), 0.475) if hollow else (0, np.cbrt(cubed))
    rng, occupied = np.random.default_rng(0), shell(n, inner, outer)
    weights = rng.standard_normal((3, 3, 3, channels, channels), np.float32) / (27 * channels) ** 0.5
    return occupied, weights, rng.standard_normal((occupied.sum(), channels), np.float32)


def main():
    ti.init()
    occupied, weights, features = random_layer(128, 0.02)
    layer = Convolution(occupied, weights)
    layer.set_input(features)
    layer.forward()
    print(f"{occupied.mean():.1%} of the voxels are occupied; the output is {layer.output().shape}")


if __name__ == "__main__":
    main()
