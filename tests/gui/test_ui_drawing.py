"""`Canvas` and `Scene` against closed forms. The camera stands at z = 5 and looks at the origin."""

import dataclasses

import numpy as np
import pytest

import labkit as ti
from labkit.gui.ui.framebuffer import Framebuffer
from labkit.gui.ui.raster import samples
from labkit.gui.ui.raster.tiles import OFFSETS
from labkit.profiling.programs.calls import Recorder
from labkit.runtime import config, launch_log, workspace
from labkit.runtime.launch_hook import LaunchHook, observing

RES = 70, 50  # Neither is a whole number of tiles.
FOCAL = RES[1] / 2  # Pixels for a unit at a distance of 1, with a field of view of 90 degrees.
SQUARE = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], float)
FACES = [0, 1, 2, 0, 2, 3]
RED, GREEN, BLUE = np.eye(3)
CENTRES = np.stack(np.mgrid[: RES[0], : RES[1]], axis=-1) + 0.5
AT_SAMPLES = CENTRES[:, :, None] - 0.5 + OFFSETS


class View:
    def __init__(self):
        self.frame = Framebuffer(RES)
        self.canvas, self.scene, self.camera = ti.ui.Canvas(self.frame), ti.ui.Scene(), ti.ui.make_camera()
        self.camera.position(0, 0, 5)
        self.camera.lookat(0, 0, 0)
        self.camera.fov(90)
        self.scene.ambient_light((1, 1, 1))

    def make_orthogonal(self):
        """Ten pixels for a unit."""
        self.camera.projection_mode(ti.ui.ProjectionMode.Orthogonal)
        self.camera.left(-3.5), self.camera.right(3.5), self.camera.top(-2.5), self.camera.bottom(2.5)
        self.camera.z_far(10)

    def draw(self):
        """The colours of a frame with only the scene."""
        self.frame.clear()
        self.scene.set_camera(self.camera)
        self.canvas.scene(self.scene)
        return self.frame.colours()[..., :3]

    def depth_at(self, distance):
        (slope, perspective), (offset, flat) = self.camera.get_projection_matrix(1)[2:, 2:].astype(float)
        return (offset - slope * distance) / (flat - perspective * distance)


@pytest.fixture
def view():
    return View()


def distances_to_sphere(pixels, centre, radius, *, orthogonal=False):
    """Along the view, to where each ray enters a sphere. NaN if it misses."""
    xy, zeros = pixels - np.divide(RES, 2), np.zeros((*pixels.shape[:-1], 1))
    start = np.concatenate([xy / 10 * orthogonal, zeros + 5], -1) - centre
    way = np.concatenate([xy / FOCAL * (not orthogonal), zeros - 1], -1)
    a, b, c = (way * way).sum(-1), (way * start).sum(-1), (start * start).sum(-1) - radius**2
    with np.errstate(invalid="ignore"):
        return (-b - np.sqrt(b * b - a * c)) / a


@pytest.mark.parametrize("orthogonal", [False, True])
def test_a_cloud_of_spheres_has_the_depths_and_the_colours_that_rays_find(view, orthogonal):
    rng = np.random.default_rng(0)
    centres, radii = rng.uniform((-4, -3, -2), (4, 3, 5.5), (300, 3)), rng.uniform(0.02, 0.5, 300)
    colours = rng.random((300, 3))
    if orthogonal:
        view.make_orthogonal()
    view.camera.z_near(1)
    view.scene.particles(centres, 0, per_vertex_color=colours, per_vertex_radius=radii)
    image = view.draw()

    every = [
        distances_to_sphere(AT_SAMPLES, *it, orthogonal=orthogonal) for it in zip(centres, radii, strict=True)
    ]
    every = np.where(np.array(every) >= 1, every, 1e9)
    is_hit = every.min(0) < 1e9
    depths = np.where(is_hit, view.depth_at(every.min(0)), 0).max(-1)
    np.testing.assert_allclose(view.frame.depths(), depths, atol=1e-4)
    np.testing.assert_allclose(image, (colours[every.argmin(0)] * is_hit[..., None]).mean(2), atol=0.003)


