"""A controller optimized through a whole simulation: a body of springs learns to crawl."""

import numpy as np

import labkit as ti

SPACING, FLOOR = 0.05, 0.1
DT, GRAVITY = 0.004, 4.0
STIFFNESS, DASHPOT, STROKE = 4000.0, 15.0, 0.2
GROUND, FRICTION = 8000.0, 10.0
BEAT = 20.0


@ti.data_oriented
class Crawler:
    """Each spring's rest length follows a clock, through weights that are learnt.

    Every field has the time as its first index, so that no value is overwritten under the tape.
    """

    def __init__(self, steps: int, length: int = 5):
        self.steps, self.rate = steps, 0.4
        points = np.array([(0.1 + i * SPACING, FLOOR + j * SPACING) for i in range(length) for j in range(2)])
        distances = np.linalg.norm(points[:, None] - points, axis=-1)
        self.pairs = np.argwhere(np.triu(distances < 1.5 * SPACING, 1))
        self.ends, self.rest = ti.Vector.field(2, int, len(self.pairs)), ti.field(float, len(self.pairs))
        self.x, self.v, self.force = (
            ti.Vector.field(2, float, (steps + 1, len(points)), needs_grad=True) for _ in range(3)
        )
        self.weights = ti.Vector.field(3, float, len(self.pairs), needs_grad=True)
        self.loss = ti.field(float, (), needs_grad=True)
        self.ends.from_numpy(self.pairs)
        self.rest.from_numpy(distances[tuple(self.pairs.T)])
        self.x.from_numpy(np.broadcast_to(points, (steps + 1, *points.shape)))
        self.weights.from_numpy(np.random.default_rng(0).normal(0, 0.1, (len(self.pairs), 3)))

    @ti.kernel
    def step(self, t: int):
        for s in self.ends:
            a, b = self.ends[s]
            clock = ti.Vector([ti.sin(BEAT * DT * t), ti.cos(BEAT * DT * t), 1])
            wanted = self.rest[s] * (1 + STROKE * ti.tanh(self.weights[s].dot(clock)))
            along = self.x[t, b] - self.x[t, a]
            parting = along.normalized().dot(self.v[t, b] - self.v[t, a])
            pull = (STIFFNESS * (along.norm() - wanted) + DASHPOT * parting) * along.normalized()
            self.force[t, a] += pull
            self.force[t, b] -= pull
        for i in range(self.x.shape[1]):
            support = GROUND * ti.max(FLOOR - self.x[t, i].y, 0)
            v = self.v[t, i] + DT * (self.force[t, i] + ti.Vector([0, support - GRAVITY]))
            v /= 1 + DT * FRICTION * support
            self.v[t + 1, i] = v
            self.x[t + 1, i] = self.x[t, i] + DT * v

    @ti.kernel
    def measure(self):
        for i in range(self.x.shape[1]):
            self.loss[None] += (self.x[0, i].x - self.x[self.steps, i].x) / self.x.shape[1]

    def simulate(self) -> float:
        """Gives how far the body has got."""
        self.force.fill(0)
        self.loss[None] = 0
        for t in range(self.steps):
            self.step(t)
        self.measure()
        return float(-self.loss[None])

    def learn(self) -> float:
        """One step of gradient descent, each a little shorter. Gives the distance before it."""
        with ti.ad.Tape(self.loss):
            distance = self.simulate()
        gradient = self.weights.grad.to_numpy()
        self.weights.from_numpy(self.weights.to_numpy() - self.rate * gradient / np.linalg.norm(gradient))
        self.rate *= 0.95
        return distance


def main():
    ti.init()
    crawler = Crawler(600)
    gui = ti.GUI("Learning to crawl", 512, background_color=0x0B1020)

    def frames():
        while True:
            for _ in range(4):
                distance = crawler.learn()
            for x in crawler.x.to_numpy()[::8]:
                gui.line((0, FLOOR), (1, FLOOR), color=0x56607A)
                gui.lines(x[crawler.pairs[:, 0]], x[crawler.pairs[:, 1]], radius=2, color=0xFFB454)
                gui.text(f"distance {distance:.3f}", (0.05, 0.95))
                yield

    film = frames()
    gui.animate(lambda: next(film))


if __name__ == "__main__":
    main()
