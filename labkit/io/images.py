"""Image files. An image is indexed `[x, y]` or `[x, y, channel]`, with y pointing up."""

import io
import numbers
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from labkit.io.arguments import ArgumentTypeError, ShapeError, as_array

FileName = str | os.PathLike[str]
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class PictureFileError(OSError, RuntimeError, ValueError):
    """An image or a video cannot be read or written. Taichi programs catch this as a `RuntimeError`."""


def as_image(img: Any, channels: tuple[int, ...]) -> NDArray[Any]:
    """Converts to an array with three axes, and checks its number of channels."""
    array = as_array(img)
    if array.dtype.kind not in "fu":
        raise ValueError(f"an image holds floats from 0 to 1 or unsigned integers, not {array.dtype}")
    if array.ndim == 2:
        return array[..., None]
    if array.shape[2:] not in [shape for count in channels for shape in ((count,), (count, 1))]:
        raise ShapeError(f"an image has shape (w, h) or (w, h, n) with n in {channels}, not {array.shape}")
    return array.reshape(array.shape[:3])


def to_picture(img: Any) -> Image.Image:
    """Converts to a Pillow image. Floats are clipped, and NaN is black."""
    array = as_image(img, (1, 3, 4))
    if array.dtype.kind == "f":
        scaled = array.astype(np.promote_types(array.dtype, np.float32))
        np.clip(scaled, 0, 1, out=scaled)
        scaled[np.isnan(scaled)] = 0
        array = np.multiply(scaled, 255, out=scaled).astype(np.uint8)
    elif array.itemsize > 1:  # Taichi's levels, except that its brightest wrap round to black.
        array = np.minimum(array // (np.iinfo(array.dtype).max // 256), 255).astype(np.uint8)
    width, height, channels = array.shape
    sideways = Image.frombytes(_MODES[channels], (height, width), array.tobytes())
    return sideways.transpose(Image.Transpose.ROTATE_90)


def encode(picture: Image.Image, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()


def save(picture: Image.Image, filename: FileName) -> None:
    is_jpeg = os.fspath(filename).lower().endswith((".jpg", ".jpeg"))
    try:
        if is_jpeg:
            picture.convert("RGB").save(filename, quality=95)
        else:
            picture.save(filename, compress_level=3)
    except (OSError, ValueError) as error:
        raise PictureFileError(f"cannot write the image {filename}: {error}") from None


def load(filename: FileName) -> Image.Image:
    """Reads an image file as 1 to 4 channels of 8 bits."""
    try:
        with Image.open(filename) as picture:
            if picture.mode.startswith("I;16"):
                return Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
            grey = picture.mode != "P" and Image.getmodebase(picture.mode) == "L"
            return picture.convert(_MODES[(1 if grey else 3) + picture.has_transparency_data])
    except OSError as error:
        raise PictureFileError(f"cannot read the image {filename}: {error}") from None


def imwrite(img: Any, filename: FileName) -> None:
    """Save a grey, RGB or RGBA field or array, in the format that the suffix names."""
    save(to_picture(img), filename)


def imread(filename: FileName, channels: int = 0) -> NDArray[np.uint8]:
    """An array of shape (width, height, channels). With `channels=0` it has as many as the file."""
    if channels not in range(5):
        raise PictureFileError(f"`channels` must be from 0 to 4, not {channels!r}")
    if not isinstance(filename, str | bytes | os.PathLike) and not hasattr(filename, "read"):
        raise ArgumentTypeError(f"`imread` takes the name of a file, not {filename!r:.60}")
    picture = load(filename)
    if channels:
        picture = picture.convert(_MODES[channels])
    return np.atleast_3d(np.array(picture.transpose(Image.Transpose.ROTATE_270)))


def imresize(img: Any, w: int, h: int | None = None) -> NDArray[Any]:
    """Resize by repeating or leaving out pixels. The result is square unless `h` is given."""
    array = as_array(img.to_numpy() if hasattr(img, "to_numpy") else img)  # A tape must hear of this read.
    h = w if h is None else h
    if not all(isinstance(size, numbers.Integral) for size in (w, h)):
        raise ArgumentTypeError(f"the new size must be whole numbers of pixels, not {w!r} x {h!r}")
    if array.ndim < 2 or min(w, h, *array.shape[:2]) < 1:
        raise ShapeError(f"cannot resize an image of shape {array.shape} to {w} x {h}")
    columns, rows = np.arange(w) * array.shape[0] // w, np.arange(h) * array.shape[1] // h
    return np.asarray(array[np.ix_(columns, rows)])
