import numpy as np
import pytest

import labkit as ti

P = np.full((3, 2), 0.5)


@pytest.fixture
def gui():
    return ti.GUI("test", (10, 8), show_gui=False)


def red(gui):
    return gui.get_image()[..., 0]


def test_a_circle_fades_over_its_last_pixel(gui):
    gui.circle((0.43, 0.52), radius=2)
    x, y = np.mgrid[:10, :8]
    np.testing.assert_allclose(red(gui), np.clip(2 - np.hypot(x - 4.3, y - 4.16), 0, 1), atol=1e-6)


def test_lines_cover_what_is_near_them_and_may_leave_the_canvas():
    rng = np.random.default_rng(0)
    pixels = np.stack(np.mgrid[:40, :30], axis=-1) + 0.5
    for begin, end in [*rng.uniform(-1, 2, (40, 2, 2)), ((0.5, 0), (0.5, 1)), ((0.3, 0.3), (0.3, 0.3))]:
        gui = ti.GUI("test", (40, 30), show_gui=False)
        gui.line(begin, end, radius=2.5)
        a, along = np.multiply(begin, gui.res), np.subtract(end, begin) * gui.res
        nearest = a + np.clip((pixels - a) @ along / (along @ along or 1), 0, 1)[..., None] * along
        expected = np.clip(2.5 - np.linalg.norm(pixels - nearest, axis=-1), 0, 1)
        np.testing.assert_allclose(red(gui), expected, atol=1e-5)


def test_two_triangles_of_either_winding_make_a_square_without_a_crack():
    gui = ti.GUI("test", 8, show_gui=False)
    gui.triangles(np.full((2, 2), 0.25), np.array([[0.75, 0.25], [0.25, 0.75]]), np.full((2, 2), 0.75))
    assert np.array_equal(red(gui), np.pad(np.ones((4, 4)), 2))


def test_later_shapes_cover_earlier_ones_in_their_own_colours(gui):
    positions, indices = ti.Vector.field(2, float, 2), ti.field(int, 2)
    positions.fill(0.5)
    indices[0] = 1
    gui.circles(positions, np.array([4, 1]), palette=[0xFF0000, 0x0000FF], palette_indices=indices)
    assert gui.get_image()[5:7, 4].tolist() == [[1, 0, 0, 1], [0, 0, 1, 1]]


def test_shapes_drawn_one_by_one_give_the_picture_of_whole_arrays():
    rng = np.random.default_rng(0)
    (a, b, c), codes = rng.random((3, 300, 2)), rng.integers(1 << 24, size=300)
    singly, together = (ti.GUI("test", (150, 40), show_gui=False) for _ in range(2))
    singly.circle((0.5, 0.5), radius=999)
    singly.clear()
    for at in range(300):
        singly.circle(a[at], int(codes[at]), 3)
    singly.triangle(a[0], b[0], c[0])
    singly.line(a[1], b[1])
    together.circles(a, 3, codes)
    together.triangles(a[:1], b[:1], c[:1])
    together.get_image()
    together.lines(a[1:2], b[1:2])
    together.circles(a[:0])
    assert np.array_equal(singly.get_image(), together.img) and len(np.unique(together.img)) > 200


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e30, -1e30])
def test_positions_of_a_simulation_that_blew_up_draw_nothing(gui, bad):
    far = np.array([[bad, 0.5], [0.5, bad]])
    gui.circles(far)
    gui.lines(far, far)
    gui.triangles(far, far + 0.2, far * 2)
    gui.text("text", far[0])
    assert not red(gui).any()


def test_an_arrow_is_a_shaft_and_two_barbs():
    arrow, lines = (ti.GUI("test", 64, show_gui=False) for _ in range(2))
    arrow.arrow((0.2, 0.5), (0.6, 0), tip_scale=0.5, angle=90)
    lines.line((0.2, 0.5), (0.8, 0.5))
    lines.lines(np.array([[0.8, 0.5]] * 2), np.array([[0.8, 0.2], [0.8, 0.8]]))
    np.testing.assert_allclose(red(arrow), red(lines), atol=1e-5)


def test_grids_and_rectangles_land_where_they_should():
    gui = ti.GUI("test", 40, show_gui=False)
    gui.point_field(np.array([[1, 0], [1, 1]]))
    assert np.argwhere(red(gui)).tolist() == [[10, 10], [30, 10], [30, 30]]
    for draw, box in [
        (lambda: gui.rect((0.25, 0.75), (0.5, 0.5)), [[9, 19], [20, 30]]),
        (lambda: gui.arrow_field(np.array([[[0.25, 0]]]), tip_scale=0), [[19, 19], [30, 20]]),
        (lambda: gui.vector_field(np.full((2, 2, 2), (7, 0))), [[0, 0], [4, 0]]),
    ]:
        gui.clear()
        draw()
        lit = np.argwhere(red(gui) > 0.1)
        assert [lit.min(0).tolist(), lit.max(0).tolist()] == box


def test_a_contour_stretches_the_field_over_the_plasma_colours(gui):
    gui.contour(np.array([[3.0, 4], [4, 5]]), normalize=True)
    corners = gui.get_image()[[0, -1], [0, -1], :3]
    np.testing.assert_allclose(corners, [[0.05, 0.03, 0.528], [0.94, 0.975, 0.131]], atol=1e-3)


