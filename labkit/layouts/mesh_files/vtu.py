"""VTK's XML format for unstructured grids, in any version. Attributes are not read.

An array is text or base64 inside its element, or lies in the appended data, as base64 or raw bytes.
Binary arrays may be compressed, block by block.
"""

import binascii
import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from labkit.layouts.mesh_files import vtk_cells
from labkit.layouts.mesh_files.contents import Contents, Floats, Integers, MeshFileError
from labkit.layouts.mesh_files.numbers import Binary, count_from, file_bytes, parse, require_exactly, whole

TYPES = {f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)} | {"Float32", "Float64"}
LZ4_BEST_RATIO = 255


def _lz4(block: bytes, size: int) -> bytes:
    import pyarrow

    return bytes(pyarrow.decompress(block, min(size, LZ4_BEST_RATIO * len(block)), "lz4_raw"))


def _streamed(new_decompressor: Callable[[], Any]) -> Callable[[bytes, int], bytes]:
    def decompress(block: bytes, size: int) -> bytes:
        decompressor = new_decompressor()
        data: bytes = decompressor.decompress(block, size + 1)
        if not decompressor.eof:  # The checksum comes last.
            raise ValueError("a block does not end where it should")
        return data

    return decompress


#: Each takes a block and the size that it should have afterwards, and gives little more than that.
DECOMPRESSORS = {
    "vtkZLibDataCompressor": _streamed(zlib.decompressobj),
    "vtkLZMADataCompressor": _streamed(lzma.LZMADecompressor),
    "vtkLZ4DataCompressor": _lz4,
}


def read(path: Path) -> Contents:
    document = Document(file_bytes(path))
    pieces = document.root.findall("UnstructuredGrid/Piece")
    if not pieces:
        kind = document.root.get("type", document.root.tag)
        raise MeshFileError(f"it holds no piece of an UnstructuredGrid; its type is {kind}")
    points = [_points(document, piece) for piece in pieces]
    contents, first = Contents(np.concatenate(points)), 0
    for piece, own in zip(pieces, points, strict=True):
        if count := _count(piece, "NumberOfCells"):
            types, ends = (_cell_array(document, piece, name, count) for name in ("types", "offsets"))
            connectivity = _cell_array(document, piece, "connectivity", int(ends[-1]))
            if len(wrong := connectivity[(connectivity < 0) | (connectivity >= len(own))]):
                raise MeshFileError(
                    f"vertex index {wrong[0]} is out of range: its piece has {len(own)} points"
                )
            vtk_cells.add_cells(
                contents, types, connectivity + first, vtk_cells.sizes_from(ends, connectivity)
            )
        first += len(own)
    return contents


def _count(element: Element, attribute: str, default: str = "") -> int:
    return count_from(element.get(attribute, default).strip().encode(), f"`{attribute}`")


def _points(document: "Document", piece: Element) -> Floats:
    if not (count := _count(piece, "NumberOfPoints")):
        return np.empty((0, 3))
    if (array := piece.find("Points/*")) is None:
        raise MeshFileError("a piece has no points")
    if (dimension := _count(array, "NumberOfComponents", "3")) not in (2, 3):
        raise MeshFileError(f"the dimension is {dimension}, and not 2 or 3")
    values = document.array(array, count * dimension, "coordinates").reshape(count, dimension)
    return np.pad(values.astype(np.float64), ((0, 0), (0, 3 - dimension)))


def _cell_array(document: "Document", piece: Element, name: str, count: int) -> Integers:
    if (array := piece.find(f"Cells/*[@Name='{name}']")) is None:
        raise MeshFileError(f"the cells of a piece have no `{name}`")
    return whole(document.array(array, count, f"numbers in `{name}`"), name)


