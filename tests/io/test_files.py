from pathlib import Path

import imageio_ffmpeg
import meshio
import numpy as np
import pytest
from PIL import Image

import labkit as ti


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_an_image_survives_a_file_and_has_y_up(channels):
    image = np.random.default_rng(0).integers(0, 256, (5, 3, channels), np.uint8)
    ti.tools.imwrite(image, "image.png")
    assert np.array_equal(ti.tools.imread("image.png"), image)
    assert np.array_equal(np.atleast_3d(Image.open("image.png"))[-1, 4], image[4, 0])


def test_floats_are_clipped_and_wide_integers_keep_their_top_byte():
    ti.imwrite(np.array([[-1, 0.5, 2, np.nan, np.inf]]), "floats.png")
    ti.imwrite(np.uint16([[40000]]), "wide.png")
    assert ti.imread("floats.png").ravel().tolist() == [0, 127, 255, 0, 255]
    assert ti.imread("wide.png", channels=4).ravel().tolist() == [156, 156, 156, 255]


@pytest.mark.parametrize("kind", [np.uint16, np.uint32])
def test_wide_pixels_get_taichis_levels_and_white_stays_white(kind):
    white = np.iinfo(kind).max
    ti.imwrite(np.array([[0], [white // 256], [white // 2], [white]], kind), "wide.png")
    assert ti.imread("wide.png").ravel().tolist() == [0, 1, 128, 255]


def test_files_with_a_palette_or_16_bits_are_read():
    Image.new("RGB", (1, 1), (255, 0, 51)).convert("P").save("palette.png")
    Image.fromarray(np.uint16([[40000]])).save("deep.png")
    assert ti.imread("palette.png").ravel().tolist() == [255, 0, 51]
    assert ti.imread("deep.png").ravel().tolist() == [156]


def test_imresize_picks_pixels():
    assert ti.tools.imresize(np.arange(15).reshape(5, 3), 2, 4).tolist() == [[0, 0, 1, 2], [6, 6, 7, 8]]


def test_a_missing_or_broken_image_is_an_error_that_names_it():
    Path("broken.png").write_text("no image")
    for name in ("missing.png", "broken.png"):
        with pytest.raises(RuntimeError, match=name):
            ti.imread(name)


def test_a_video_manager_makes_an_mp4_and_a_gif_of_its_own_frames():
    Path("out/frames").mkdir(parents=True)
    Path("out/frames/000009.png").write_text("from an earlier run")
    manager = ti.tools.VideoManager("out", "clip", framerate=10)
    manager.write_frames(np.full((17, 11, 3), (shade, 0.5, 0)) for shade in (0, 0.25, 0.5, 0.75, 1))
    assert Image.open("out/clip.gif").n_frames == 4
    manager.make_video()
    manager.clean_frames()

    facts, *frames = imageio_ffmpeg.read_frames("out/clip.mp4")
    assert (facts["size"], facts["fps"]) == ((16, 10), 10)
    assert [frame[0] for frame in frames] == pytest.approx([0, 63, 127, 191, 255], abs=5)
    gif = Image.open("out/clip.gif")
    assert (gif.n_frames, gif.size, gif.info["duration"]) == (5, (17, 11), 100)
    assert [path.name for path in Path("out/frames").iterdir()] == ["000009.png"]


@pytest.mark.parametrize("export", ["export_frame", "export_frame_ascii"])
def test_another_reader_understands_a_ply_file(export):
    points, faces = np.random.default_rng(0).random((4, 3), np.float32), np.array([[0, 1, 2], [0, 2, 3]])
    writer = ti.PLYWriter(4, 2, comment="two\nlines")
    writer.add_vertex_pos(*np.zeros((3, 4)))
    writer.add_vertex_pos(*points.T)
    writer.add_vertex_id()
    writer.add_vertex_channel("uv", "double", points[:, :2])
    writer.add_faces(faces.ravel())
    getattr(writer, export)(7, "mesh.ply")

    mesh = meshio.read("mesh_000007.ply")
    assert np.array_equal(mesh.points, points) and np.array_equal(mesh.cells_dict["triangle"], faces)
    assert mesh.point_data["id"].tolist() == [0, 1, 2, 3]
    assert np.array_equal(mesh.point_data["uv_2"], points[:, 1])


def test_a_wrong_ply_is_refused_before_a_file_is_touched():
    writer = ti.tools.PLYWriter(3, 1)
    with pytest.raises(AssertionError, match="add_vertex_pos"):
        writer.export("mesh.ply")
    with pytest.raises(AssertionError, match=r"`z` must have shape \(3,\)"):
        writer.add_vertex_pos(np.ones(3), np.ones(3), np.ones(2))
    writer.add_vertex_pos(*np.eye(3))
    writer.add_faces([1, 2, 3])
    with pytest.raises(AssertionError, match="from 0 to 2"):
        writer.export("mesh.ply")
    assert not Path("mesh.ply").exists()
