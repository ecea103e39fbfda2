"""Discs with spin settle in a box: discrete elements, with a list of contacts and Coulomb friction."""

import math

import numpy as np

SIDE = 160
COUNT = SIDE * SIDE
GRID = 160
CELL_CAPACITY = 8
MAX_CONTACTS = 6 * COUNT
DT = 2e-5
DENSITY, STIFFNESS, RESTITUTION, FRICTION = 100.0, 8e3, 0.3, 0.4


def build(ti):
    vec2 = ti.math.vec2

    @ti.dataclass
    class Grain:
        position: vec2
        velocity: vec2
        force: vec2
        spin: ti.f32
        torque: ti.f32
        radius: ti.f32
        mass: ti.f32

        @ti.func
        def surface_velocity(self, normal):
            return self.velocity + self.spin * self.radius * vec2(-normal.y, normal.x)

        @ti.func
        def inertia(self):
            return 0.5 * self.mass * self.radius**2

    @ti.dataclass
    class Contact:
        a: ti.i32
        b: ti.i32
        normal: vec2
        depth: ti.f32

    grains = Grain.field(shape=COUNT)
    contacts = Contact.field(shape=MAX_CONTACTS)
    contact_count = ti.field(ti.i32, shape=())
    cell_count = ti.field(ti.i32, shape=(GRID, GRID))
    cell_grains = ti.field(ti.i32, shape=(GRID, GRID, CELL_CAPACITY))

    rng = np.random.default_rng(1)
    lattice = np.stack(np.meshgrid(np.arange(SIDE), np.arange(SIDE)), -1).reshape(-1, 2)
    position = (lattice + 0.5 + rng.uniform(-0.04, 0.04, (COUNT, 2))) * 0.9 / SIDE
    radius = rng.uniform(0.42, 0.47, COUNT) / SIDE
    grains.position.from_numpy(position.astype(np.float32))
    grains.radius.from_numpy(radius.astype(np.float32))
    grains.mass.from_numpy((DENSITY * math.pi * radius**2).astype(np.float32))
    damping_ratio = 1 / math.sqrt(1 + (math.pi / math.log(RESTITUTION)) ** 2)

    @ti.func
    def cell_of(position):
        return ti.math.clamp(ti.floor(position * GRID, ti.i32), 0, GRID - 1)

    @ti.kernel
    def bin_grains():
        for i, j in cell_count:
            cell_count[i, j] = 0
        for g in grains:
            cell = cell_of(grains[g].position)
            slot = ti.atomic_add(cell_count[cell], 1)
            if slot < CELL_CAPACITY:
                cell_grains[cell.x, cell.y, slot] = g

    @ti.kernel
    def find_contacts():
        contact_count[None] = 0
        for a in grains:
            cell = cell_of(grains[a].position)
            for i in range(max(cell.x - 1, 0), min(cell.x + 2, GRID)):
                for j in range(max(cell.y - 1, 0), min(cell.y + 2, GRID)):
                    for slot in range(min(cell_count[i, j], CELL_CAPACITY)):
                        b = cell_grains[i, j, slot]
                        if b <= a:
                            continue
                        offset = grains[b].position - grains[a].position
                        depth = grains[a].radius + grains[b].radius - offset.norm()
                        if depth > 0:
                            k = ti.atomic_add(contact_count[None], 1)
                            if k < MAX_CONTACTS:
                                contacts[k] = Contact(a, b, offset.normalized(), depth)

    @ti.kernel
    def apply_gravity():
        for g in grains:
            grains[g].force = vec2(0, -9.81 * grains[g].mass)
            grains[g].torque = 0

    @ti.kernel
    def resolve_contacts():
        for k in range(min(contact_count[None], MAX_CONTACTS)):
            c = contacts[k]
            a, b = grains[c.a], grains[c.b]
            tangent = vec2(-c.normal.y, c.normal.x)
            relative = b.surface_velocity(-c.normal) - a.surface_velocity(c.normal)
            damping = 2 * damping_ratio * ti.sqrt(STIFFNESS * a.mass * b.mass / (a.mass + b.mass))
            spring = STIFFNESS * c.depth
            push = ti.math.clamp(spring - damping * relative.dot(c.normal), 0, 2 * spring)
            drag = ti.math.clamp(damping * relative.dot(tangent), -FRICTION * push, FRICTION * push)
            force = drag * tangent - push * c.normal
            grains[c.a].force += force
            grains[c.b].force -= force
            grains[c.a].torque += drag * a.radius
            grains[c.b].torque += drag * b.radius

    @ti.kernel
    def integrate():
        for g in grains:
            grain = grains[g]
            for d in ti.static(range(2)):
                if grain.position[d] < grain.radius:
                    grain.force[d] += STIFFNESS * (grain.radius - grain.position[d])
                elif grain.position[d] > 1 - grain.radius:
                    grain.force[d] -= STIFFNESS * (grain.position[d] + grain.radius - 1)
            grain.velocity += DT * grain.force / grain.mass
            grain.spin += DT * grain.torque / grain.inertia()
            grain.position += DT * grain.velocity
            grains[g] = grain

    def step():
        for _ in range(10):
            bin_grains()
            find_contacts()
            apply_gravity()
            resolve_contacts()
            integrate()

    return step, grains.velocity.to_numpy