def test_a_sphere_is_lit_by_lamberts_law(view):
    lights = {(4, 3, 6): (0.8, 0.4, 0), (-9, 0, 1): (0, 0.3, 0.6)}
    view.scene.ambient_light((0.1, 0.2, 0.3))
    for light in lights.items():
        view.scene.point_light(*light)
    view.scene.particles([[1, 0, 0]], 2.5, color=(1, 0.5, 1))
    image = view.draw()

    inside = np.isfinite(distances_to_sphere(AT_SAMPLES, (1, 0, 0), 2.5)).all(-1)
    way = np.insert((CENTRES - np.divide(RES, 2)) / FOCAL, 2, -1, axis=-1)
    points = (way * distances_to_sphere(CENTRES, (1, 0, 0), 2.5)[..., None] + (0, 0, 5))[inside]
    expected = np.array([0.1, 0.2, 0.3])
    for place, colour in lights.items():
        cosines = (
            ((place - points) * (points - (1, 0, 0))).sum(1) / np.linalg.norm(place - points, axis=1) / 2.5
        )
        expected = expected + cosines.clip(0)[:, None] * colour
    assert inside.sum() > 500
    np.testing.assert_allclose(image[inside], expected * (1, 0.5, 1), atol=0.003)


def test_a_floor_that_passes_under_the_camera_is_cut_at_the_near_plane_and_coloured_in_perspective(view):
    floor = SQUARE[:, [0, 2, 1]] * 40 - (0, 1, 0)
    view.camera.z_near(1.5)
    view.scene.mesh(floor, FACES, per_vertex_color=floor / 80 + 0.5)
    image = view.draw()

    distances = FOCAL / (RES[1] / 2 - AT_SAMPLES[..., 1])
    x = (AT_SAMPLES[..., 0] - RES[0] / 2) / FOCAL * distances
    is_hit = (distances >= 1.5) & (distances <= 45) & (abs(x) <= 40)
    np.testing.assert_allclose(view.frame.depths(), (is_hit * view.depth_at(distances)).max(-1), atol=1e-5)
    near = is_hit.all(-1) & (distances.max(-1) < 10)
    points = np.stack([x, np.full_like(x, -1), 5 - distances], -1).mean(2)
    np.testing.assert_allclose(image[near], points[near] / 80 + 0.5, atol=0.005)
    assert near.any() and not image[:, 0].any()


def test_crossing_triangles_and_a_sphere_hide_each_other_in_any_order(view):
    view.make_orthogonal()
    shapes = [
        lambda: view.scene.mesh(2 * SQUARE + SQUARE[:, :1] * BLUE, FACES, color=RED),  # z = x / 2
        lambda: view.scene.mesh(2 * SQUARE - SQUARE[:, :1] * BLUE, FACES, color=GREEN),
        lambda: view.scene.particles([[0, 0, 0]], 1, color=BLUE),
    ]
    for order in shapes, shapes[::-1]:
        for add in order:
            add()
        seen = view.draw()[:, 25]
        # The sphere shows where 1 - x ** 2 > x ** 2 / 4, which is within 8.9 pixels.
        assert seen.argmax(1)[15:55].tolist() == [1] * 11 + [2] * 18 + [0] * 11
        assert not seen[:15].any() and not seen[55:].any()


@pytest.mark.parametrize("jitter", [0, 0.3])
def test_a_mesh_has_no_cracks_even_with_its_corners_on_samples(view, jitter):
    view.make_orthogonal()
    grid = np.stack([*np.mgrid[-40:41, -40:41], np.zeros((81, 81))], -1) + np.append(OFFSETS[0], 0)
    grid += np.random.default_rng(0).uniform(-jitter, jitter, grid.shape)
    cell = np.arange(81 * 81).reshape(81, 81)[:-1, :-1, None]
    view.scene.mesh(grid / 10, cell + np.array([0, 81, 82, 0, 82, 1]), color=(1, 1, 1))
    assert view.draw().min() == 1


