import base64
import lzma
import zlib
from functools import partial

import numpy as np
import pyarrow
import pytest

from labkit.layouts.mesh_files import MeshFileError, read_mesh
from tests.layouts.mesh_files.samples import POINTS, TETRAHEDRA, save

COMPRESSORS = {
    "vtkZLibDataCompressor": zlib.compress,
    "vtkLZMADataCompressor": lzma.compress,
    "vtkLZ4DataCompressor": partial(pyarrow.compress, codec="lz4_raw", asbytes=True),
}
BLOCK = 32
PIECES = [(POINTS, TETRAHEDRA), (POINTS[:0], TETRAHEDRA[:0]), (POINTS[:4] + 2, TETRAHEDRA[:1])]


def vtu(form="ascii", compressor="", order="<", header_type="UInt32", pieces=PIECES):
    """`form` is ascii, binary, or the encoding of the appended data."""
    appended = bytearray()

    def array(name, kind, values, more=""):
        data, text = values.astype(np.dtype(kind.lower()).newbyteorder(order)).tobytes(), ""
        sizes = [len(data)]
        if compressor:
            blocks = [COMPRESSORS[compressor](data[at : at + BLOCK]) for at in range(0, len(data), BLOCK)]
            sizes, data = [len(blocks), BLOCK, len(data) % BLOCK, *map(len, blocks)], b"".join(blocks)
        header = np.array(sizes, np.dtype(header_type.lower()).newbyteorder(order)).tobytes()
        encoded = base64.b64encode(header) + base64.b64encode(data)
        if form in ("ascii", "binary"):
            text = " ".join(map(str, values.ravel())) if form == "ascii" else encoded.decode()
            more += f' format="{form}"'
        else:
            more += f' format="appended" offset="{len(appended)}  "'
            appended.extend(header + data if form == "raw" else encoded)
        key = '<InformationKey name="range"><Value>7</Value></InformationKey>'
        return f'<DataArray type="{kind}" Name="{name}"{more}>\n{text}\n{key}</DataArray>'

    body = "".join(
        f'<Piece NumberOfPoints="{len(points)}" NumberOfCells="{len(cells)}"><Points>'
        + array("modèle", "Float32", points, ' NumberOfComponents="3"')
        + "</Points><Cells>"
        + array("connectivity", "Int64", cells)
        + array("offsets", "Int32", 4 * np.arange(1, len(cells) + 1))
        + array("types", "UInt8", np.full(len(cells), 10))
        + "</Cells></Piece>"
        for points, cells in pieces
    )
    byte_order = "BigEndian" if order == ">" else "LittleEndian"
    start = (
        f'<?xml version="1.0"?>\n<VTKFile type="UnstructuredGrid" version="2.2" byte_order="{byte_order}" '
        f'header_type="{header_type}" compressor="{compressor}"><UnstructuredGrid>{body}</UnstructuredGrid>'
    )
    end = b'<AppendedData encoding="%b">\n _%b\n</AppendedData>' % (form.encode(), appended)
    return start.encode("cp1252") + end * bool(appended) + b"</VTKFile>\n"


@pytest.mark.parametrize("compressor", ["", *COMPRESSORS])
@pytest.mark.parametrize("form", ["ascii", "binary", "base64", "raw"])
def test_pieces_are_joined_in_every_encoding(tmp_path, form, compressor):
    for order, header_type in [("<", "UInt32"), (">", "UInt64")]:
        points, cells = read_mesh(save(tmp_path / "a.vtu", vtu(form, compressor, order, header_type)))
        assert np.array_equal(points, np.concatenate([POINTS, POINTS[:4] + 2]))
        assert cells.tolist() == [*TETRAHEDRA.tolist(), [6, 7, 8, 9]]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (vtu()[:-20], "truncated"),
        (vtu("raw")[:-40], "truncated"),
        (vtu().replace(b'Points="6"', b'Points="1000000000000"'), "promises 3000000000000 coordinates"),
        (vtu("raw").replace(b'Cells="2"', b'Cells="1"'), "promises 1 numbers in `types`"),
        (vtu("raw", "vtkZLibDataCompressor").replace(b"x\x9c", b"xx"), "compressed coordinates are damaged"),
        (vtu("raw", "vtkZLibDataCompressor").replace(b"ZLib", b"Other"), "vtkOtherDataCompressor"),
        (vtu("binary").replace(b"AAAA", b"AA?A"), "base64"),
        (vtu().replace(b"\n4 8\n", b"\n3 8\n"), "cell 1 has 3 points"),
        (vtu().replace(b'"types"', b'"kinds"'), "no `types`"),
        (vtu().replace(b"UnstructuredGrid", b"ImageData"), "its type is ImageData"),
        (vtu(pieces=[(POINTS[:4], TETRAHEDRA), (POINTS, TETRAHEDRA)]), "index 4 is out of range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(tmp_path, data, cause):
    with pytest.raises(MeshFileError, match=cause):
        read_mesh(save(tmp_path / "a.vtu", data))