def test_text_hangs_from_its_top_left_corner():
    gui = ti.GUI("test", 100, show_gui=False)
    gui.text("HH", (0.2, 0.9), font_size=30, color=0xFF0000)
    lit = np.argwhere(red(gui))
    assert np.all(lit.min(0) >= (20, 60)) and np.all(lit.max(0) <= (60, 90)) and np.ptp(lit[:, 1]) > 12
    assert not gui.get_image()[..., 1].any()


@pytest.mark.parametrize(
    ("pixel", "expected"),
    [
        (np.float64(0.25), (0.25, 0.25, 0.25, 1)),
        (np.uint8(51), (0.2, 0.2, 0.2, 1)),
        (np.uint16([65535, 13107]), (1, 0.2, 0, 1)),
        (np.float16([0.25, 0.5, 2]), (0.25, 0.5, 2, 1)),
        (np.float32([0.1, 0.2, 0.3, 0.4]), (0.1, 0.2, 0.3, 0.4)),
    ],
)
def test_images_of_each_kind_become_rgba(gui, pixel, expected):
    gui.set_image(np.full(gui.res + pixel.shape, pixel))
    np.testing.assert_allclose(gui.get_image()[3, 2], expected, rtol=1e-6)


def test_a_field_that_a_kernel_painted_is_saved_and_the_canvas_cleared(backend):
    pixels = ti.Vector.field(3, float, (4, 2))

    @ti.kernel
    def paint():
        for i, j in pixels:
            pixels[i, j] = [i / 2, j, -1]

    paint()
    gui = ti.GUI("test", (4, 2), 0x112F41, show_gui=False)
    gui.set_image(pixels)
    gui.show("first.png")
    gui.show("second.png")
    assert ti.imread("first.png")[:, 1].tolist() == [[red, 255, 0] for red in (0, 127, 255, 255)]
    assert np.all(ti.imread("second.png") == (0x11, 0x2F, 0x41))


def test_colours_convert_both_ways():
    every = np.arange(256) * 0x010101
    assert np.array_equal(ti.rgb_to_hex(ti.hex_to_rgb(every)), every)
    assert ti.rgb_to_hex((2, 0.5, -1)) == 0xFF7F00


@pytest.mark.parametrize(
    ("use", "error", "words"),
    [
        (lambda gui: ti.GUI((8, 8)), TypeError, "its name"),
        (lambda gui: ti.GUI("a", 8.0), TypeError, "`res`"),
        (lambda gui: ti.GUI("a", (0, 8)), ValueError, "positive"),
        (lambda gui: gui.set_image(np.zeros((8, 10))), AssertionError, r"\(8, 10\) but the GUI has"),
        (lambda gui: gui.set_image(np.zeros((10, 8, 5))), AssertionError, "shape"),
        (lambda gui: gui.set_image(np.zeros((10, 8), int)), ValueError, "not int64"),
        (lambda gui: gui.set_image([[0.0]]), ValueError, "not a list"),
        (lambda gui: gui.circles(np.zeros((3, 3))), AssertionError, r"`pos` must have shape \(n, 2\)"),
        (lambda gui: gui.circles(P, radius=np.ones(2)), AssertionError, r"`radius` must have shape \(3,\)"),
        (lambda gui: gui.circles(P, color=(1, 0, 0)), ValueError, "0xRRGGBB"),
        (lambda gui: gui.circles(P, palette=[1]), AssertionError, "palette_indices"),
        (lambda gui: gui.circles(P, palette=[1], palette_indices=[0, 0, -1]), AssertionError, "from 0 to 0"),
        (lambda gui: gui.circle((0, 0), color=(1, 0, 0)), TypeError, "rgb_to_hex"),
        (lambda gui: gui.lines(P, P[:2]), AssertionError, r"`end` must have shape \(3, 2\)"),
        (lambda gui: gui.arrow_field(P), AssertionError, r"\(m, n, 2\)"),
        (lambda gui: ti.GUI("a", (8,)), AssertionError, "`res`"),
        (lambda gui: gui.set_image(np.zeros(8)), IndexError, "shape"),
        (lambda gui: gui.circles(None), AttributeError, "not None"),
        (lambda gui: gui.circle(("a", "b")), TypeError, "pair of numbers"),
        (lambda gui: gui.arrow((0, 0), 1), IndexError, "pair of numbers"),
        (lambda gui: gui.contour([1]), AttributeError, r"\(m, n\)"),
        (lambda gui: gui.text("a", (0, 0), font_size="big"), ValueError, "`font_size`"),
        (lambda gui: gui.slider("a", "low", 1), TypeError, "`minimum`"),
        (lambda gui: setattr(gui.label("a"), "value", "high"), TypeError, "is a number"),
        (lambda gui: ti.imread(5), TypeError, "name of a file"),
        (lambda gui: ti.imread("a.png", 7), RuntimeError, "from 0 to 4"),
        (lambda gui: ti.imresize(P, 2.5), AssertionError, "whole numbers"),
        (lambda gui: gui.text(3, (0, 0)), TypeError, "string"),
        (lambda gui: gui.show("frame.unknown"), RuntimeError, "frame.unknown"),
    ],
)
def test_wrong_uses_raise_the_classes_that_taichi_programs_catch(gui, use, error, words):
    with pytest.raises(error, match=words):
        use(gui)
