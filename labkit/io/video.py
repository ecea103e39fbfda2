"""MP4 and GIF files, made by the ffmpeg that imageio-ffmpeg brings."""

import contextlib
import errno
import math
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import imageio_ffmpeg

from labkit.io import images
from labkit.io.arguments import ShapeError
from labkit.io.images import FileName, PictureFileError

DEFAULT_CRF = 20
_GIF_PALETTE = "split[a][b];[a]palettegen[palette];[b][palette]paletteuse"
_H264 = ("-c:v", "libx264", "-pix_fmt", "yuv420p")
_EVEN_SIZE = "crop=trunc(iw/2)*2:trunc(ih/2)*2:0:0"  # Players need 4:2:0 colour, which needs even sides.


def join_frames(
    frames: Sequence[FileName],
    output: FileName,
    framerate: float = 24,
    *,
    size: tuple[int, int] | None = None,
    crf: int = DEFAULT_CRF,
) -> None:
    """Join image files of one size into a GIF if `output` ends in .gif, and otherwise into H.264."""
    if not frames:
        raise ValueError("there are no frames to join")
    first = images.load(frames[0]).size

    def pixels() -> Iterable[bytes]:
        for frame in frames:
            picture = images.load(frame)
            if picture.size != first:
                raise ShapeError(f"{frame} has size {picture.size}, but {frames[0]} has {first}")
            yield picture.convert("RGB").tobytes()

    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "{}x{}".format(*first), "-r", _rate(framerate)]
    scale = "scale={}:{}".format(*size or first)
    if Path(output).suffix.lower() == ".gif":
        encoding = ["-vf", f"{scale},{_GIF_PALETTE}"]
    else:
        encoding = ["-vf", f"{scale},{_EVEN_SIZE}", *_H264, "-crf", str(crf)]
    _ffmpeg([*source, "-i", "pipe:", *encoding], output, pixels())


def mp4_to_gif(input_fn: FileName, output_fn: FileName, framerate: float) -> None:
    _ffmpeg(["-i", os.path.abspath(input_fn), "-vf", f"fps={_rate(framerate)},{_GIF_PALETTE}"], output_fn, ())


def _rate(framerate: float) -> str:
    if not 0 < framerate < math.inf:
        raise ValueError(f"the frame rate must be positive, not {framerate}")
    return str(framerate)


@contextlib.contextmanager
def _ignoring_closed_pipe() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # Windows reports a closed pipe as it does a bad file name.
        if error.errno not in (errno.EPIPE, errno.EINVAL) or error.filename:
            raise


def _ffmpeg(options: list[str], output: FileName, chunks: Iterable[bytes]) -> None:
    """Runs ffmpeg. If it fails, an existing `output` stays as it was."""
    target = Path(output).absolute()
    if not target.parent.is_dir():
        raise PictureFileError(f"cannot write {output}: there is no folder {target.parent}")
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        draft, log = Path(scratch, "draft" + target.suffix), Path(scratch, "log")
        command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-nostdin", *options, str(draft)]
        with (
            _ignoring_closed_pipe(),  # ffmpeg has given up, and its log says why.
            log.open("w") as errors,
            subprocess.Popen(command, stdin=subprocess.PIPE, stderr=errors) as process,
        ):
            assert process.stdin
            process.stdin.writelines(chunks)
        if process.wait():
            raise PictureFileError(f"cannot write {output}: {log.read_text(errors='replace').strip()}")
        draft.replace(target)


class VideoManager:
    """Saves frames in `output_dir`/frames and joins them, scaled to `width` and `height` if given.

    With `automatic_build` the videos are made anew after 4, 8, 16, ... frames.
    """

    def __init__(
        self,
        output_dir: FileName,
        video_filename: str | None = None,
        width: int | None = None,
        height: int | None = None,
        post_processor: Any = None,
        framerate: float = 24,
        automatic_build: bool = True,
    ) -> None:
        if (width is None) != (height is None):
            raise ShapeError("give both `width` and `height`, or neither")
        _rate(framerate)
        self.directory, self.video_filename = os.fspath(output_dir), video_filename
        self.width, self.height, self.framerate = width, height, framerate
        self.post_processor, self.automatic_build = post_processor, automatic_build
        self.frame_directory = os.path.join(output_dir, "frames")
        self.frame_fns: list[str] = []
        self.frame_counter, self.next_video_checkpoint = 0, 4
        os.makedirs(self.frame_directory, exist_ok=True)

    def get_frame_directory(self) -> str:
        return self.frame_directory

    def get_output_filename(self, suffix: str) -> str:
        name = (self.video_filename or "video").removesuffix(".mp4").removesuffix(".gif")
        return os.path.join(self.directory, name + suffix)

    def write_frame(self, img: Any) -> None:
        picture = images.to_picture(self.post_processor.process(img) if self.post_processor else img)
        if self.width is None:
            self.width, self.height = picture.size
        name = f"{self.frame_counter:06d}.png"
        images.save(picture, Path(self.frame_directory, name))
        self.frame_fns.append(name)
        self.frame_counter += 1
        if self.automatic_build and self.frame_counter == self.next_video_checkpoint:
            self.next_video_checkpoint *= 2
            self.make_video()

    def write_frames(self, images: Iterable[Any]) -> None:
        for img in images:
            self.write_frame(img)

    def make_video(self, mp4: bool = True, gif: bool = True) -> None:
        frames = [Path(self.frame_directory, name) for name in self.frame_fns]
        size = (self.width, self.height) if self.width and self.height else None
        for suffix in [".mp4"] * mp4 + [".gif"] * gif:
            join_frames(frames, self.get_output_filename(suffix), self.framerate, size=size)

    def clean_frames(self) -> None:
        """Delete the frames that this manager wrote."""
        while self.frame_fns:
            Path(self.frame_directory, self.frame_fns.pop()).unlink(missing_ok=True)
