"""Saves and loads a results frame as Parquet. docs/tuning.md specifies the format.

Users keep these files, so every later release must read each version that has been written.
"""

import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

FORMAT_VERSION = 1
_VERSION, _HEADER, _CHECKSUM = b"labkit.version", b"labkit.header", b"labkit.sha256"
_MAGIC = b"PAR1"
_ARROW_TYPES = {
    **dict.fromkeys(("boolean", "bool"), "bool"),
    **dict.fromkeys(("Int64", "int64"), "int64"),
    **dict.fromkeys(("Float64", "float64"), "double"),
    "string": "string",
}
"""By the type of a column in the frame."""


class ResultsFileError(ValueError):
    """A file is not one of results, is damaged, or is of a later format."""


def save(results: pd.DataFrame, path: str | Path) -> None:
    """Write an experiment's `results`, or some rows of them. If that fails, an existing file stays."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if not isinstance(results, pd.DataFrame) or "machine" not in results.attrs:
        raise ValueError("only results with their machine in `attrs` can be saved, such as `lab.results`")
    if not results.columns.is_unique or not all(isinstance(name, str) for name in results.columns):
        raise ValueError("the columns of results must have distinct names, which are strings")
    columns = {str(name): _storable(column) for name, column in results.items()}
    dtypes = {name: str(column.dtype) for name, column in columns.items()}
    table = pa.table(
        {
            name: pa.array(column, pa.type_for_alias(_ARROW_TYPES[dtypes[name]]), from_pandas=True)
            for name, column in columns.items()
        }
    )
    header = json.dumps({"dtypes": dtypes, "attrs": results.attrs}).encode()
    table = table.replace_schema_metadata(
        {_VERSION: str(FORMAT_VERSION), _HEADER: header, _CHECKSUM: _checksum(header, table.to_pydict())}
    )
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {target.name}: there is no folder {target.parent}")
    with tempfile.TemporaryDirectory(prefix=".labkit-", dir=target.parent) as folder:
        draft = Path(folder, "results")
        with draft.open("wb") as file:
            pq.write_table(table, file)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def load(path: str | Path) -> pd.DataFrame:
    """The frame that `save` wrote, with its `attrs`. Nothing in the file is run."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with Path(path).expanduser().open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise ResultsFileError(f"{path} is not a file of labkit results: it is not Parquet")
        try:
            return _read(pq.ParquetFile(file), path)
        except ResultsFileError:
            raise
        except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise ResultsFileError(f"{path} is damaged: {type(error).__name__}: {error}") from None


def _read(parquet: Any, path: str | Path) -> pd.DataFrame:
    metadata = parquet.metadata.metadata or {}
    if _VERSION not in metadata:
        raise ResultsFileError(
            f"{path} is not a file of labkit results: it is Parquet that `lab.save` did not write"
        )
    if (version := int(metadata[_VERSION])) > FORMAT_VERSION:
        raise ResultsFileError(
            f"{path} has format version {version}, and this labkit reads up to {FORMAT_VERSION}; upgrade it"
        )
    header = json.loads(metadata[_HEADER])
    types = [(name, _ARROW_TYPES[dtype]) for name, dtype in header["dtypes"].items()]
    if types != [(column.name, str(column.type)) for column in parquet.schema_arrow]:
        raise ResultsFileError(f"{path} is damaged: its columns are not those that it lists")
    columns = parquet.read(use_threads=False).to_pydict()
    if _checksum(metadata[_HEADER], columns) != metadata[_CHECKSUM]:
        raise ResultsFileError(f"{path} is damaged: its contents do not agree with their checksum")
    frame = pd.DataFrame(
        {name: pd.Series(columns[name], dtype=dtype) for name, dtype in header["dtypes"].items()}
    )
    frame.attrs.update(header["attrs"])
    return frame


def _storable(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Values that are neither numbers nor text, such as tuples and types, become their text."""
    if str(column.dtype) in _ARROW_TYPES:
        return column
    if column.dtype.kind in "iuf":
        return column.astype("float64" if column.dtype.kind == "f" else "Int64")
    return pd.Series([None if pd.isna(each) is True else str(each) for each in column], dtype="string")


def _checksum(header: bytes, columns: dict[str, list[Any]]) -> bytes:
    """Covers the header and the values. Parquet's own checksums leave out its page headers and footer."""
    return hashlib.sha256(header + json.dumps(columns).encode()).hexdigest().encode()