def test_normals_are_smooth_or_given_and_a_back_is_lit_only_if_two_sided(view):
    view.make_orthogonal()
    view.scene.ambient_light((0, 0, 0))
    roof = [[-2, 0, -2], [0, -2, 0], [0, 2, 0], [2, 0, -2]]

    def brightness(faces, **options):
        view.scene.point_light((0, 0, 1e6), (1, 1, 1))
        view.scene.mesh(roof, faces, color=(1, 1, 1), **options)
        return view.draw()[[25, 34], 25, 0]

    tilted, part = np.sqrt(0.5), np.array([0.475, 0.025])  # The weight of the outer corner.
    smooth = (1 - part + part * tilted) / np.hypot(part * tilted, 1 - part + part * tilted)
    front, back = [0, 1, 2, 1, 3, 2], [0, 2, 1, 1, 2, 3]
    np.testing.assert_allclose(brightness(front), smooth, atol=0.003)
    np.testing.assert_allclose(brightness(front, normals=[[3, 0, 4]] * 4), 0.8, atol=0.003)
    np.testing.assert_allclose(brightness(back, two_sided=True), smooth, atol=0.003)
    assert not brightness(back).any()


def test_instances_are_the_mesh_with_its_vertices_moved(view, monkeypatch):
    rng = np.random.default_rng(1)
    transforms = np.tile(np.eye(4), (6, 1, 1))
    transforms[:, :3] += rng.uniform(-0.3, 0.3, (6, 3, 4)) * (1, 1, 1, 9)
    view.scene.ambient_light((0.2, 0.2, 0.2))
    view.scene.point_light((3, 1, 4), (1, 1, 1))
    for matrix in transforms[1:5]:
        view.scene.mesh(SQUARE @ matrix[:3, :3].T + matrix[:3, 3], FACES)
    expected = view.draw()

    field = ti.Matrix.field(4, 4, float, 6)
    field.from_numpy(transforms)
    monkeypatch.setattr("labkit.gui.ui.scene.PRIMITIVES_AT_ONCE", 12)
    monkeypatch.setattr(samples, "PRIMITIVES_AT_ONCE", 4)
    view.scene.point_light((3, 1, 4), (1, 1, 1))
    view.scene.mesh_instance(SQUARE, FACES, transforms=field, instance_offset=1, instance_count=4)
    np.testing.assert_allclose(view.draw(), expected, atol=0.005)
    assert expected.max() > 0.3


def test_a_line_is_as_many_pixels_wide_as_asked_even_if_it_starts_behind_the_camera(view):
    view.scene.lines([[0, -1, 50], [0, -1, 0]], 4, per_vertex_color=[RED, BLUE])
    image = view.draw()
    assert image.any(-1)[:, :20].T.tolist() == [[33 <= x < 37 for x in range(70)]] * 20
    assert not image[:, 22:].any()
    share = (5 - FOCAL / (25 - 14.5)) / 50  # Of the way to the red end, in row 14.
    np.testing.assert_allclose(image[35, 14], (share, 0, 1 - share), atol=0.003)


def test_a_wireframe_shows_on_its_own_surface_but_not_through_another(view):
    view.make_orthogonal()
    corners = 2 * SQUARE + (0.05, 0.05, 0)
    view.scene.mesh(corners, FACES, color=RED, show_wireframe=True)
    view.scene.mesh(corners, FACES, color=BLUE)
    view.scene.mesh(SQUARE * 1.5 + (2, 0, 1), FACES, color=GREEN)
    row = view.draw()[:, 20]
    assert np.flatnonzero(row[:, 0] > 0.5).tolist() == [15, 30] and row[22].tolist() == [0, 0, 1]


