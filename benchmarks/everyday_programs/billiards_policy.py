"""A small network learns to steer a cue ball on many tables at once, through soft collisions under a tape."""

import numpy as np

steps = 100
tables = 32
n_balls = 7
n_input = 4 * n_balls + 2
n_hidden = 32
radius = 0.04
dt = 0.004
learning_rate = 0.01


def build(ti):
    def scalar():
        return ti.field(dtype=ti.f32)

    def vec():
        return ti.Vector.field(2, dtype=ti.f32)

    x, v, impulse, goal = vec(), vec(), vec(), vec()
    features, hidden, action = scalar(), scalar(), scalar()
    weights1, bias1, weights2, bias2, loss = scalar(), scalar(), scalar(), scalar(), scalar()

    ti.root.dense(ti.i, steps + 1).dense(ti.jk, (tables, n_balls)).place(x, v, impulse)
    ti.root.dense(ti.ijk, (steps, tables, n_input)).place(features)
    ti.root.dense(ti.ijk, (steps, tables, n_hidden)).place(hidden)
    ti.root.dense(ti.ijk, (steps, tables, 2)).place(action)
    ti.root.dense(ti.ij, (n_hidden, n_input)).place(weights1)
    ti.root.dense(ti.ij, (2, n_hidden)).place(weights2)
    ti.root.dense(ti.i, n_hidden).place(bias1)
    ti.root.dense(ti.i, 2).place(bias2)
    ti.root.dense(ti.i, tables).place(goal)
    ti.root.place(loss)
    ti.root.lazy_grad()

    rng = np.random.default_rng(6)
    rack = [(0.3, 0.5)] + [
        (0.42 + 0.075 * i, 0.5 + 0.085 * (j - i / 2)) for i in range(3) for j in range(i + 1)
    ]
    start = np.zeros((2, steps + 1, tables, n_balls, 2), np.float32)
    start[0, 0] = rack + rng.normal(0, 0.002, (tables, n_balls, 2))
    start[1, 0, :, 0] = (0.8, 0)
    x.from_numpy(start[0])
    v.from_numpy(start[1])
    goal.from_numpy(rng.uniform(0.6, 0.9, (tables, 2)).astype(np.float32))
    weights1.from_numpy(rng.normal(0, 0.2, (n_hidden, n_input)).astype(np.float32))
    weights2.from_numpy(rng.normal(0, 0.2, (2, n_hidden)).astype(np.float32))

    @ti.kernel
    def observe(t: ti.i32):
        for k, i in ti.ndrange(tables, n_balls):
            for d in ti.static(range(2)):
                features[t, k, 4 * i + d] = x[t, k, i][d] - 0.5
                features[t, k, 4 * i + 2 + d] = v[t, k, i][d]
        for k in range(tables):
            for d in ti.static(range(2)):
                features[t, k, 4 * n_balls + d] = goal[k][d] - 0.5

    @ti.kernel
    def layer1(t: ti.i32):
        for k, i in ti.ndrange(tables, n_hidden):
            total = 0.0
            for j in ti.static(range(n_input)):
                total += weights1[i, j] * features[t, k, j]
            hidden[t, k, i] = ti.tanh(total + bias1[i])

    @ti.kernel
    def layer2(t: ti.i32):
        for k, i, j in ti.ndrange(tables, 2, n_hidden):
            action[t, k, i] += weights2[i, j] * hidden[t, k, j]

    @ti.kernel
    def steer(t: ti.i32):
        for k in range(tables):
            push = ti.Vector([action[t, k, 0] + bias2[0], action[t, k, 1] + bias2[1]])
            impulse[t + 1, k, 0] += dt * 2 * ti.tanh(push)

    @ti.kernel
    def collide(t: ti.i32):
        for k, i in ti.ndrange(tables, n_balls):
            for j in range(n_balls):
                if i != j:
                    offset = x[t, k, i] - x[t, k, j]
                    distance = offset.norm(1e-8)
                    if distance < 2 * radius:
                        impulse[t + 1, k, i] += dt * 1e5 * (2 * radius - distance) ** 2 * offset / distance

    @ti.kernel
    def advance(t: ti.i32):
        for k, i in ti.ndrange(tables, n_balls):
            new_v = 0.998 * v[t - 1, k, i] + impulse[t, k, i]
            v[t, k, i] = new_v
            x[t, k, i] = x[t - 1, k, i] + dt * new_v

    @ti.kernel
    def compute_loss():
        for k in range(tables):
            loss[None] += (x[steps, k, n_balls - 1] - goal[k]).norm_sqr() / tables

    @ti.kernel
    def descend(w: ti.template()):
        for index in ti.grouped(w):
            w[index] -= learning_rate * ti.max(ti.min(w.grad[index], 1.0), -1.0)

    def forward():
        for t in range(steps):
            observe(t)
            layer1(t)
            layer2(t)
            steer(t)
            collide(t)
            advance(t + 1)
        compute_loss()

    def step():
        impulse.fill(0)
        action.fill(0)
        with ti.ad.Tape(loss):
            forward()
        for w in (weights1, bias1, weights2, bias2):
            descend(w)

    return step, lambda: np.append(weights1.grad.to_numpy(), weights2.grad.to_numpy())
