"""Cloth that you can drag with the mouse, by extended position-based dynamics.

The right mouse button and W, A, S, D move the camera, and R starts again.
"""

import numpy as np

import labkit as ti

tm, vec3 = ti.math, ti.math.vec3


@ti.dataclass
class Ball:
    center: vec3
    radius: float

    @ti.func
    def push_out(self, p):
        offset = p - self.center
        if offset.norm() < self.radius:
            p = self.center + offset.normalized(1e-9) * self.radius
        return p


Spring = ti.types.struct(ends=tm.ivec2, rest=ti.f32, bends=ti.i32)


@ti.data_oriented
class Cloth:
    """`n` x `n` vertices, hung from two corners above a ball."""

    # (di, dj, whether the spring resists bending)
    OFFSETS = ((1, 0, 0), (0, 1, 0), (1, 1, 0), (1, -1, 0), (2, 0, 1), (0, 2, 1))

    def __init__(self, n, substeps=20):
        self.n = n
        self.substeps = substeps
        self.dt = 1 / 60 / substeps
        self.gravity = 9.8
        self.wind = 0.0
        self.bend_compliance = 1e-5

        self.pos = ti.Vector.field(3, float)
        self.prev = ti.Vector.field(3, float)
        self.vel = ti.Vector.field(3, float)
        self.correction = ti.Vector.field(3, float)
        self.inv_mass = ti.field(float)
        for field in (self.pos, self.prev, self.vel, self.correction, self.inv_mass):
            ti.root.dense(ti.i, n * n).place(field)
        self.colors = tm.vec3.field(shape=n * n)
        self.indices = ti.field(ti.i32, shape=(n - 1) * (n - 1) * 6)
        self.springs = Spring.field(shape=sum((n - di) * (n - abs(dj)) for di, dj, _ in self.OFFSETS))

        self.ball = Ball.field(shape=(1,))
        self.ball[0] = Ball(center=vec3(0, 0.35, 0.1), radius=0.25)
        self.grabbed = ti.field(int, shape=())
        self.target = ti.Vector.field(3, float, shape=())

        self.reset()
        self.init_springs()
        self.init_mesh()

    @ti.func
    def index(self, i, j):
        return i * self.n + j

    @ti.kernel
    def reset(self):
        self.grabbed[None] = -1
        for i, j in ti.ndrange(self.n, self.n):
            k = self.index(i, j)
            self.pos[k] = [i / (self.n - 1) - 0.5, 0.8, j / (self.n - 1) - 0.5]
            self.vel[k] = 0, 0, 0
            self.inv_mass[k] = 0 if j == 0 and (i == 0 or i == self.n - 1) else 1

    @ti.kernel
    def init_springs(self):
        count = 0
        ti.loop_config(serialize=True)
        for i, j in ti.ndrange(self.n, self.n):
            for di, dj, bends in ti.static(self.OFFSETS):
                if i + di < self.n and 0 <= j + dj < self.n:
                    a, b = self.index(i, j), self.index(i + di, j + dj)
                    rest = tm.distance(self.pos[a], self.pos[b])
                    self.springs[ti.atomic_add(count, 1)] = Spring(tm.ivec2(a, b), rest, bends)

    @ti.kernel
    def init_mesh(self):
        for i, j in ti.ndrange(self.n - 1, self.n - 1):
            quad = i * (self.n - 1) + j
            for k, corner in ti.static(enumerate([(0, 0), (1, 0), (0, 1), (1, 1), (0, 1), (1, 0)])):
                self.indices[quad * 6 + k] = self.index(i + corner[0], j + corner[1])
        for i, j in ti.ndrange(self.n, self.n):
            if (i * 8 // self.n + j * 8 // self.n) % 2 == 0:
                self.colors[self.index(i, j)] = (0.22, 0.72, 0.52)
            else:
                self.colors[self.index(i, j)] = (1, 0.334, 0.52)

    @ti.kernel
    def predict(self, gravity: float, wind: vec3):
        for k in self.pos:
            self.prev[k] = self.pos[k]
            if self.inv_mass[k] == 0.0:
                continue
            self.vel[k] += self.dt * (wind * (1 + 0.5 * ti.sin(9 * self.pos[k].x)) - vec3(0, gravity, 0))
            self.pos[k] += self.dt * self.vel[k]

    @ti.kernel
    def solve_springs(self, bend_compliance: ti.f32):
        self.correction.fill(0)
        for s in self.springs:
            a, b = self.springs[s].ends
            d = self.pos[a] - self.pos[b]
            alpha = ti.select(self.springs[s].bends, bend_compliance / self.dt**2, 0.0)
            step = (self.springs[s].rest - d.norm()) / (self.inv_mass[a] + self.inv_mass[b] + alpha + 1e-9)
            self.correction[a] += self.inv_mass[a] * step * d.normalized(1e-9)
            self.correction[b] -= self.inv_mass[b] * step * d.normalized(1e-9)
        for k in self.pos:
            self.pos[k] += 0.25 * self.correction[k]  # Jacobi iterations overshoot without relaxation.

    @ti.kernel
    def finish(self):
        for k in self.pos:
            if k == self.grabbed[None] and self.inv_mass[k] > 0:
                self.pos[k] = tm.mix(self.pos[k], self.target[None], 0.1)
            self.pos[k] = self.ball[0].push_out(self.pos[k])
            self.pos[k].y = max(self.pos[k].y, 0.005)
            self.vel[k] = (self.pos[k] - self.prev[k]) / self.dt * ti.exp(-self.dt)

    def step(self):
        for _ in range(self.substeps):
            self.predict(self.gravity, ti.Vector([0, 0, self.wind]))
            self.solve_springs(self.bend_compliance)
            self.finish()


def cursor_ray(window, camera):
    """The origin and the direction of the ray from the camera through the cursor."""
    width, height = window.get_window_shape()
    x, y = window.get_cursor_pos()
    # The matrices multiply row vectors.
    inverse = np.linalg.inv(camera.get_view_matrix() @ camera.get_projection_matrix(width / height))
    point = np.array([2 * x - 1, 2 * y - 1, 0.5, 1]) @ inverse
    origin = camera.curr_position.to_numpy()
    direction = point[:3] / point[3] - origin
    return origin, direction / np.linalg.norm(direction)


@ti.func
def intersect(origin, direction, a, b, c):
    """The distance along a ray to a triangle, or infinity (Moller and Trumbore)."""
    t = ti.math.inf
    m = ti.Matrix.cols([-direction, b - a, c - a])
    if abs(m.determinant()) > 1e-12:
        tuv = m.inverse() @ (origin - a)
        if tuv.min() >= 0 and tuv.yz.sum() <= 1:
            t = tuv.x
    return t


@ti.data_oriented
class Picker:
    """Holds the vertex under the cursor at the distance at which it was picked."""

    def __init__(self, cloth):
        self.cloth = cloth
        self.depth = None

    @ti.kernel
    def cast(self, origin: vec3, direction: vec3) -> tuple[ti.i32, ti.f32]:
        pos, indices = ti.static(self.cloth.pos, self.cloth.indices)
        vertex, nearest = -1, 1e30
        ti.loop_config(serialize=True)
        for f in range(indices.shape[0] // 3):
            t = intersect(origin, direction, *[pos[indices[3 * f + k]] for k in ti.static(range(3))])
            if t < nearest:
                vertex, nearest = indices[3 * f], t
        return vertex, nearest

    def press(self, origin, direction):
        vertex, depth = self.cast(vec3(origin), vec3(*direction))
        if vertex >= 0:
            self.cloth.grabbed[None], self.depth = vertex, depth
            self.drag(origin, direction)

    def drag(self, origin, direction):
        if self.depth is not None:
            self.cloth.target[None] = origin + self.depth * direction

    def release(self):
        self.cloth.grabbed[None], self.depth = -1, None


class Viewer:
    """The window: the scene, the controls and the mouse."""

    def __init__(self, cloth):
        self.cloth = cloth
        self.picker = Picker(cloth)
        self.window = ti.ui.Window("Cloth", res=(800, 600), vsync=True)
        self.canvas = self.window.get_canvas()
        self.canvas.set_background_color((0.9, 0.92, 0.95))
        self.scene = self.window.get_scene()
        self.gui = self.window.get_gui()
        self.camera = ti.ui.make_camera()
        self.camera.position(1.2, 1.2, 1.8)
        self.camera.lookat(0, 0.45, 0)
        self.camera.projection_mode(ti.ui.ProjectionMode.Perspective)
        self.wireframe = False

        self.floor = ti.Vector.field(3, ti.f32, 6)
        corners = [[-1, 0, -1], [-1, 0, 1], [1, 0, 1], [-1, 0, -1], [1, 0, 1], [1, 0, -1]]
        self.floor.from_numpy(np.array(corners, dtype=np.float32))

    def handle_input(self):
        window = self.window
        self.camera.track_user_inputs(window, movement_speed=0.03, hold_key=ti.ui.RMB)
        for e in window.get_events(ti.ui.PRESS):
            if e.key == ti.ui.LMB:
                self.picker.press(*cursor_ray(window, self.camera))
            elif e.key == "r":
                self.cloth.reset()
            elif e.key == ti.ui.ESCAPE:
                window.running = False
        if window.is_pressed(ti.ui.LMB):
            self.picker.drag(*cursor_ray(window, self.camera))
        else:
            self.picker.release()

    def show_options(self):
        cloth = self.cloth
        with self.gui.sub_window("Cloth", 0.02, 0.02, 0.32, 0.3) as w:
            w.text("Drag the cloth with the mouse.")
            cloth.gravity = w.slider_float("gravity", cloth.gravity, minimum=0, maximum=20)
            cloth.wind = w.slider_float("wind", cloth.wind, minimum=-10, maximum=10)
            cloth.ball[0].radius = w.slider_float("ball", cloth.ball[0].radius, 0.1, 0.4)
            self.wireframe = w.checkbox("wireframe", self.wireframe)
            if w.button("Reset"):
                cloth.reset()

    def render(self):
        cloth, scene = self.cloth, self.scene
        scene.set_camera(self.camera)
        scene.ambient_light((0.35, 0.35, 0.35))
        scene.point_light(pos=(0.5, 2.5, 1.5), color=(0.6, 0.6, 0.6))
        scene.point_light(pos=self.camera.curr_position, color=(0.2, 0.2, 0.2))
        scene.mesh(self.floor, color=(0.7, 0.7, 0.7))
        scene.mesh(
            cloth.pos,
            cloth.indices,
            per_vertex_color=cloth.colors,
            two_sided=True,
            show_wireframe=self.wireframe,
        )
        # A little smaller than it is, so that it does not show between the vertices
        scene.particles(cloth.ball.center, radius=cloth.ball[0].radius * 0.96, color=(0.5, 0.42, 0.8))
        if (grabbed := cloth.grabbed[None]) >= 0:
            scene.particles(cloth.pos, 0.015, color=(1, 0.8, 0), index_offset=grabbed, index_count=1)
        self.canvas.scene(scene)

    def draw(self):
        self.handle_input()
        self.show_options()
        self.render()


def main(n=40):
    ti.init()
    cloth = Cloth(n)
    viewer = Viewer(cloth)

    def frame():
        cloth.step()
        viewer.draw()

    viewer.window.animate(frame)


if __name__ == "__main__":
    main()