def test_offsets_and_counts_select_what_is_drawn(view):
    points = np.random.default_rng(2).uniform(-3, 3, (12, 3))
    colours, indices = abs(points) / 3, np.arange(9)[::-1]
    scene, chosen = view.scene, indices[2:8] + 3
    by_index = {"indices": indices, "vertex_offset": 3, "index_offset": 2, "index_count": 6}
    for method, size, options, rows in [
        (scene.particles, [0.5], {"index_offset": 4, "index_count": 99}, np.s_[4:]),
        (scene.lines, [3], {"vertex_offset": 1, "vertex_count": 5}, np.s_[1:5]),
        (scene.mesh, [], {"vertex_offset": 2, "vertex_count": 7.0}, np.s_[2:8]),
        (scene.lines, [3], by_index, chosen),
        (scene.mesh, [], by_index, chosen),
    ]:
        method(points[rows], *size, per_vertex_color=colours[rows])
        expected = view.draw()
        method(points, *size, per_vertex_color=colours, **options)
        assert expected.any() and np.array_equal(view.draw(), expected)


def test_any_field_or_array_draws_the_same_and_compiles_nothing_new(view, backend):
    points = np.random.default_rng(3).integers(-3, 4, (2, 4, 3)).astype(np.float32)
    view.scene.particles(points.reshape(-1, 3), 0.5)
    expected, compiled = view.draw(), list(launch_log.compilations)

    blocked = ti.Vector.field(3, ti.f64)
    ti.root.dense(ti.ij, 2).dense(ti.j, 2).place(blocked)
    member = ti.Struct.field({"m": ti.i32, "x": ti.math.vec3}, shape=(2, 4)).x
    holders = [blocked, member, ti.Vector.ndarray(3, ti.f32, (2, 4)), ti.field(ti.f32, (2, 4, 3))]
    for holder in holders:
        holder.from_numpy(points)
    for holder in [*holders, np.asfortranarray(points, int), points.tolist(), np.tile(points, (9, 1, 1))]:
        view.scene.particles(holder, 0.5)
        assert np.array_equal(view.draw(), expected)
    assert list(launch_log.compilations) == compiled


def test_a_scene_copies_what_it_is_given_and_keeps_only_its_camera_and_ambient_light(view):
    points = np.zeros((1, 3), np.float32)
    view.scene.ambient_light((0.2, 0.2, 0.2))
    view.scene.point_light((0, 0, 5), (1, 1, 1))
    view.scene.particles(points, 1, color=RED)
    points[:] = 99
    assert view.draw()[35, 25, 0] == 1 and not view.draw().any()
    view.camera.position(50, 0, 0)
    view.scene.particles([[0, 0, 0]], 1, color=RED)
    view.canvas.scene(view.scene)
    assert view.frame.pixels()[38, 25].tolist() == [51, 0, 0]


def test_a_scene_without_lights_is_lit_from_the_camera(view):
    view.scene = ti.ui.Scene()
    view.scene.particles(ti.Vector.field(3, float, ()), 2, color=RED)
    red = view.draw()[..., 0]
    assert red[35, 25] > 0.99 and 0.3 < red[44, 25] < 0.7


def draw_everything(view, points, size=0.3):
    view.scene.particles(points, size)
    view.scene.mesh(points)
    view.scene.lines(points, 10 * size)
    view.draw()
    view.canvas.circles(points, size / 10, color=RED)
    view.canvas.lines(points, size / 30, color=GREEN)
    view.canvas.triangles(points[:30], color=BLUE)
    return view.frame.colours()[..., :3]


def test_the_picture_does_not_depend_on_the_threads(view):
    points, pictures = np.random.default_rng(4).uniform(-3, 3, (600, 3)), []
    for threads in 1, max(config.current().options.threads, 2):
        options = config.current().options.changed(threads=threads)
        with config.using(dataclasses.replace(config.current(), options=options)):
            view.scene.particles(points, 0.3, per_vertex_color=abs(points) / 3)
            view.scene.mesh(points / 2, per_vertex_color=abs(points) / 3)
            pictures.append((view.draw(), view.frame.depths()))
    assert all(map(np.array_equal, *pictures))


def test_pixels_are_tested_and_shaded_as_vectors_without_gathers(view):
    draw_everything(view, SQUARE)
    for instance in samples._draw._instances.values():
        kinds = [remark.kind.name for remark in instance.program.executable.remarks]
        assert (kinds.count("INNER_LANES"), set(kinds)) == (2, {"INNER_LANES", "PLAN"})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e30, -1e300])
