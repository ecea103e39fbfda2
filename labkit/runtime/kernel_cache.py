"""Keeps compiled kernels, in memory and on disk. Any trouble with the disk costs a recompile only."""

import contextlib
import functools
import hashlib
import os
import pickle
import tempfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

import llvmlite
import platformdirs

from labkit.base.locks import new_lock
from labkit.runtime.config import Config

MEMORY_ENTRIES = 128
DISK_BYTES = 256 << 20
_SUFFIX = ".kernel"

Code = TypeVar("Code")
_in_memory: OrderedDict[str, object] = OrderedDict()
_lock = new_lock()


@functools.cache
def compiler_digest() -> bytes:
    """A hash of all of labkit's source that decides the generated code."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256(llvmlite.__version__.encode())
    for part in ("base", "layouts", "compiler", "runtime"):
        for path in sorted([*(package / part).rglob("*.py"), *(package / part).rglob("*.ll")]):
            digest.update(path.read_bytes())
    return digest.digest()


def folder(config: Config) -> Path:
    chosen = config.cache_folder or os.environ.get("LABKIT_CACHE_DIR")
    return Path(chosen) if chosen else platformdirs.user_cache_path("labkit") / "kernels"


def _key(description: str) -> str:
    return hashlib.sha256(compiler_digest() + description.encode(errors="backslashreplace")).hexdigest()


def _path(key: str, config: Config) -> Path | None:
    return folder(config) / f"{key}{_SUFFIX}" if config.offline_cache else None


def path_of(description: str, config: Config) -> Path | None:
    """Where `read` and `write` keep an entry, if the cache is on."""
    return _path(_key(description), config)


def fetch(description: str, config: Config, compile_: Callable[[], Code]) -> tuple[Code, bool]:
    """The code for a description, and whether it was cached."""
    path = _path(key := _key(description), config)
    code = cast("Code | None", _in_memory.get(key) or (path and read(path)))
    cached = code is not None
    if code is None:
        code = compile_()
        if path:
            write(path, code)
    with _lock:
        _in_memory[key] = code
        _in_memory.move_to_end(key)
        while len(_in_memory) > MEMORY_ENTRIES:
            _in_memory.popitem(last=False)
    return code, cached


def clear_memory() -> None:
    _in_memory.clear()


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def read(path: Path) -> object:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    checksum, payload = data[:32], data[32:]
    return pickle.loads(payload) if checksum == _checksum(path, payload) else None


def write(path: Path, code: object) -> None:
    payload = pickle.dumps(code)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Another process must never see half an entry.
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=_SUFFIX, delete=False) as partial:
            partial.write(_checksum(path, payload) + payload)
        try:
            os.replace(partial.name, path)
        except OSError:  # Windows refuses while another process reads the entry.
            os.unlink(partial.name)
            raise
        if path.name.startswith("00"):  # One write in 256.
            trim(path.parent)


def trim(cache: Path) -> None:
    """Remove the oldest entries beyond the size limit."""
    entries = sorted(
        ((path.stat(), path) for path in cache.glob(f"*{_SUFFIX}")), key=lambda e: -e[0].st_mtime
    )
    total = 0
    for status, path in entries:
        total += status.st_size
        if total > DISK_BYTES:
            path.unlink(missing_ok=True)