class Document:
    def __init__(self, data: bytes) -> None:
        # Raw bytes are not XML, so the appended data is cut out before parsing.
        self._appended = memoryview(b"")
        if start := re.search(rb"(<AppendedData[^>]*(?<!/)>)\s*_?", data):
            end = data.rfind(b"</AppendedData")
            if end < start.end():
                raise MeshFileError("it stops before `</AppendedData>`; is it truncated?")
            self._appended, data = memoryview(data)[start.end() : end], data[: start.end(1)] + data[end:]
        try:
            # Only ASCII is used, and Latin-1 takes names in any encoding.
            self.root = ElementTree.fromstring(data.lstrip(), ElementTree.XMLParser(encoding="iso-8859-1"))
        except ElementTree.ParseError as error:
            raise MeshFileError(f"it is truncated or not valid XML ({error})") from None

    def array(self, element: Element, count: int, what: str) -> NDArray[Any]:
        """The numbers of a `DataArray`, which must be `count`."""
        if element.get("format", "ascii") == "ascii":
            values = parse(_own_text(element), what)
            require_exactly(count, len(values), what)
            return values
        dtype, source = self._dtype(element.get("type", "")), Binary(self._stored(element, what))
        if self.root.get("compressor"):
            return np.frombuffer(self._decompressed(source, count, dtype.itemsize, what), dtype)
        (nbytes,) = self._sizes(source, 1, what)
        require_exactly(count, nbytes // dtype.itemsize, what)
        return source.take(count, dtype, what)

    def _dtype(self, name: str) -> np.dtype[Any]:
        if name not in TYPES:
            raise MeshFileError(f"{name!r} is no type of number")
        return np.dtype(name.lower()).newbyteorder(">" if self.root.get("byte_order") == "BigEndian" else "<")

    def _sizes(self, source: Binary, count: int, what: str) -> list[int]:
        dtype = self._dtype(self.root.get("header_type", "UInt32"))
        return list(source.take(count, dtype, f"sizes for the {what}").tolist())

    def _stored(self, element: Element, what: str) -> bytes | memoryview:
        """The bytes from the start of a binary array on."""
        if element.get("format") != "appended":
            return _from_base64(_own_text(element), what)
        start = _count(element, "offset")
        if self.root.find("AppendedData[@encoding='raw']") is not None:
            return self._appended[start:]
        offsets = (_count(each, "offset") for each in self.root.iterfind(".//*[@offset]"))
        end = min((offset for offset in offsets if offset > start), default=None)
        return _from_base64(bytes(self._appended[start:end]), what)

    def _decompressed(self, source: Binary, count: int, width: int, what: str) -> bytes:
        compressor = self.root.get("compressor", "")
        if compressor not in DECOMPRESSORS:
            raise MeshFileError(f"its compressor is {compressor}, and not one of {', '.join(DECOMPRESSORS)}")
        blocks, size, last = self._sizes(source, 3, what)
        stored = self._sizes(source, blocks, what)
        sizes = [size] * (blocks - 1) + [last or size] * bool(blocks)
        require_exactly(count, sum(sizes) // width, what)
        packed = [source.take(nbytes, np.uint8, f"bytes of the {what}").tobytes() for nbytes in stored]
        try:
            data = b"".join(map(DECOMPRESSORS[compressor], packed, sizes))
        except (zlib.error, lzma.LZMAError, OSError, ValueError, OverflowError) as error:
            raise MeshFileError(f"the compressed {what} are damaged ({error})") from None
        require_exactly(count * width, len(data), f"bytes of the {what}")
        return data


def _own_text(element: Element) -> bytes:
    """The text around the children, which describe the array."""
    return " ".join([element.text or "", *(child.tail or "" for child in element)]).encode()


def _from_base64(text: bytes, what: str) -> bytes:
    """An array's header may be encoded apart from its data, so padding can stand in the middle."""
    parts = re.findall(rb"[^=]+=*", b"".join(text.split()))
    try:
        return b"".join(binascii.a2b_base64(part, strict_mode=True) for part in parts)
    except binascii.Error as error:
        raise MeshFileError(f"the {what} are truncated or not valid base64 ({error})") from None
