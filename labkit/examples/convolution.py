"""A sparse 3 x 3 x 3 convolution layer, which has inputs and outputs only at the occupied voxels."""

import numpy as np

import labkit as ti
from labkit.examples._grids import load, make_blocks, shell

SIDE = 4


def _channels(occupied, weights):
    if np.ndim(occupied) != 3 or np.shape(weights)[:-2] != (3, 3, 3):
        raise ValueError("the voxels must have three axes, and the weights the shape (3, 3, 3, in, out)")
    return np.shape(weights)[3:]


def _checked(features, expected):
    if np.shape(features) != expected:
        raise ValueError(f"the features must have the shape {expected}, not {np.shape(features)}")
    return np.ascontiguousarray(features, np.float32)


@ti.data_oriented
class Convolution:
    """The features lie in the sparse grid, and a vector of voxels takes all 27 offsets at once.

    `weights` has the shape (3, 3, 3, inputs, outputs). The last axis of `x` and `y` is the channel.
    """

    def __init__(self, occupied, weights, *, grid="pointer"):
        self.inputs, self.outputs = _channels(occupied, weights)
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
        self.scatter(self.voxels, _checked(features, (len(self.voxels), self.inputs)))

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


@ti.data_oriented
class ListedConvolution:
    """The same layer, with a row of features for each voxel and a list of its occupied neighbours.

    The sparse grid only numbers the voxels. The lanes take the output channels, so none is ever idle.
    """

    def __init__(self, occupied, weights, *, grid="pointer"):
        self.inputs, self.outputs = _channels(occupied, weights)
        self.voxels = np.ascontiguousarray(np.argwhere(occupied), np.int32)
        count = len(self.voxels)
        self.weights = ti.field(ti.f32, (27, self.inputs, self.outputs))
        self.x, self.y = ti.field(ti.f32, (count, self.inputs)), ti.field(ti.f32, (count, self.outputs))
        self.lengths, self.neighbours = ti.field(ti.i32, count), ti.Vector.field(2, ti.i32, (count, 27))
        self.numbers = ti.field(ti.i32)  # From 1, since an empty voxel reads as 0.
        make_blocks(grid, np.shape(occupied), SIDE).dense(ti.ijk, SIDE).place(self.numbers)
        self.weights.from_numpy(np.reshape(weights, self.weights.shape).astype(np.float32))
        self.list_neighbours(self.voxels)

    def set_input(self, features):
        self.x.from_numpy(_checked(features, self.x.shape))

    def output(self):
        return self.y.to_numpy()

    @ti.kernel
    def list_neighbours(self, voxels: ti.types.ndarray()):
        for v in self.lengths:
            self.numbers[voxels[v, 0], voxels[v, 1], voxels[v, 2]] = v + 1
        for v in self.lengths:
            found = 0
            for a, b, c in ti.ndrange(3, 3, 3):
                number = self.numbers[voxels[v, 0] + a - 1, voxels[v, 1] + b - 1, voxels[v, 2] + c - 1]
                if number:
                    self.neighbours[v, found] = number - 1, 9 * a + 3 * b + c
                    found += 1
            self.lengths[v] = found

    @ti.kernel
    def forward(self):
        for v, output in self.y:
            total = 0.0
            for k in range(self.lengths[v]):
                row, offset = self.neighbours[v, k]
                part = 0.0  # Apart from the total, so that one neighbour need not wait for the last.
                for channel in ti.static(range(self.inputs)):
                    part += self.weights[offset, channel, output] * self.x[row, channel]
                total += part
            self.y[v, output] = total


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