def test_what_is_not_finite_or_is_far_away_draws_nothing(view, bad):
    for axis in range(2):
        points = np.random.default_rng(5).random((6, 3))
        points[:, axis] = bad
        assert not draw_everything(view, points).any()
    assert not draw_everything(view, np.empty((0, 3))).any()


@pytest.mark.filterwarnings("error")
def test_any_mixture_of_wild_numbers_gives_a_picture(view):
    rng = np.random.default_rng(6)
    wild = [0, 1, -1, 5, 4.9, 1e-30, 1e-7, 1e4, -1e9, 1e18, 3e38, np.inf, np.nan]
    for size in wild:
        view.scene.point_light(rng.choice(wild, 3), rng.choice(wild, 3))
        view.scene.mesh_instance(SQUARE, FACES, transforms=rng.choice(wild, (20, 4, 4)))
        assert np.isfinite(draw_everything(view, rng.choice(wild, (120, 3)), size)).all()
        assert 0 <= view.frame.depths().min() <= view.frame.depths().max() <= 1


def test_a_bad_vertex_or_index_takes_only_its_own_triangles_away(view):
    view.scene.point_light((0, 0, 9), (1, 1, 1))
    view.scene.mesh(SQUARE, FACES)
    expected = view.draw()
    view.scene.point_light((0, 0, 9), (1, 1, 1))
    view.scene.mesh([*SQUARE, (np.nan, 0, 0)], [*FACES, 0, 1, 4, 0, 1, -1, 0, 1, 5, 3, 2, 2**32, 1])
    assert np.array_equal(view.draw(), expected)


def test_drawing_leaves_no_trace_in_tapes_hooks_profiles_or_random_numbers(view):
    class Refusing(LaunchHook):
        def launch(self, launch):
            raise AssertionError(launch.program.name)

    ti.init(kernel_profiler=True, default_fp=ti.f64, debug=True)
    x, loss = ti.Vector.field(3, float, 6, needs_grad=True), ti.field(float, (), needs_grad=True)
    x.from_numpy(np.random.default_rng(7).random((6, 3)))

    @ti.kernel
    def add_up():
        for i in x:
            loss[None] += x[i].sum()

    with ti.ad.Tape(loss):
        add_up()
        stream, recorder = workspace.current().random.get_state(), Recorder()
        workspace.current().launch_log.clear()
        recorder.start()
        try:
            with observing(Refusing()):
                view.scene.particles(x, 1)
                assert view.draw().any()
                ti.GUI("test", 8, show_gui=False).circle((0.5, 0.5))
        finally:
            recorder.stop()
        assert not recorder.calls and not workspace.current().launch_log.totals
        assert workspace.current().random.get_state() == stream
    assert np.all(x.grad.to_numpy() == 1)


def test_flat_shapes_lie_in_order_over_a_background_that_may_come_last(view):
    view.canvas.triangles(SQUARE / 5 + 0.5, indices=FACES, color=RED)
    view.canvas.circles([[0.5, 0.5]], 0.1, color=GREEN)
    view.canvas.lines([[0, 0.5], [1, 0.5]], 0.04, per_vertex_color=[BLUE, RED])
    view.canvas.set_background_color((0.2, 0.2, 0.2))
    expected = np.full((*RES, 3), 0.2)
    expected[21:49, 15:35] = RED
    cover = (5.5 - np.linalg.norm(CENTRES - (35, 25), axis=-1, keepdims=True)).clip(0, 1)
    expected += (GREEN - expected) * cover
    expected[:, 24:26] = (BLUE + (RED - BLUE) * CENTRES[..., :1] / 70)[:, 24:26]
    np.testing.assert_allclose(view.frame.colours()[..., :3], expected, atol=1e-5)
    assert not view.frame.depths().any()


def test_later_flat_triangles_cover_earlier_ones(view):
    corners = np.random.default_rng(8).uniform(0, 0.3, (50, 3, 2)) + np.array([[0, 0], [0.7, 0], [0.35, 0.7]])
    view.canvas.triangles(corners, per_vertex_color=np.repeat([*[RED] * 49, GREEN], 3, axis=0))
    assert view.frame.pixels()[35, 25].tolist() == [0, 255, 0]


