"""Particles, sorted by grid cell with a counting sort at every step."""

from functools import reduce

import numpy as np
import taichi as ti


@ti.data_oriented
class SerialScan:
    """An inclusive prefix sum for the back ends that PrefixSumExecutor does not support."""

    @ti.kernel
    def run(self, a: ti.template()):
        ti.loop_config(serialize=True)
        for i in range(1, a.shape[0]):
            a[i] += a[i - 1]


@ti.data_oriented
class ParticleSystem:
    material_solid = 0
    material_fluid = 1

    def __init__(self, config, particles_per_metre):
        self.cfg = config
        self.domain_start = np.array(self.cfg.get_cfg("domainStart"))
        self.domain_end = np.array(self.cfg.get_cfg("domainEnd"))
        self.domain_size = self.domain_end - self.domain_start
        self.dim = len(self.domain_size)
        assert self.dim == 3

        self.particle_diameter = 1.0 / particles_per_metre
        self.particle_radius = self.particle_diameter / 2
        self.support_radius = self.particle_radius * 4.0
        self.m_V0 = 0.8 * self.particle_diameter**self.dim
        self.particle_num = ti.field(int, shape=())

        self.grid_size = self.support_radius
        self.grid_num = np.ceil(self.domain_size / self.grid_size).astype(int)
        self.padding = self.particle_diameter

        blocks = [(b, self.material_fluid) for b in self.cfg.get_fluid_blocks()]
        blocks += [(b, self.material_solid) for b in self.cfg.get_rigid_blocks()]
        self.blocks = blocks
        self.particle_max_num = sum(len(self.sample_cube(b["start"], b["end"])) for b, _ in blocks)
        n = self.particle_max_num

        cells = int(reduce(lambda x, y: x * y, self.grid_num))
        self.grid_particles_num = ti.field(int, shape=cells)
        self.grid_particles_num_temp = ti.field(int, shape=cells)
        self.prefix_sum_executor = ti.algorithms.PrefixSumExecutor(self.grid_particles_num.shape[0])

        self.id = ti.field(dtype=int, shape=n)
        self.x = ti.Vector.field(self.dim, dtype=float, shape=n)
        self.v = ti.Vector.field(self.dim, dtype=float, shape=n)
        self.m_V = ti.field(dtype=float, shape=n)
        self.material = ti.field(dtype=int, shape=n)
        self.color = ti.Vector.field(3, dtype=int, shape=n)
        self.acceleration = ti.Vector.field(self.dim, dtype=float, shape=n)
        self.density = ti.field(dtype=float, shape=n)
        self.pressure = ti.field(dtype=float, shape=n)

        # Buffers for the sort
        self.sorted_fields = [self.id, self.x, self.v, self.m_V, self.material, self.color]
        self.buffers = [
            ti.Vector.field(f.n, f.dtype, f.shape)
            if isinstance(f, ti.MatrixField)
            else ti.field(f.dtype, f.shape)
            for f in self.sorted_fields
        ]
        self.grid_ids = ti.field(int)
        self.grid_ids_new = ti.field(int)
        ti.root.dense(ti.i, n).place(self.grid_ids, self.grid_ids_new)

        self.color_vis_buffer = ti.Vector.field(3, dtype=float, shape=n)
        self.reset()

    def reset(self):
        self.particle_num[None] = 0
        for block, material in self.blocks:
            positions = self.sample_cube(block["start"], block["end"])
            velocity = np.full_like(positions, block.get("velocity", [0, 0, 0]), dtype=np.float32)
            color = np.stack([np.full(len(positions), c, dtype=np.int32) for c in block["color"]], axis=1)
            self._add_particles(positions.shape[0], positions, velocity, material, color)

    def sample_cube(self, lower, upper):
        axes = [np.arange(lower[i], upper[i], self.particle_diameter) for i in range(self.dim)]
        positions = np.array(np.meshgrid(*axes, sparse=False, indexing="ij"), dtype=np.float32)
        return np.ascontiguousarray(positions.reshape(self.dim, -1).transpose())

    @ti.kernel
    def _add_particles(
        self,
        new_particles_num: int,
        positions: ti.types.ndarray(),
        velocity: ti.types.ndarray(),
        material: int,
        color: ti.types.ndarray(),
    ):
        for p in range(self.particle_num[None], self.particle_num[None] + new_particles_num):
            k = p - self.particle_num[None]
            v = ti.Vector.zero(float, self.dim)
            x = ti.Vector.zero(float, self.dim)
            for d in ti.static(range(self.dim)):
                v[d] = velocity[k, d]
                x[d] = positions[k, d]
            self.id[p] = p
            self.x[p] = x
            self.v[p] = v
            self.m_V[p] = self.m_V0
            self.material[p] = material
            self.color[p] = ti.Vector([color[k, i] for i in range(3)])
        self.particle_num[None] += new_particles_num

    @ti.func
    def pos_to_index(self, pos):
        return (pos / self.grid_size).cast(int)

    @ti.func
    def flatten_grid_index(self, index):
        return index[0] * self.grid_num[1] * self.grid_num[2] + index[1] * self.grid_num[2] + index[2]

    @ti.kernel
    def update_grid_id(self):
        for I in ti.grouped(self.grid_particles_num):
            self.grid_particles_num[I] = 0
        for I in ti.grouped(self.x):
            grid_index = self.flatten_grid_index(self.pos_to_index(self.x[I]))
            self.grid_ids[I] = grid_index
            ti.atomic_add(self.grid_particles_num[grid_index], 1)
        for I in ti.grouped(self.grid_particles_num):
            self.grid_particles_num_temp[I] = self.grid_particles_num[I]

    @ti.kernel
    def counting_sort(self):
        for i in range(self.particle_max_num):
            I = self.particle_max_num - 1 - i
            base_offset = 0
            if self.grid_ids[I] - 1 >= 0:
                base_offset = self.grid_particles_num[self.grid_ids[I] - 1]
            self.grid_ids_new[I] = (
                ti.atomic_sub(self.grid_particles_num_temp[self.grid_ids[I]], 1) - 1 + base_offset
            )

        for I in ti.grouped(self.grid_ids):
            new_index = self.grid_ids_new[I]
            for field, buffer in ti.static(zip(self.sorted_fields, self.buffers)):
                buffer[new_index] = field[I]

        for I in ti.grouped(self.x):
            for k in ti.static(range(len(self.buffers))):
                self.sorted_fields[k][I] = self.buffers[k][I]

    def sort_particles(self):
        self.update_grid_id()
        try:
            self.prefix_sum_executor.run(self.grid_particles_num)
        except RuntimeError:  # It needs CUDA or Vulkan.
            self.prefix_sum_executor = SerialScan()
            self.prefix_sum_executor.run(self.grid_particles_num)
        self.counting_sort()

    @ti.func
    def for_all_neighbors(self, p_i, task: ti.template(), ret: ti.template()):
        center_cell = self.pos_to_index(self.x[p_i])
        for offset in ti.grouped(ti.ndrange(*((-1, 2),) * self.dim)):
            cell = center_cell + offset
            if (cell >= 0).all() and all(cell < ti.Vector(self.grid_num)):
                index = self.flatten_grid_index(cell)
                start = 0 if index == 0 else self.grid_particles_num[ti.max(index - 1, 0)]
                for p_j in range(start, self.grid_particles_num[index]):
                    if p_i[0] != p_j and (self.x[p_i] - self.x[p_j]).norm() < self.support_radius:
                        task(p_i, p_j, ret)

    @ti.kernel
    def update_colors(self, by_speed: bool):
        for i in self.x:
            c = self.color[i] / 255.0
            if by_speed and self.material[i] == self.material_fluid:
                c = ti.math.mix(c, ti.math.vec3(1.0), ti.math.smoothstep(0.5, 5.0, self.v[i].norm()))
            self.color_vis_buffer[i] = c

    def dump(self):
        """The positions, in the order in which the particles were added."""
        return self.x.to_numpy()[np.argsort(self.id.to_numpy())]
