"""Join frames into an MP4 video."""

import argparse
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser, ".mp4")
    parser.add_argument("-c", "--crf", type=int, default=20, help="0 (best) to 51 (worst); default 20")


def add_shared_arguments(parser: argparse.ArgumentParser, suffix: str) -> None:
    parser.add_argument(
        "frames",
        metavar="FRAME",
        nargs="*",
        type=Path,
        help="images, or folders of them; default: this folder",
    )
    parser.add_argument("-o", "--output", type=Path, help=f"default: video{suffix}, unless it exists")
    parser.add_argument("-f", "--framerate", type=float, default=24, help="frames a second; default 24")


def run(given: argparse.Namespace) -> None:
    from labkit.io.video import join_frames

    def join(output: Path) -> None:
        join_frames(find_frames(given.frames), output, given.framerate, crf=given.crf)

    write(given.output, Path("video.mp4"), join)


def write(chosen: Path | None, default: Path, make: Callable[[Path], None]) -> None:
    """Only a file that the user has named is overwritten."""
    if chosen is None and default.exists():
        sys.exit(f"labkit: {default} exists; name it with -o to replace it")
    output = chosen or default
    if not output.suffix:
        output = output.with_name(output.name + default.suffix)
    try:
        make(output)
    except (OSError, ValueError) as error:
        sys.exit(f"labkit: {error}")
    print(f"Wrote {output}.")


def find_frames(paths: list[Path]) -> list[Path]:
    """In the order given, except that a folder, and names that differ only in digits, go by number."""
    # A shell expands *.png to 1.png 10.png 2.png.
    if len({re.sub(r"\d+", "", str(path)) for path in paths}) == 1:
        paths = _by_number(paths)
    frames = []
    for path in paths or [Path()]:
        if path.is_dir():
            frames += _by_number(
                file for file in path.glob("[!.]*") if file.suffix.lower() in _IMAGE_SUFFIXES
            )
        else:
            frames.append(path)
    return frames


def _by_number(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))
