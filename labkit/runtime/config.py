"""The settings under which kernels are compiled and run."""

import os
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from labkit.base.scalars import DataType, f32, i32
from labkit.compiler.ir.loop_plan import LoopOverride
from labkit.compiler.options import Options
from labkit.runtime.context import setting


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True, eq=False)
class Config:
    """Compares by identity, so a compiled kernel can be looked up by it quickly.

    `interpreter` runs kernels on the reference interpreter, for tests. `cache_folder` None means the
    folder in `LABKIT_CACHE_DIR`, or else the user's cache folder. `kernel_profiler` times each launch.
    """

    backend: Literal["cpu", "cuda", "interpreter"] = "cpu"
    default_fp: DataType = f32
    default_ip: DataType = i32
    options: Options = field(default_factory=lambda: Options(threads=available_cores()))
    offline_cache: bool = True
    cache_folder: Path | None = None
    kernel_profiler: bool = False
    fuse: Literal["as_written", "on", "off"] = "as_written"  # The lab's: a block around the step, or none.
    reports_overflow: bool = False
    sparse_tree_bytes: int | None = None  # Overrides `memory.heap_limit`.
    loop_overrides: tuple[LoopOverride, ...] = ()  # Not an option, so that other kernels stay cached.

    @property
    def on_gpu(self) -> bool:
        return self.backend == "cuda"


_default = Config()
_override: ContextVar[Config | None] = ContextVar("labkit_config", default=None)


def current() -> Config:
    return _override.get() or _default


def replace_current(config: Config) -> None:
    """Make `config` current for good, or inside `using` until that ends."""
    global _default
    if _override.get() is None:
        _default = config
    else:
        _override.set(config)


def using(config: Config) -> AbstractContextManager[None]:
    """Make `config` current for a while, in this thread only."""
    return setting(_override, config)
