"""Join frames into a GIF, or turn a video into one."""

import argparse
import sys
from pathlib import Path

from labkit.cli import video


def add_arguments(parser: argparse.ArgumentParser) -> None:
    video.add_shared_arguments(parser, ".gif")
    parser.add_argument(
        "-i", "--input", type=Path, help="a video, in place of frames; the GIF takes its name"
    )


def run(given: argparse.Namespace) -> None:
    from labkit.io.video import join_frames, mp4_to_gif

    if given.input and given.frames:
        sys.exit("labkit: give frames or a video, not both")
    if given.output and given.output.suffix.lower() not in ("", ".gif"):
        sys.exit(f"labkit: the name of a GIF ends in .gif, unlike {given.output}")

    def make(output: Path) -> None:
        if given.input:
            mp4_to_gif(given.input, output, given.framerate)
        else:
            join_frames(video.find_frames(given.frames), output, given.framerate)

    default = given.input.parent / f"{given.input.stem}.gif" if given.input else Path("video.gif")
    video.write(given.output, default, make)