@pytest.mark.parametrize(
    ("pixel", "expected"),
    [
        (np.float64(0.2), (51, 51, 51)),
        (np.uint16([65535, 13107]), (255, 51, 0)),
        (np.int32([1, 2, 300]), (1, 2, 255)),
        (np.float16([np.nan, -1, 2, 0]), (0, 0, 255)),
        (np.bool_(True), (255, 255, 255)),
    ],
)
def test_images_of_each_type_cover_the_canvas(view, pixel, expected):
    view.canvas.set_image(np.full((3, 200, *pixel.shape), pixel))
    assert np.all(view.frame.pixels() == expected)


def test_an_image_of_the_same_size_is_kept_and_another_is_interpolated(view):
    image = np.random.default_rng(9).integers(256, size=(*RES, 3), dtype=np.uint8)
    view.canvas.set_image(image)
    assert np.array_equal(view.frame.pixels(), image)
    view.canvas.set_image(np.stack(np.mgrid[:2, :2], -1).astype(float))
    np.testing.assert_allclose(view.frame.colours()[..., :2], (2 * CENTRES / RES - 0.5).clip(0, 1), atol=1e-6)


def test_a_contour_has_its_colour_map_and_arrows_their_scale(view):
    view.canvas.contour(np.array([[3.0, np.nan], [4, 5]]), "gray", normalize=True)
    assert view.frame.pixels()[[0, -1, -1], [0, 0, -1], 0].tolist() == [0, 128, 255]
    view.frame.clear()
    vectors = np.full((2, 2, 2), np.nan)
    vectors[1, 1] = 7, 0
    view.canvas.vector_field(vectors, 1, scale=0.4, width=0.04, color=RED)
    assert np.flatnonzero(view.frame.colours()[:, 25, 0] > 0.5)[[0, -1]].tolist() == [34, 63]


@pytest.mark.parametrize(
    ("use", "error", "words"),
    [
        (
            lambda it: it.scene.particles(ti.field(float, 3), 1),
            ValueError,
            "`centers` must hold vectors of 3",
        ),
        (lambda it: it.scene.particles(None, 1), TypeError, "not None"),
        (lambda it: it.scene.particles(SQUARE, "big"), TypeError, "`radius`"),
        (lambda it: it.scene.particles(SQUARE, 1, color=0xFF0000), TypeError, "three numbers"),
        (lambda it: it.scene.particles(SQUARE, 1, per_vertex_color=[RED]), ValueError, "has 1 elements"),
        (lambda it: it.scene.particles(SQUARE, 1, index_offset=-1), ValueError, "negative"),
        (lambda it: it.scene.mesh(SQUARE, SQUARE), TypeError, "`indices` must hold integers"),
        (lambda it: it.scene.mesh_instance(SQUARE, transforms=np.eye(3)), ValueError, "4 x 4"),
        (lambda it: it.scene.set_camera(None), TypeError, "Camera"),
        (lambda it: it.canvas.scene(it.camera), TypeError, "Scene"),
        (lambda it: it.canvas.set_image(np.zeros((2, 2, 5))), ValueError, "shape"),
        (lambda it: it.canvas.vector_field(np.zeros((2, 2, 2)), 0), ValueError, "`arrow_spacing`"),
        (lambda it: it.camera.projection_mode(1), TypeError, "Orthogonal"),
    ],
)
def test_wrong_uses_raise_at_the_call(view, use, error, words):
    with pytest.raises(error, match=words):
        use(view)


@pytest.mark.parametrize(("setting", "value"), [("z_near", [0]), ("fov", [180]), ("lookat", [0, 0, 5])])
def test_a_camera_that_cannot_see_says_why(view, setting, value):
    getattr(view.camera, setting)(*value)
    view.scene.particles(SQUARE, 1)
    with pytest.warns(UserWarning, match=f"sees nothing.*`{setting}`"):
        assert not view.draw().any()
