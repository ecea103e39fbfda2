"""Where the frames of a viewer go."""

import itertools
import re
import sys
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from labkit.base.ipython import running_shell
from labkit.gui.inputs import Inputs
from labkit.io import images

DEFAULT_FRAMES = 300


class Screen:
    """The base class of all screens. It shows nothing itself, which serves a hidden viewer."""

    is_watched = False

    def present(self, picture: Image.Image) -> None:
        pass

    def poll(self) -> None:
        """Report what the user has done since the last call."""

    def animate(self, advance: Callable[[], bool], seconds_to_wait: Callable[[], float]) -> bool:
        """Keep calling `advance` in the background until it returns False. False if this screen cannot."""
        return False

    def close(self) -> None:
        pass


class FrameFolder(Screen):
    """Saves frames as numbered files. No user can close it, so it stops the viewer after `limit` frames."""

    def __init__(self, name: str, inputs: Inputs, limit: int | None, reason: str) -> None:
        self._inputs, self._limit, self._reason = inputs, limit or DEFAULT_FRAMES, reason
        self._stem = re.sub(r"\W+", "_", name).strip("_")[:50] or "gui"
        self._folder: Path | None = None
        self._written = 0

    def present(self, picture: Image.Image) -> None:
        if self._written == self._limit:
            return
        if self._folder is None:
            self._folder = self._new_folder()
            print(
                f"labkit: no window ({self._reason}), so up to {self._limit} frames go to {self._folder}. "
                "Then `running` turns False. LABKIT_FRAMES sets how many.",
                file=sys.stderr,
            )
        images.save(picture, self._folder / f"{self._written:06d}.png")
        self._written += 1
        if self._written == self._limit:
            self._inputs.close()

    def _new_folder(self) -> Path:
        parent = Path("frames").absolute()
        parent.mkdir(exist_ok=True)
        folder, runs = parent / self._stem, itertools.count(2)
        while True:
            try:
                folder.mkdir()
                return folder
            except FileExistsError:
                folder = parent / f"{self._stem}-{next(runs)}"


def in_notebook() -> bool:
    return hasattr(running_shell(), "kernel")
